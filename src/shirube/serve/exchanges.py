"""One exchange of a conversation, for a protocol in which each request is answered by one reply.

The agent answers in the background, as for `/conversations`. An exchange only follows the feed
until that is done, so hanging up loses nothing, and any replica can tell the same one again.
"""

import os
from collections import Counter
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal, Self

from shirube.approvals import ApprovalRequest
from shirube.conversations import Conversation, Status, Update
from shirube.messages import Content
from shirube.serve.conversations import accept_message, spending_refusal
from shirube.serve.encoding import Data, Encoder, Relay
from shirube.serve.problems import KINDS, Problem
from shirube.serve.scope import CallerScope

Reason = Literal["stop", "length", "blocked", "stopped"]

_DECISIONS = ("approved", "confirmed", "denied", "resolved")
_WITH_STAFF = "Your message has been passed to a member of staff."


@dataclass(frozen=True, slots=True, kw_only=True)
class ExchangeResult:
    """How an exchange left its conversation.

    Attributes:
        pending: Every request that waits in the conversation.
        calls: For the requests whose calls the client was told of, its id for each call.
    """

    reason: Reason
    status: Status
    pending: list[ApprovalRequest]
    calls: Mapping[str, str]
    usage: Counter[str]


class Exchange:
    """What a conversation says from one point on, until the agent has nothing left to answer.

    Args:
        message_id: The user's message, if the exchange answers one.
        calls: By the id of a request, the client's id for its call.
    """

    def __init__(
        self,
        chat: Conversation,
        cursor: str,
        *,
        message_id: str | None = None,
        calls: Mapping[str, str] = {},
    ) -> None:
        self.message_id = message_id
        self._chat, self._calls = chat, calls
        self._updates = chat.follow(after=cursor, until_idle=True)

    @classmethod
    async def send(
        cls, scope: CallerScope, chat: Conversation, prompt: Content, id: str | None
    ) -> Self:
        """Send a message or, if its id is known, take up the answer that it already has."""
        # A reader with too many followers is refused here, before the message has been accepted.
        await chat.follow().aclose()
        return await cls.since(chat, await accept_message(scope, chat, prompt, id))

    @classmethod
    async def since(cls, chat: Conversation, message_id: str) -> Self:
        return cls(chat, await chat.cursor_before(message_id), message_id=message_id)

    async def relay(self, encoder: Encoder) -> ExchangeResult:
        """Tell `encoder` the exchange as it happens. Raises a `Problem` if it ends in a failure."""
        reader = _FeedReader(encoder, self.message_id, dict(self._calls))
        await reader.read(self._updates)
        if reader.failure:
            raise reader.failure
        now = await self._chat.read(limit=1)
        # Most clients show only text, and their user is owed an ending.
        is_escalated = now.status in ("waiting_for_staff", "with_staff")
        if closing := reader.notice or (_WITH_STAFF if is_escalated and not reader.spoke else None):
            encoder.text(closing)
            encoder.end_reply()
        return ExchangeResult(
            reason=reader.reason,
            status=now.status,
            pending=now.pending,
            calls=reader.calls,
            usage=reader.usage,
        )


