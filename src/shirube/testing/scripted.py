"""A provider that says what it is told to."""

import asyncio
import itertools
import json
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from shirube._concurrency import settle
from shirube.errors import ConfigError
from shirube.messages import ToolCall
from shirube.providers import ModelReply, ModelRequest
from shirube.usage import Usage

_WORD = re.compile(r"\s*\S+|\s+")
_USUAL = Usage(input_tokens=10, output_tokens=5)


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A scripted tool call, such as `call("get_weather", city="Paris")`."""
    return ToolCall("", name, json.dumps(arguments))


@dataclass(frozen=True, slots=True)
class Reply:
    """A scripted reply, for when text or a `call` alone does not say enough.

    Attributes:
        text: What the model says. In a stream it comes word by word.
        calls: The tools that it calls.
        deltas: The text in the exact pieces that a stream should give.
        usage: The tokens that it reports.
        delay: Seconds to wait before replying.
        error: Raised in place of the reply; in a stream, after the text.
        finish: Why the model stopped.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    deltas: Sequence[str] = ()
    usage: Usage = _USUAL
    delay: float = 0
    error: BaseException | None = None
    finish: Literal["stop", "length", "refusal", "pause"] = "stop"


Step: TypeAlias = (
    str | ToolCall | Sequence[ToolCall] | Reply | BaseException | Callable[[ModelRequest], Any]
)


class ScriptedProvider:
    """Gives scripted replies in order, and records what it was asked.

    Args:
        replies: One entry for each model call: text, a `call(...)`, a list of calls, a `Reply`, an
            exception to raise, or a function of the request that returns one of those. A function
            in place of the list answers every call.
        model: The model's name, for an agent that names none.

    Attributes:
        requests: Every request so far.
    """

    vendor: str | None = None

    def __init__(
        self, replies: Iterable[Step] | Callable[[ModelRequest], Any], *, model: str = "scripted"
    ) -> None:
        self.model = model
        self.requests: list[ModelRequest] = []
        self._always = replies if callable(replies) else None
        if isinstance(replies, str):
            replies = [replies]
        self._steps: deque[Step] = deque(() if callable(replies) else replies)
        self._ids = itertools.count(1)

    async def complete(self, request: ModelRequest) -> ModelReply:
        return self._finish(await self._next(request), request)

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        reply = await self._next(request)
        if reply.finish != "refusal":
            for delta in reply.deltas or _WORD.findall(reply.text):
                yield delta
        yield self._finish(reply, request)

    async def _next(self, request: ModelRequest) -> Reply:
        self.requests.append(request)
        if not self._always and not self._steps:
            raise ConfigError(
                f"ScriptedProvider has no reply for call {len(self.requests)}. Script one more."
            )
        step = self._always or self._steps.popleft()
        reply = _as_reply(await settle(step(request)) if callable(step) else step)
        await asyncio.sleep(reply.delay)
        return reply

    def _finish(self, reply: Reply, request: ModelRequest) -> ModelReply:
        if reply.error:
            raise reply.error
        calls = (c if c.id else replace(c, id=f"call_{next(self._ids)}") for c in reply.calls)
        text = reply.text or "".join(reply.deltas)
        return ModelReply(text, tuple(calls), reply.finish, reply.usage, request.model)


def _as_reply(step: Any) -> Reply:
    match step:
        case Reply():
            return step
        case str():
            return Reply(step)
        case ToolCall():
            return Reply(calls=[step])
        case BaseException():
            return Reply(error=step)
        case [*calls] if all(isinstance(item, ToolCall) for item in calls):
            return Reply(calls=calls)
    raise ConfigError(f"{step!r} is not a scripted reply. Give text, call(...) or Reply(...).")
