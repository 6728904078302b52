"""The routes under `/conversations`. A docstring here is the route's description in OpenAPI.

The studio serves these too, with no extra. So neither they nor their imports may need Starlette.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import cast

from shirube.conversations import Conversation, Update
from shirube.conversations.values import MessageIdReusedError
from shirube.errors import BudgetError, RunConflictError
from shirube.messages import Content, Document, Image
from shirube.serve import conversation_access as access
from shirube.serve import inputs, replies
from shirube.serve.problems import Problem
from shirube.serve.scope import CallerScope

_ID_REUSED = "That id was already used for another message."
_ESCALATED = "Nothing can be taken back while the conversation is escalated."
_NOT_YOURS = "You do not have this conversation. A colleague has it, or it was handed back."
# The user chose the file's type, so a browser must never show it as a page of this site.
FILE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
}


async def me(scope: CallerScope, query: inputs.EmptyQuery) -> replies.Me:
    """Say who the caller is, and what rights they have."""
    caller = scope.caller
    return {
        "user_id": caller.user_id,
        "name": caller.name,
        "staff": caller.staff,
        "approver": caller.approver,
    }


async def list_conversations(
    scope: CallerScope, query: inputs.ConversationsQuery
) -> replies.ConversationList:
    """List the caller's conversations or, for staff, the queue.

    `escalated` is both `waiting_for_staff` and `with_staff`. Staff who ask for any of those three
    get every user's.
    """
    caller = scope.caller
    status = access.ESCALATED if query.status == "escalated" else query.status
    is_queue = caller.staff and query.status in ("escalated", *access.ESCALATED)
    user_id = None if is_queue else caller.user_id
    found = await scope.agent.conversations(user_id=user_id, status=status, limit=query.limit)
    summaries = [
        each.to_dict()
        | {
            "reason": each.reason if caller.staff else None,  # It was written for staff.
            "staff": each.staff if caller.staff else None,
            "yours": caller.staff and each.staff == caller.staff_id,
        }
        # The operator has no id, and no id means everyone's.
        for each in found
        if is_queue or each.user_id == caller.user_id
    ]
    return {"conversations": cast(list[replies.ConversationSummary], summaries)}


async def read_conversation(
    scope: CallerScope, query: inputs.TranscriptQuery
) -> replies.Transcript:
    """Read a conversation's latest messages, or those `before`. A read by staff is recorded."""
    chat, by = await access.readable(scope)
    with inputs.validating():
        transcript = await chat.read(before=query.before, limit=query.limit, by=by)
    if not transcript.messages and await chat.info() is None:
        raise Problem("not_found", access.NO_SUCH_CONVERSATION)
    id = scope.request.path_params["conversation_id"]
    return cast(replies.Transcript, {"id": id, **transcript.to_dict()})


async def read_attachment(scope: CallerScope, query: inputs.AttachmentQuery) -> Image | Document:
    """Download a file that came with a message. `index` counts among its `attachments`."""
    chat, by = await access.readable(scope)
    return await chat.attachment(query.message_id, query.index, by=by)


async def follow(scope: CallerScope, query: inputs.FollowQuery) -> AsyncGenerator[Update, None]:
    """Stream a conversation's updates as server-sent events, from a cursor on and then live.

    Each event's `id` is its cursor. When the stream ends, connect again with the last one, to any
    replica. Staff can follow only while the conversation is escalated, and that is recorded.
    """
    if scope.limiter.draining:
        raise Problem("shutting_down")
    chat, by = await access.followable(scope)
    # `EventSource` reconnects to the same address, whose `after` is by then out of date.
    after = scope.request.headers.get("last-event-id") or query.after or None
    with inputs.validating():
        return chat.follow(after=after, by=by)


async def send(scope: CallerScope, body: inputs.MessageBody) -> replies.Accepted:
    """Send a message. The agent answers in the background, and hanging up does not stop it.

    An `Idempotency-Key` header serves as the `id` if the body has none.
    """
    chat, id = access.own(scope), body.id or inputs.message_id_from_key(scope.request)
    return {"id": await accept_message(scope, chat, body.content(), id, replaces=body.replaces)}


async def accept_message(
    scope: CallerScope,
    chat: Conversation,
    prompt: Content,
    id: str | None,
    *,
    replaces: str | None = None,
) -> str:
    """How a message is sent, whatever the protocol."""
    scope.check_prompt(prompt, None)
    scope.check_room()
    # Made now, so that the app's function can still refuse the request.
    deps = await scope.own_deps() if scope.own_deps else None
    with refusing(conflict=_ESCALATED if replaces else None):
        return await chat.send(prompt, id=id, deps=deps, replaces=replaces)


