"""JSON as bytes. Requests are joined from pieces, each of which is encoded only once."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from pydantic_core import from_json, to_json

Json: TypeAlias = dict[str, Any]


def dumps(value: object) -> bytes:
    """Compact UTF-8 JSON. Half a surrogate pair, which no vendor accepts, becomes U+FFFD."""
    try:
        return to_json(value, inf_nan_mode="null")
    except ValueError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=dict)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def loads(data: bytes) -> Any:
    """The value of some JSON, with U+FFFD for half a surrogate pair. Raises `ValueError`."""
    try:
        return from_json(data)
    except ValueError:
        return from_json(dumps(json.loads(data)))


def merged(fields: Json, extra: Mapping[str, Any] | None) -> Json:
    """`fields` with `extra` laid over them. Objects are merged, and other values replaced."""
    if not extra:
        return fields
    return fields | {
        name: merged(fields[name], value)
        if isinstance(value, dict) and isinstance(fields.get(name), dict)
        else value
        for name, value in extra.items()
    }


def join_object(fields: Mapping[str, Any], **arrays: list[bytes]) -> bytes:
    """An object of `fields` and of arrays whose items are encoded. Empty arrays are left out.

    A field replaces an array of the same name.
    """
    pieces = [dumps(fields)[:-1]]  # All are joined at once, since the arrays may be large.
    for name, items in arrays.items():
        if items and name not in fields:
            comma = b"" if pieces == [b"{"] else b","
            pieces += comma, b'"%b":[' % name.encode(), b",".join(items), b"]"
    return b"".join([*pieces, b"}"])
