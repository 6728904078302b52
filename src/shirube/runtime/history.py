"""What a history says. It is a run's only state, so all of this is read from it, with no I/O.

The loop leaves these marks in `Message.extra`. They are part of the stored format.

| On | Key | Meaning |
|---|---|---|
| a prompt | `fingerprint`, `user` | Its hash; whose bound session this is |
| a user message | `notice`, `repair` | The loop wrote it: a ruling, or a demand for valid output |
| a reply | `final`, `blocked` | It ended its run; a guardrail's reason took its place |
| a reply | `state`, `charges`, `complexity` | The provider's own; what it cost; the route taken |
| a result | `status` | Unless `ok`: `error`, `invalid`, `blocked`, `denied`, `pending`, `unknown` |
| a result | `untrusted`, `doubted` | Strangers wrote it; its tool was in doubt when it was called |
| a result | `redacted` | A secret was taken out of it |
| a result | `handoff`, `approval` | The agent that took over; the deferred request's id |
"""

from collections.abc import Iterable, Sequence
from typing import Any

from shirube.messages import Message, ToolCall
from shirube.tools.results import encode_error

OUTCOME_UNKNOWN = encode_error(
    "Outcome unknown: this call was interrupted, and may or may not have taken effect. "
    "Check, or ask the user, before you repeat it."
)
_BYTES_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1500


def mark(message: Message, key: str) -> Any:
    return message.extra.get(key) if message.extra else None


def unknown_result(call: ToolCall, reply: Message) -> Message:
    return Message(
        "tool",
        OUTCOME_UNKNOWN,
        call.name,
        tool_call_id=call.id,
        agent=reply.agent,
        run_id=reply.run_id,
        extra={"status": "unknown"},
    )


def paired(messages: Sequence[Message]) -> list[Message]:
    """`messages` with each call followed by one result, in call order, as every vendor demands.

    A call with no result reads as "outcome unknown". A result with no call is dropped.
    """
    valid: list[Message] = []
    for index, message in enumerate(messages):
        if message.role != "tool":
            valid.append(message)
            if message.tool_calls:
                valid += _results_of(messages, index)
    return valid


def _results_of(messages: Sequence[Message], index: int) -> list[Message]:
    reply, results = messages[index], {}
    while (index := index + 1) < len(messages) and messages[index].role == "tool":
        results[messages[index].tool_call_id] = messages[index]
    return [results.get(call.id) or unknown_result(call, reply) for call in reply.tool_calls]


def missing_results(messages: Sequence[Message]) -> list[Message]:
    """An "outcome unknown" for each call of the last reply that has no result."""
    answered = set()
    for message in reversed(messages):
        if message.role != "tool":
            calls = (call for call in message.tool_calls if call.id not in answered)
            return [unknown_result(call, message) for call in calls]
        answered.add(message.tool_call_id)
    return []


def doubts(messages: Iterable[Message], carried: Iterable[str] = ()) -> set[str]:
    """The tools that may have had an effect that nobody knows of.

    A doubt is spent once a run has tried the tool again, been held, and answered the user.
    """
    in_doubt, raised_by = set(carried), dict[str, str | None]()
    for message in messages:
        if not (marks := message.extra):
            continue
        if marks.get("status") == "unknown" and message.name:
            in_doubt.add(message.name)
            raised_by.pop(message.name, None)
        elif marks.get("doubted") and message.name:
            raised_by[message.name] = message.run_id
        elif marks.get("final") and raised_by:
            in_doubt -= {tool for tool, run_id in raised_by.items() if run_id == message.run_id}
            raised_by.clear()
    return in_doubt


def exchange_starts(messages: Sequence[Message]) -> list[int]:
    """Where each exchange begins. A history can be cut at these places and no others."""
    return [
        index
        for index, message in enumerate(messages)
        if message.role == "user" and not mark(message, "repair")
    ]


def suspect_files(messages: Sequence[Message], run_id: str) -> list[int]:
    """Where runs before `run_id` left files: those that got no reply, if any, or else all."""
    last_reply = {m.run_id: at for at, m in enumerate(messages) if m.role == "assistant"}
    files = [
        at for at, m in enumerate(messages) if m.run_id not in (None, run_id) and _file_count(m)
    ]
    return [at for at in files if at > last_reply.get(messages[at].run_id, -1)] or files


def _file_count(message: Message) -> int:
    parts = () if isinstance(message.content, str) else message.content
    return sum(not isinstance(part, str) for part in parts)


def tokens(message: Message) -> int:
    """A rough count. Bytes track tokens across scripts far better than characters do."""
    count: int | None = message._memo.get("tokens")
    if count is None:
        text = message.text
        size = len(text) if text.isascii() else len(text.encode(errors="replace"))
        count = 4 + size // _BYTES_PER_TOKEN
        for call in message.tool_calls:
            count += 10 + len(call.arguments) // _BYTES_PER_TOKEN
        count += _ATTACHMENT_TOKENS * _file_count(message)
        message._memo["tokens"] = count
    return count


def window_start(messages: Sequence[Message], budget: int) -> int:
    """The index from which `messages` fit `budget`, in whole exchanges.

    Each time the budget is passed, half of it is freed. So the start stays put for many turns and
    vendors' prompt caches keep hitting. One exchange that is over budget alone goes too.
    """
    sizes = [tokens(message) for message in messages]
    if sum(sizes) <= budget:
        return 0
    bounds = sorted({0, *exchange_starts(messages), len(messages)})
    exchanges = [sum(sizes[bounds[at] : bounds[at + 1]]) for at in range(len(bounds) - 1)]
    first = total = 0
    for last, size in enumerate(exchanges):
        total += size
        if total > budget:
            while first <= last and total > (budget / 2 if first < last else budget):
                total -= exchanges[first]
                first += 1
    return bounds[first]