async def stop(scope: CallerScope, body: inputs.EmptyBody) -> replies.Done:
    """Stop the answer. A tool that is under way finishes, and no other starts."""
    await access.own(scope).stop()
    return {}


async def escalate(scope: CallerScope, body: inputs.EscalateBody) -> replies.Done:
    """Ask for a person. The agent is silent until staff hand back, or nobody comes."""
    await access.own(scope).escalate(body.reason)
    return {}


async def cancel_escalation(scope: CallerScope, body: inputs.EmptyBody) -> replies.Done:
    """Go back to the agent, whether or not a person has joined."""
    await access.own(scope).cancel_escalation()
    return {}


async def rewind(scope: CallerScope, body: inputs.RewindBody) -> replies.Done:
    """Take back one of the user's messages and all after it. No side effect is undone."""
    await take_back(access.own(scope), body.message_id)
    return {}


async def take_back(chat: Conversation, message_id: str) -> None:
    with refusing(conflict=_ESCALATED):
        await chat.rewind(message_id)


async def rename(scope: CallerScope, body: inputs.RenameBody) -> replies.Done:
    """Give the conversation a title."""
    await access.own(scope).rename(body.title)
    return {}


async def rate(scope: CallerScope, body: inputs.RateBody) -> replies.Done:
    """Rate an answer. A later rating replaces an earlier one."""
    await access.own(scope).rate(body.message_id, body.score, comment=body.comment)
    return {}


async def delete_conversation(scope: CallerScope, query: inputs.EmptyQuery) -> replies.Done:
    """Delete the conversation, and whatever was remembered from it alone."""
    await access.own(scope).delete()
    return {}


async def confirm(scope: CallerScope, body: inputs.RequestBody) -> replies.Done:
    """Confirm a call whose `decider` is the user. Its outcome arrives on the feed."""
    chat = access.own(scope)
    scope.check_room()
    with refusing():
        await chat.confirm(body.request_id)
    return {}


async def resolve(scope: CallerScope, body: inputs.ResolveBody) -> replies.Done:
    """Give an external tool's result, once. What the agent makes of it arrives on the feed."""
    chat = access.own(scope)
    scope.check_room()
    with refusing():
        await chat.resolve(body.request_id, body.result)
    return {}


async def withdraw(scope: CallerScope, body: inputs.RequestBody) -> replies.Done:
    """Close one of the conversation's pending requests. Its tool never runs."""
    await access.own(scope).withdraw(body.request_id)
    return {}


async def take_over(scope: CallerScope, body: inputs.TakeOverBody) -> replies.Done:
    """For staff: take an escalated conversation. If a colleague has it, that needs `force`."""
    chat, caller = await access.escalated(scope), scope.caller
    with refusing(conflict="A colleague has taken this conversation, or it no longer waits."):
        await chat.take_over(
            by=caller.staff_id, name=caller.name, force=body.force, escalated_only=True
        )
    return {}


async def reply(scope: CallerScope, body: inputs.ReplyBody) -> replies.Accepted:
    """For the member of staff who has the conversation: write to its user."""
    chat = await access.escalated(scope)
    longest = scope.spec.rails.security.max_input_chars
    if longest is not None and len(body.text) > longest:
        raise Problem("invalid_request", f"text: A reply has at most {longest:,} characters.")
    with refusing(conflict=_NOT_YOURS):
        return {"id": await chat.reply(body.text, by=scope.caller.staff_id, id=body.id)}


async def hand_back(scope: CallerScope, body: inputs.HandBackBody) -> replies.Done:
    """For staff: return a conversation to the agent, be it their own or one that still waits."""
    chat = await access.escalated(scope)
    with refusing(conflict=_NOT_YOURS):
        await chat.hand_back(by=scope.caller.staff_id, note=body.note)
    return {}


@contextmanager
def refusing(conflict: str | None = None) -> Iterator[None]:
    """On these routes a `Limit` refuses before anything runs, and a conflict has its own words."""
    try:
        yield
    except MessageIdReusedError:
        raise Problem("run_conflict", _ID_REUSED) from None
    except RunConflictError:
        raise Problem("run_conflict", conflict) from None
    except BudgetError:
        raise spending_refusal() from None


def spending_refusal() -> Problem:
    problem = Problem("budget_exceeded", "The limit on use has been reached for now.")
    problem.status = 429
    return problem
