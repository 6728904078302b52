"""Pure functions over a list of messages, and the marks that the runtime leaves on them.

Marks are the keys of `Message.extra`. They are part of the stored format.

| On | Key | Meaning |
|---|---|---|
| a prompt | `fingerprint`, `user` | Its hash; whose bound session this is |
| a prompt | `retry`, `queued` | It repeats an earlier one; it was sent before the last answer |
| a user message | `notice` | The runtime wrote it, to report that the request with this id closed |
| a user message | `outcome` | On a notice: how the request was answered |
| a user message | `repair`, `limit` | The runtime asks for valid output; for a last answer |
| a user message | `entry` | It is the model's copy of the conversation's entry with this number |
| a user message | `context` | It holds a call's context blocks, and is never stored |
| a reply | `final`, `finish` | It ended its run; why, unless the model simply stopped |
| a reply | `blocked`, `cut_short` | A guardrail's reason took its place; it was interrupted |
| a reply | `state`, `complexity`, `turn` | The provider's own data; the route; which turn it is |
| a reply | `charges`, `turns`, `unpriced` | Its cost; its turns, if not one; a cost is unknown |
| a reply | `citations`, `markers` | What it cites; the highest marker given out so far |
| a reply or result | `untrusted` | Strangers wrote it, or wrote context that it answers |
| a result | `status` | Unless `ok`: `error`, `invalid`, `blocked`, `denied`, `pending`, `unknown` |
| a result | `doubted`, `doubts` | It was called despite a doubt; of which tools, if others |
| a result | `read_only` | Its tool changes nothing. Only if in doubt, or not in `tools=` itself |
| a result | `redacted`, `public` | A secret was taken out of it; it is the company's own content |
| a result | `consulted` | The charges of the agent that the call consulted |
| a result | `handoff`, `approval` | The agent that took over; the deferred request's id |
| any | `rewound` | It was taken back, or came after a takeover. It is neither sent nor shown |
| a system message | `session_state` | `ctx.state`, in a bound session. It is never sent |
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shirube.messages import Message, ToolCall

NOTICE = "[System notice]"  # Begins what the runtime tells the model in a user message.
OUTCOME_UNKNOWN = json.dumps(
    {
        "error": "Outcome unknown: this call was interrupted, and may or may not have taken "
        "effect. Check, or ask the user, before you repeat it."
    }
)
_BYTES_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1500


def mark(message: Message, key: str) -> Any:
    return message.extra.get(key) if message.extra else None


def with_marks(message: Message, **marks: Any) -> Message:
    return replace(message, extra={**(message.extra or {}), **marks})


def is_reply(message: Message) -> bool:
    """Whether it is something that a run's model has said, or asked for."""
    marks = message.extra
    return marks is not None and "charges" in marks and bool(message.content or message.tool_calls)


def is_from_runtime(message: Message) -> bool:
    """Whether a user message is the runtime's own remark to the model, which no user wrote."""
    return any(mark(message, key) for key in ("notice", "repair", "limit"))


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

    A call with no result reads as "outcome unknown". A result with no call is dropped, as is
    whatever has been rewound.
    """
    valid: list[Message] = []
    for index, message in enumerate(messages):
        if message.role != "tool" and not (message.extra and "rewound" in message.extra):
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
            results = [unknown_result(call, message) for call in calls]
            return [] if mark(message, "rewound") else results
        answered.add(message.tool_call_id)
    return []


def starts_exchange(message: Message) -> bool:
    """An exchange is a prompt and all that answers it. A history is cut only between two."""
    return message.role == "user" and not (
        (marks := message.extra) and ("repair" in marks or "limit" in marks)
    )


def exchange_starts(messages: Sequence[Message]) -> list[int]:
    return [index for index, message in enumerate(messages) if starts_exchange(message)]


def last_exchange(messages: Sequence[Message]) -> int:
    """Where the latest exchange begins."""
    index = len(messages) - 1
    while index > 0 and not starts_exchange(messages[index]):
        index -= 1
    return max(index, 0)


def with_context(messages: Sequence[Message], context: Message) -> list[Message]:
    """Just before the latest prompt, so that all earlier messages stay in the vendor's cache."""
    at = last_exchange(messages)
    return [*messages[:at], context, *messages[at:]]


def file_count(message: Message) -> int:
    parts = () if isinstance(message.content, str) else message.content
    return sum(not isinstance(part, str) for part in parts)


def total_tokens(messages: Sequence[Message]) -> int:
    return sum([message._memo.get("tokens") or tokens(message) for message in messages])


def tokens(message: Message) -> int:
    """A rough count. Bytes track tokens across scripts far better than characters do."""
    count: int | None = message._memo.get("tokens")
    if count is None:
        text = message.text
        size = len(text) if text.isascii() else len(text.encode(errors="replace"))
        count = 4 + size // _BYTES_PER_TOKEN
        for call in message.tool_calls:
            count += 10 + len(call.arguments) // _BYTES_PER_TOKEN
        count += _ATTACHMENT_TOKENS * file_count(message)
        message._memo["tokens"] = count
    return count
