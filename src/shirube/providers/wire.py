"""What a wire format is: a module of pure functions, with no I/O.

A stream is folded into the body that a plain request would have got, so each format has one
decoder, and streamed and plain replies cannot drift apart.
"""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from shirube.messages import Message, ToolCall
from shirube.providers import caching
from shirube.providers.encoding import Json, dumps
from shirube.providers.models import Server, Traits
from shirube.providers.protocol import ModelReply, ModelRequest

# Gemini takes this for the signature of a call that another model made.
FOREIGN_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="


@dataclass(slots=True, eq=False)
class WireModel:
    """One model on one server.

    Attributes:
        issuer: Names it, in the state that it issues and in memos.
        first_issuer: What named it in the state that the first release stored.
        reasons_untagged: Whether its last reply began with reasoning that had no opening tag, or
            `None` before its first.
        last_frame: What the format made of all but the last request's messages, and from what.
    """

    traits: Traits
    server: Server
    issuer: str
    first_issuer: str = ""
    reasons_untagged: bool | None = None
    last_frame: tuple[object, Any] = (None, None)

    def state_in(self, message: Message) -> Json:
        """The message's reasoning state if this target issued it, or else nothing."""
        state = (message.extra or {}).get("state")
        ours = (self.issuer, self.first_issuer)
        return state if isinstance(state, dict) and state.get("issuer") in ours else {}


@dataclass(slots=True, eq=False, repr=False)
class Outgoing:
    """An encoded request, and what is needed to decode its reply."""

    body: bytes
    notes: list[str]
    request: ModelRequest
    target: WireModel
    fingerprint: Callable[[], str] = str


class Turns:
    """Encoded parts in turns, for formats in which neighbours of one role share a message."""

    def __init__(self, *preamble: bytes) -> None:
        self.all: list[tuple[bytes, list[bytes]]] = []
        self.role = b""
        self._hash = hashlib.sha256()
        self._unhashed = list(preamble)

    def add(self, role: bytes, parts: bytes) -> None:
        """Append parts to the last turn, or to a new one if the role changes."""
        if role != self.role:
            self.role = role
            self.all.append((role, []))
            self._unhashed.append(role)
        self.all[-1][1].append(parts)
        self._unhashed.append(parts)

    def mark(self, marker: bytes) -> None:
        """Put a cache breakpoint on the last part. It is no part of the fingerprint."""
        if self.all and not self.all[-1][1][-1].endswith(marker + b"}"):
            self.all[-1][1][-1] = caching.marked(self.all[-1][1][-1], marker)

    def fingerprint(self) -> str:
        """A hash of the preamble and the turns so far. No byte is hashed twice."""
        self._hash.update(b"".join(self._unhashed))
        self._unhashed.clear()
        return self._hash.hexdigest()[:24]


class Assembler(Protocol):
    """Folds a stream's events into a plain body. `ended` is set by the stream's last event."""

    ended: bool

    def feed(self, data: bytes) -> str | None:
        """Take one event's data, and return any text that it adds to the answer."""
        ...

    def body(self) -> Json | None:
        """The reply or the error, or `None` if the stream stopped short of either."""
        ...


class Wire(Protocol):
    """The functions of a format's module."""

    def path(self, model: str, stream: bool) -> str:
        """What follows the base URL."""
        ...

    def encode(self, request: ModelRequest, target: WireModel, stream: bool) -> Outgoing:
        """The request's body."""
        ...

    def decode(self, body: Json, sent: Outgoing) -> ModelReply:
        """The reply in a body. A body of another shape may raise any built-in error."""
        ...

    @property
    def Events(self) -> Callable[[Outgoing], Assembler]:
        """Makes the assembler for one stream."""
        ...


def read_calls(found: Iterable[tuple[Any, Any, Any]]) -> tuple[ToolCall, ...]:
    """Calls from each one's id, name and arguments. A missing or repeated id gets a new one."""
    calls: dict[str, ToolCall] = {}
    for call_id, name, arguments in found:
        if not call_id or not isinstance(call_id, str) or call_id in calls:
            call_id = f"call_{os.urandom(12).hex()}"
        if not isinstance(arguments, str):
            arguments = "{}" if arguments is None else dumps(arguments).decode()
        calls[call_id] = ToolCall(call_id, str(name or ""), arguments)
    return tuple(calls.values())


def count(usage: Json | None, name: str) -> int:
    """A token count that may be missing or null."""
    return int(usage.get(name) or 0) if usage else 0
