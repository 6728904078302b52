"""Text and JSON as both databases can hold them.

PostgreSQL refuses NUL, and neither database takes a lone surrogate. So each is stored as the
noncharacter U+FFFF and four hex digits, as is U+FFFF itself. All other text is stored as it is.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import pydantic_core

from shirube.errors import StoreError
from shirube.messages import Message
from shirube.store.database import Rows

_MARK = "\uffff"


def escape(parameters: Sequence[Any]) -> list[Any]:
    """Parameters as they are to be stored."""
    return [
        re.sub("[\0\ud800-\udfff\uffff]", lambda found: f"{_MARK}{ord(found[0]):04x}", value)
        if isinstance(value, str) and (not value.isascii() or "\0" in value)
        else value
        for value in parameters
    ]


def unescape(rows: Rows) -> Rows:
    """Rows as they were before they were stored."""
    for row in rows:
        for value in row:
            if type(value) is str and _MARK in value:
                return [tuple(map(_unescaped, row)) for row in rows]
    return rows


def _unescaped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return re.sub(_MARK + "([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), value)


def to_json(value: Any) -> str:
    """Compact JSON. A value that JSON has no form for is written as its `str`."""
    try:
        return pydantic_core.to_json(value, serialize_unknown=True, inf_nan_mode="null").decode()
    except ValueError:  # A lone surrogate, which only the slower encoder can write.
        return json.dumps(value, default=str, separators=(",", ":"))


def from_json(text: str | bytes) -> Any:
    """The reverse of `to_json`."""
    try:
        return pydantic_core.from_json(text)
    except (ValueError, TypeError):
        try:
            return json.loads(text)
        except ValueError as error:
            raise StoreError(f"Stored JSON is damaged ({error}). Restore a backup.") from None


def message_from_json(text: str | bytes) -> Message:
    """A stored message."""
    try:
        return Message.from_dict(from_json(text))
    except ValueError as error:
        raise StoreError(f"A stored message is damaged ({error}). Restore a backup.") from None
