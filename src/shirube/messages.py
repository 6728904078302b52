"""The one message type, used from prompt to store. Providers convert it at the wire."""

import base64
import mimetypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeGuard, get_args

Role = Literal["system", "user", "assistant", "tool"]
_ROLES = get_args(Role)
# What `from_dict` accepts. A union in its place would be built anew for each stored message.
_CONTENT, _TIME = str | list | tuple, str | datetime | None
_TEXT, _EXTRA = str | None, dict | Mapping | None
TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")


@dataclass(frozen=True, slots=True)
class Image:
    """A picture in a prompt or a tool's result: JPEG, PNG, GIF or WebP.

    Give its bytes and `media_type`, or a `url` for the vendor to fetch, or use `from_path`.
    """

    data: bytes = field(default=b"", repr=False)
    media_type: str = "image/png"
    url: str | None = None

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file. Its extension gives the media type."""
        file = Path(path)
        kind = file.suffix.lower().removeprefix(".").replace("jpg", "jpeg")
        return cls(file.read_bytes(), f"image/{kind}")


@dataclass(frozen=True, slots=True)
class Document:
    """A PDF or a text file in a prompt or a tool's result.

    Give its bytes and `media_type`, or a `url` for the vendor to fetch, or use `from_path`. Text
    is UTF-8, unless it has a byte-order mark or a type such as `text/csv; charset=windows-1252`.
    """

    data: bytes = field(default=b"", repr=False)
    media_type: str = "application/pdf"
    url: str | None = None
    name: str = "document.pdf"

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file. Its extension gives the media type."""
        file = Path(path)
        return cls(file.read_bytes(), mimetypes.guess_type(file)[0] or "text/plain", name=file.name)


Part: TypeAlias = str | Image | Document
Content: TypeAlias = str | Sequence[Part]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is JSON text, exactly as the model wrote it."""

    id: str
    name: str
    arguments: str = "{}"


@dataclass(frozen=True, slots=True)
class Message:
    """One entry in a conversation.

    Attributes:
        role: Who speaks.
        content: Text, or a list of text, `Image` and `Document`.
        name: The speaker's name or, in a tool's result, the tool's.
        created_at: When it was said. A time with no zone is taken as UTC.
        tool_calls: The tools that an assistant message asks for.
        tool_call_id: The call that a tool message answers.
        agent: The agent that was active.
        run_id: The run that wrote the message.
        extra: JSON that the loop and the providers keep for themselves. Pass it on unchanged.
    """

    role: Role
    content: Content = ""
    name: str | None = None
    created_at: datetime | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    agent: str | None = None
    run_id: str | None = None
    extra: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    # A message never changes, so work done on it (scanning, encoding) is kept here, not redone.
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The text of `content`, without images and documents."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part for part in self.content if isinstance(part, str))

    def to_dict(self) -> dict[str, Any]:
        """The message as JSON values. Empty fields are left out."""
        content = self.content
        data: dict[str, Any] = {
            "role": self.role,
            "content": content if isinstance(content, str) else [*map(_part_to_json, content)],
        }
        if self.created_at:
            when = self.created_at
            data["created_at"] = when if isinstance(when, str) else when.isoformat()
        if self.tool_calls:
            data["tool_calls"] = [
                {"id": call.id, "name": call.name, "arguments": call.arguments}
                for call in self.tool_calls
            ]
        for key in ("name", "tool_call_id", "agent", "run_id", "extra"):
            if value := getattr(self, key):
                data[key] = value
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`. Raises `ValueError` if `data` is not a message."""
        try:
            role, content, when = data["role"], data.get("content") or "", data.get("created_at")
            if role not in _ROLES:
                raise ValueError(f"a message's role is one of {', '.join(_ROLES)}, not {role!r}")
            if not isinstance(content, _CONTENT):
                raise ValueError("a message's content is text or a list of parts")
            if not isinstance(when, _TIME):
                raise ValueError(f"a message's created_at is an ISO 8601 time, not {when!r}")
            for key in ("name", "tool_call_id", "agent", "run_id"):
                if not isinstance(data.get(key), _TEXT):
                    raise ValueError(f"a message's {key} is text")
            if not isinstance(data.get("extra"), _EXTRA):
                raise ValueError("a message's extra is a dict")
            return cls(
                role,
                content if isinstance(content, str) else [*map(_part_from_json, content)],
                data.get("name"),
                datetime.fromisoformat(when) if isinstance(when, str) else when,
                tuple(map(_call_from_json, data.get("tool_calls") or ())),
                data.get("tool_call_id"),
                data.get("agent"),
                data.get("run_id"),
                data.get("extra"),
            )
        except KeyError as error:
            raise ValueError(f"a message needs {error}") from None
        except (TypeError, AttributeError) as error:
            raise ValueError(f"this is not a message as to_dict() writes one: {error}") from None


def is_text_file(part: Part) -> TypeGuard[Document]:
    """Whether a part is sent to the model as text, and so must pass the guardrails as text."""
    return isinstance(part, Document) and not part.url and part.media_type.startswith(TEXT_TYPES)


def first_user(messages: Sequence[Message]) -> str | None:
    """The mark by which the loop says whose bound session this is."""
    return next(filter(None, (m.extra.get("user") for m in messages if m.extra)), None)


def timestamp(when: datetime) -> float:
    """Seconds since the epoch, taking a time with no zone as UTC."""
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()


def _call_from_json(data: Mapping[str, Any]) -> ToolCall:
    fields = data.get("id"), data.get("name"), data.get("arguments", "{}")
    if not all(isinstance(each, str) for each in fields):  # Empty is allowed: models write that.
        raise ValueError("a tool call has an id, a name and arguments, all of them text")
    return ToolCall(*map(str, fields))


def _part_to_json(part: Part) -> str | dict[str, str]:
    if isinstance(part, str):
        return part
    kind = {"type": "image"} if isinstance(part, Image) else {"type": "document", "name": part.name}
    source = {"url": part.url} if part.url else {"data": base64.b64encode(part.data).decode()}
    return {**kind, "media_type": part.media_type, **source}


def _part_from_json(part: Part | Mapping[str, str]) -> Part:
    if isinstance(part, str | Image | Document):
        return part
    if part["type"] == "text":
        return part["text"]
    data = base64.b64decode(part.get("data", ""))
    if part["type"] == "image":
        return Image(data, part["media_type"], part.get("url"))
    if part["type"] == "document":
        return Document(data, part["media_type"], part.get("url"), part["name"])
    raise ValueError(f"a part of a message is text, an image or a document, not {part['type']!r}")
