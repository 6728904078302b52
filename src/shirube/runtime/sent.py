"""Records what each model call was really sent, and reads that back.

A call's trace has `setup`, an index into the record's `setups`, and `sent`, a list of parts. A part
is a range `[start, end]` of the session's messages, the word `context` for the setup's `recalled`
text, or an index into the record's `unstored`: messages that the session does not hold as sent.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from shirube.history import last_exchange, mark, paired, with_context
from shirube.messages import Message
from shirube.runtime.session_log import SessionLog
from shirube.settings import ModelSettings
from shirube.store import Store
from shirube.store.records import RunRecord
from shirube.traces import Trace

# `extra_body` is never recorded, because some gateways take API keys in it.
_SETTINGS = [field.name for field in fields(ModelSettings) if field.name != "extra_body"]


class SentRequests:
    __slots__ = ("setups", "unstored")

    def __init__(self) -> None:
        self.setups: list[dict[str, Any]] = []
        self.unstored: list[dict[str, Any]] = []

    def restore(self, details: Mapping[str, Any]) -> None:
        """Go on from an earlier attempt's record, to which its traces refer."""
        self.setups[:] = details.get("setups", ())
        self.unstored[:] = details.get("unstored", ())

    def record(
        self,
        instructions: str,
        tools: list[str],
        messages: Sequence[Message],
        settings: ModelSettings,
        log: SessionLog | None,
    ) -> dict[str, Any]:
        """What the call's trace needs. There is no `log` for an agent that is consulted."""
        setup: dict[str, Any] = {"instructions": instructions, "tools": tools, "recalled": ""}
        if chosen := _chosen(settings):
            setup["settings"] = chosen
        span, stored = ([log.window.start, log.end], log.in_window()) if log else ([0, 0], [])
        if messages and len(messages) == len(stored) and all(map(operator.is_, messages, stored)):
            parts = [span.copy()]
        else:
            positions = {id(message): seq for seq, message in enumerate(stored, span[0])}
            parts = self._parts(messages, positions, setup)
        return {"messages": span, "setup": _index(self.setups, setup), "sent": parts}

    def _parts(
        self, messages: Sequence[Message], positions: Mapping[int, int], setup: dict[str, Any]
    ) -> list[Any]:
        """`setup` gains the recalled text."""
        parts: list[Any] = []
        stretch = [-1, -1]
        for message in messages:
            if (seq := positions.get(id(message))) is None:
                stretch = [-1, -1]
                if mark(message, "context") and not setup["recalled"]:
                    setup["recalled"] = message.text
                    parts.append("context")
                else:
                    parts.append(_index(self.unstored, message.to_dict()))
            elif seq == stretch[1]:
                stretch[1] += 1
            else:
                parts.append(stretch := [seq, seq + 1])
        return parts


def _chosen(settings: ModelSettings) -> dict[str, Any]:
    return {name: value for name in _SETTINGS if (value := getattr(settings, name)) is not None}


def _index(pool: list[dict[str, Any]], item: dict[str, Any]) -> int:
    if item not in pool:
        pool.append(item)
    return pool.index(item)


class Sent(NamedTuple):
    instructions: str
    tools: list[str]
    messages: list[Message]


async def sent_to_model(store: Store, record: RunRecord, trace: Trace) -> Sent | None:
    """What the `model.call` in `trace` was sent, or `None` if that was not recorded."""
    if "setup" not in trace.data:
        return None
    details, (start, end) = record.details, trace.data["messages"]
    setup = details["setups"][trace.data["setup"]]
    if "messages" in details:  # The run had a bound session, so its record has a copy.
        start = record.first_seq
        stored = [*map(Message.from_dict, details["messages"][: max(0, end - start)])]
    else:
        stored = await store.sessions.read(record.user_id, record.session_id, start, end)
    context = Message("user", setup["recalled"], extra={"context": True})
    messages: list[Message] = []
    for part in trace.data.get("sent", ()):
        if isinstance(part, list):
            messages += stored[max(part[0] - start, 0) : max(part[1] - start, 0)]
        else:
            own = context if part == "context" else Message.from_dict(details["unstored"][part])
            messages.append(own)
    if "sent" not in trace.data:  # The first release recorded only the range.
        messages = paired(stored)
        if "prompt" in setup and messages:
            messages[last_exchange(messages)] = Message("user", setup["prompt"])
        if setup["recalled"]:
            messages = with_context(messages, context)
    return Sent(setup["instructions"], setup["tools"], messages)
