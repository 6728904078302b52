"""Fits the earlier part of a conversation to the context window.

Old tool results are shortened before anything that was said is dropped. Each time the budget is
passed, half of it is freed, so the start of a request stays the same for many turns and vendors'
prompt caches keep hitting. Both steps replay the conversation from its first loaded exchange, so a
session gives the same result whether it was loaded whole or from the window on.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from shirube.context import RunContext
from shirube.history import exchange_starts, file_count, last_exchange, tokens, total_tokens
from shirube.messages import Message
from shirube.middleware.types import ModelCall
from shirube.tools.results import cut

_HEAD, _TAIL = 700, 300
_WORTH_SHORTENING = 1500
_SHORTENED = "\n[This old result was shortened. Call the tool again if you need the rest.]"


class ContextWindow:
    """Keeps what came before a run within `budget` tokens. The run's own messages are all sent."""

    def __init__(self, budget: int) -> None:
        self._budget = budget

    def prepare(self, ctx: RunContext, call: ModelCall) -> ModelCall:
        scratch = ctx.run.scratch
        if self not in scratch:
            scratch[self] = self._fit(ctx, call.messages)
        if scratch[self] is None:
            return call
        count, fitted = scratch[self]
        return replace(call, messages=(*fitted, *call.messages[count:]))

    def _fit(
        self, ctx: RunContext, messages: Sequence[Message]
    ) -> tuple[int, list[Message]] | None:
        """How many of `messages` to replace, and with what."""
        count = last_exchange(messages)
        earlier = messages[:count]
        if not earlier or total_tokens(earlier) <= self._budget:
            return None
        start, fitted = fit(earlier, self._budget)
        if start:
            ctx.run.move_window(messages[start])
        shortened = len({*map(id, fitted)} - {*map(id, earlier)})
        if start or shortened:
            dropped = count - len(fitted)
            with ctx.run.trace("history.trim", dropped=dropped, reason="budget") as trace:
                if shortened:
                    trace.data["shortened"] = shortened
        return count, fitted


def fit(messages: Sequence[Message], budget: int) -> tuple[int, list[Message]]:
    """Where the part of `messages` that fits begins, and what to send. System messages all stay."""
    start = window_start(messages, budget)
    standing = [message for message in messages[:start] if message.role == "system"]
    return start, standing + _shorten_results(messages[start:], budget)


def window_start(messages: Sequence[Message], budget: int) -> int:
    """The index from which whole exchanges fit `budget`, with their results shortened."""
    bounds = _bounds(messages)
    sizes = [sum(_size(_short(m)) for m in messages[a:b]) for a, b in pairwise(bounds)]
    first = total = 0
    for last, size in enumerate(sizes):
        total += size
        if total > budget:
            while first <= last and total > (budget / 2 if first < last else budget):
                total -= sizes[first]
                first += 1
    return bounds[first]


def is_shortened(message: Message) -> bool:
    """Whether `fit` has left out part of this result."""
    return message.role == "tool" and message.text.endswith(_SHORTENED)


def _shorten_results(messages: Sequence[Message], budget: int) -> list[Message]:
    view, done, total = list(messages), 0, 0
    for start, end in pairwise(_bounds(messages)):
        total += sum(map(_size, messages[start:end]))
        if total > budget:
            # The newest exchange is the likeliest to be needed, so it gives up only what it must.
            while done < end and total > (budget / 2 if done < start else budget):
                view[done] = _short(messages[done])
                total -= _size(messages[done]) - _size(view[done])
                done += 1
    return view


def _bounds(messages: Sequence[Message]) -> list[int]:
    return sorted({0, *exchange_starts(messages), len(messages)})


def _size(message: Message) -> int:
    return 0 if message.role == "system" else tokens(message)


def _short(message: Message) -> Message:
    """A long result's two ends. The last holds the closing tag of an untrusted one."""
    if message.role != "tool" or not (len(message.text) > _WORTH_SHORTENING or file_count(message)):
        return message
    if "short" not in message._memo:
        text = message.text
        if len(text) > _WORTH_SHORTENING:
            text = f"{cut(text[:-_TAIL], _HEAD)}\n{text[-_TAIL:]}"
        message._memo["short"] = replace(message, content=text + _SHORTENED)
    short: Message = message._memo["short"]
    return short
