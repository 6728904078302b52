"""Who may reach which conversation. Each route gets its `Conversation` from here, or is refused.

A conversation's id is unique only among one user's, so an id alone can never name another's. Staff
add `user_id` to the query. What they may not read is not found, whether or not it exists.
"""

from shirube._options import check_id
from shirube.conversations import Conversation, ConversationInfo, Status
from shirube.serve import inputs
from shirube.serve.problems import Problem
from shirube.serve.scope import CallerScope
from shirube.store.records import RUN_SESSION_PREFIX

ESCALATED: tuple[Status, ...] = ("waiting_for_staff", "with_staff")
NO_SUCH_CONVERSATION = "There is no such conversation."
_NOT_STAFF = "Only staff may do this."


def own(scope: CallerScope, id: str | None = None) -> Conversation:
    """The caller's own. Only these requests may start a run, since only they can supply `deps`.

    Without `id`, it is the one in the path.
    """
    user_id = scope.caller.user_id
    if _owner(scope) != user_id:
        raise Problem("forbidden", "Only a conversation's own user may do this.")
    return scope.agent.conversation(
        _id(scope, id), user_id=user_id, deps=scope.own_deps, tool_details=scope.tool_details
    )


async def escalated(scope: CallerScope) -> Conversation:
    """One that waits for staff or is with them, for staff."""
    chat, info = await _as_staff(scope)
    if info.status not in ESCALATED:
        raise Problem("not_found", NO_SUCH_CONVERSATION)
    return chat


async def followable(scope: CallerScope) -> tuple[Conversation, str | None]:
    """The conversation and, unless it is the caller's own, whom to record as its reader."""
    if _owner(scope) == scope.caller.user_id:
        return own(scope), None
    return await escalated(scope), scope.caller.staff_id


async def readable(scope: CallerScope) -> tuple[Conversation, str | None]:
    """As `followable`, but staff who are approvers also read what has a request for them."""
    if _owner(scope) == scope.caller.user_id:
        return own(scope), None
    chat, info = await _as_staff(scope)
    if info.status in ESCALATED or (
        scope.caller.approver and await scope.pending(info.user_id, info.id, limit=1)
    ):
        return chat, scope.caller.staff_id
    raise Problem("not_found", NO_SUCH_CONVERSATION)


def check_staff(scope: CallerScope) -> None:
    if not scope.caller.staff:
        raise Problem("forbidden", _NOT_STAFF)


async def _as_staff(scope: CallerScope) -> tuple[Conversation, ConversationInfo]:
    check_staff(scope)
    chat = scope.agent.conversation(
        _id(scope), user_id=_owner(scope), revive=False, tool_details=scope.tool_details
    )
    if (info := await chat.info()) is None:
        raise Problem("not_found", NO_SUCH_CONVERSATION)
    return chat, info


def _owner(scope: CallerScope) -> str | None:
    return inputs.query_of(scope.request, inputs.OwnerQuery).user_id or scope.caller.user_id


def _id(scope: CallerScope, given: str | None = None) -> str:
    id: str = given or scope.request.path_params["conversation_id"]
    with inputs.validating():
        check_id("conversation_id", id)
    if id.startswith(RUN_SESSION_PREFIX):
        raise Problem("invalid_request", "A conversation's id cannot begin with 'run:'.")
    return id
