"""The routes for the AI SDK's `useChat`. A chat is a conversation.

The client sends all its messages each time. Only the user's newest is read, or else their answers
to requests that the store says are pending.
"""

import itertools
import os
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictBool
from pydantic.alias_generators import to_camel
from starlette.responses import Response

from shirube.conversations import Conversation
from shirube.messages import Content
from shirube.serve import conversation_access as access
from shirube.serve import inputs, replies
from shirube.serve.conversations import refusing, take_back
from shirube.serve.event_stream import EventStream
from shirube.serve.exchanges import Exchange
from shirube.serve.problems import Problem
from shirube.serve.scope import CallerScope
from shirube.serve.vercel_stream import MessageWriter

_HEADERS = {"X-Vercel-AI-UI-Message-Stream": "v1"}
_LONGEST_ID = 200  # Which leaves room for what is added to it here.
_MOST_MESSAGES = 1000  # How far back a message is looked for.


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class UIApproval(_Shape):
    """The user's answer to a request for their confirmation."""

    id: str
    approved: StrictBool | None = None


class UIPart(_Shape):
    """A part of a message. Fields that are not listed are ignored."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    state: str | None = None
    tool_call_id: str = ""
    tool_metadata: dict[str, JsonValue] = {}
    approval: UIApproval | None = None
    output: JsonValue = None
    error_text: str | None = None

    @property
    def request_id(self) -> str | None:
        """That of the request which this part answers."""
        if self.state == "approval-responded" and self.approval:
            return self.approval.id
        id = self.tool_metadata.get("requestId")
        is_answer = self.state in ("output-available", "output-error")
        return id if is_answer and isinstance(id, str) else None


class UIMessage(_Shape):
    """One of the client's messages."""

    id: inputs.Id
    role: str
    parts: list[UIPart] = []


class ChatBody(_Shape):
    """What `DefaultChatTransport` sends. `id` is the conversation's."""

    id: inputs.Id
    messages: list[UIMessage] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class ResumeQuery(BaseModel):
    finished: bool = Field(False, description="Also send an answer that is no longer under way.")


async def vercel_chat(scope: CallerScope, body: ChatBody) -> Response:
    """Answer the AI SDK's `useChat`, with a UI message stream. Hanging up does not stop the answer.

    It sends, edits or regenerates the user's last message, or takes their confirmations and the
    outputs of external tools from the assistant's message that `messageId` names.
    """
    chat, last = access.own(scope, body.id), body.messages[-1]
    is_regenerated = body.trigger == "regenerate-message"
    named = next((it for it in body.messages if it.id == body.message_id), last)
    if named.role == "assistant" and not is_regenerated:
        return await _answer_requests(scope, chat, named)
    if last.role != "user":
        raise Problem("invalid_request", "messages: The last must be the user's.")
    if len(last.id) > _LONGEST_ID:
        raise Problem("invalid_request", f"messages: An id has at most {_LONGEST_ID} characters.")
    prompt, id = _prompt(last), _sendable(last.id)
    if is_regenerated or body.message_id == last.id:
        scope.check_prompt(prompt, None)
        await _check_may_resend(scope, chat)
        id = await _make_way(chat, last.id)
    return _stream(scope, await Exchange.send(scope, chat, prompt, id))


async def vercel_resume(scope: CallerScope, query: ResumeQuery) -> Response:
    """Stream the answer that is under way, from its start. If there is none, the status is 204."""
    if scope.limiter.draining:
        raise Problem("shutting_down")
    chat = access.own(scope)
    now = await chat.read()
    asked = [message.id for message in now.messages if message.role == "user"]
    if not (asked and (now.status == "working" or query.finished)):
        return Response(status_code=204, headers={"Cache-Control": "no-store"})
    return _stream(scope, await Exchange.since(chat, asked[-1]))


async def vercel_stop(scope: CallerScope, body: inputs.EmptyBody) -> replies.Done:
    """Stop the answer. The client's own `stop()` only hangs up, as a reload does."""
    await access.own(scope).stop()
    return {}


def _prompt(message: UIMessage) -> Content:
    parts = [
        part.text if part.type == "text" else inputs.file_in_url(part.url, part.media_type)
        for part in message.parts
        if part.type in ("text", "file")
    ]
    return inputs.prompt_of(parts)


def _sendable(id: str) -> str:
    """A client that was filled from a transcript may hold one of the ids that Shirube makes."""
    return f"_{id}" if id.startswith("~") else id


async def _check_may_resend(scope: CallerScope, chat: Conversation) -> None:
    """A message that a limit would refuse must not be taken back.

    One that a guardrail blocks is, since the client has already dropped what came after it.
    """
    scope.check_room()
    with refusing():
        for admit in scope.spec.middleware.admit:
            await admit(scope.agent.store, chat.user_id)


async def _make_way(chat: Conversation, id: str) -> str:
    """Take back the client's message `id` and all after it. Gives the id to send it again under."""
    sent_as = _sendable(id)
    since = list(
        itertools.dropwhile(
            lambda it: it.id not in (id, sent_as) and not it.id.startswith(f"{sent_as}~"),
            (await chat.read(limit=_MOST_MESSAGES)).messages,
        )
    )
    if first := next((message for message in since if message.role == "user"), None):
        await take_back(chat, first.id)
    # A message that was blocked left a notice under its id, which a rewind does not remove.
    was_blocked = since and since[0].role != "user"
    return f"{sent_as}~{os.urandom(4).hex()}" if was_blocked else sent_as


async def _answer_requests(scope: CallerScope, chat: Conversation, message: UIMessage) -> Response:
    answers = {part.request_id: part for part in message.parts if part.request_id}
    if not answers:
        raise Problem("invalid_request", "messages: The last must be the user's, or answer a call.")
    scope.check_room()
    before = await chat.read(limit=1)
    pending = {it.id: it for it in before.pending if it.id in answers}
    if any(request.decider != "user" for request in pending.values()):
        raise Problem("forbidden", "Staff decide this request, and not the user who asked.")
    calls = {id: answers[id].tool_call_id for id in pending}
    exchange = Exchange(chat, before.cursor, calls=calls)
    with refusing():
        for id in pending:
            await _answer_request(chat, id, answers[id])
    # An external call's output stays in its message, so to see it again is no fault.
    closed = [it for id, it in answers.items() if id not in pending and it.approval]
    return _stream(scope, exchange, closed=[part.tool_call_id for part in closed])


async def _answer_request(chat: Conversation, id: str, part: UIPart) -> None:
    if part.state == "output-available":
        await chat.resolve(id, part.output)
    elif part.state == "output-error":
        await chat.resolve(id, {"error": part.error_text})
    elif part.approval and part.approval.approved:
        await chat.confirm(id)
    else:
        await chat.withdraw(id)


def _stream(scope: CallerScope, exchange: Exchange, closed: list[str] | None = None) -> Response:
    """`closed` are the calls that the client answered when they no longer waited."""
    stream = EventStream(_failure, named=False, headers=_HEADERS, last="[DONE]")

    async def work() -> None:
        writer = MessageWriter(stream.emit)
        # The same id on every replay, so that a client replaces what it had of the answer.
        writer.start(exchange.message_id and f"{exchange.message_id}-answer")
        for call_id in closed or ():
            writer.result(call_id, "", "closed")
        writer.finish(await exchange.relay(writer))

    return stream.following(scope.limiter.start_relay(work()))


def _failure(problem: Problem) -> Mapping[str, Any]:
    return {"type": "error", "errorText": str(problem), "code": problem.code}