class _FeedReader:
    """Makes a feed read as a run's stream does, and notes how it ends."""

    def __init__(self, encoder: Encoder, message_id: str | None, calls: dict[str, str]) -> None:
        self._encoder, self._message_id, self.calls = encoder, message_id, calls
        self._relay = Relay(encoder, lambda _: f"call_{os.urandom(12).hex()}")
        self._draft: list[str] = []
        self._last_type = ""
        self._first_call: Data | None = None
        # A message can arrive while an earlier one's reply is being written, which is then dropped.
        self._draft_may_be_stale = True
        self._is_answered = self._is_over = False
        self.usage = Counter[str]()
        self.reason: Reason = "stop"
        self.failure: Problem | None = None
        self.notice: str | None = None
        self.spoke = False

    async def read(self, updates: AsyncGenerator[Update, None]) -> None:
        async with aclosing(updates):
            async for update in updates:
                self._take(update.type, update.data)
                if self._is_over:
                    break
        self._release_first_call()

    def _take(self, type: str, data: Data) -> None:
        # If a run begins with a call, the next update says whether it carries out a decision.
        if type == "request.closed" and self._first_call and data["outcome"] in _DECISIONS:
            self._relay.resumes = self.calls.get(data["id"])
        self._release_first_call()
        begins_run, self._last_type = self._last_type == "run.started", type
        if type == "tool.started" and begins_run:
            self._first_call = data
        elif type == "text.streamed":
            if not self._draft_may_be_stale:
                self._draft.append(data["delta"])
                self._relay.tell(type, data)
        elif type == "text.reset":
            self._drop_draft()
        elif type == "message.added":
            self._take_message(data["message"])
        else:
            self._note(type, data)
            self._relay.tell(type, data)
        if type in ("run.started", "text.reset", "model.called", "tool.completed"):
            self._draft_may_be_stale = False

    def _note(self, type: str, data: Data) -> None:
        match type:
            case "run.started":
                self.reason, self.failure, self.notice = "stop", None, None
                self._is_answered = False
            case "run.completed":
                self.usage.update(data["result"]["usage"])
                self._is_answered = True
            case "run.failed" if self.failure and self.failure.status != 429:
                code = data["error"]["code"]
                self.failure = Problem(code if code in KINDS else "internal_error")
                self.failure.retryable = data["error"]["retryable"]
            case "approval.requested":
                if call := self._relay.name_of(data["request"]["call_id"]):
                    self.calls[data["request"]["id"]] = call
            case "request.closed" if data["outcome"] not in _DECISIONS and data["id"] in self.calls:
                status = data["outcome"]
                self._encoder.result(self.calls[data["id"]], f'{{"status": "{status}"}}', status)
            case "messages.removed" if data.get("all") or self._message_id in data["ids"]:
                self.reason, self._is_over = "stopped", True

    def _take_message(self, message: Data) -> None:
        # A message that was blocked is a notice under its sender's id.
        was_blocked = message["code"] == "blocked" and not message["id"].startswith("~")
        if message["role"] == "user" or (was_blocked and message["id"] != self._message_id):
            self._is_over = self._is_answered  # What follows is a later exchange.
        elif message["role"] == "notice":
            self._take_notice(message)
        else:
            self._take_reply(message)

    def _take_reply(self, message: Data) -> None:
        """A reply that is replayed has no deltas, and nor has one from staff."""
        if not message["text"].startswith("".join(self._draft)):
            self._drop_draft()
        if rest := message["text"][sum(map(len, self._draft)) :]:
            self._encoder.text(rest)
        self._draft, self.spoke = [], True
        self.reason = "length" if message["code"] == "cut_short" else "stop"
        if message["role"] == "staff":
            self._encoder.end_reply()

    def _take_notice(self, notice: Data) -> None:
        self._encoder.custom("notice", {"code": notice["code"], "text": notice["text"]})
        match notice["code"]:
            case "blocked":
                self.reason, self.notice = "blocked", notice["text"]
                self._is_over = notice["id"] == self._message_id
            case "stopped":
                self.reason = "stopped"
            case "failed":  # After a run that completed, it stands for an empty reply.
                self.failure = Problem("model_error" if self._is_answered else "internal_error")
            case "limit":
                self.failure = spending_refusal()
            case "escalated":
                self.notice = notice["text"]
                return
            case _:
                return
        self._is_answered = True

    def _drop_draft(self) -> None:
        if self._draft:
            self._draft = []
            self._encoder.reset_text()

    def _release_first_call(self) -> None:
        if call := self._first_call:
            self._first_call = None
            self._relay.tell("tool.started", call)
