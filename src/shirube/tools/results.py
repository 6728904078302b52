"""Turns whatever a tool returns into the one text that the model, session and trace all hold."""

import json
import reprlib
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from shirube.messages import Document, Image


class Encoded(NamedTuple):
    text: str
    is_json: bool = False
    attachments: tuple[Image | Document, ...] = ()


def encode_result(value: Any, limit: int) -> Encoded:
    attachments: tuple[Image | Document, ...] = ()
    if isinstance(value, Image | Document):
        value = [value]
    if isinstance(value, list | tuple):
        attachments = tuple(filter(_is_file, value))
    if attachments:
        rest = (part for part in value if not _is_file(part))
        value = "\n".join(_encode(part).text for part in rest)
    text, is_json, _ = _encode(value)
    if len(text) > limit:
        return Encoded(cut(text, limit), False, attachments)
    return Encoded(text, is_json, attachments)


def encode_error(message: str) -> str:
    return json.dumps({"error": message}, ensure_ascii=False)


def cut(text: str, limit: int) -> str:
    """Shorten `text` at a separator, so that half an address or key does not slip past masking."""
    if len(text) <= limit:
        return text
    end = max(text.rfind(mark, max(0, limit - 200), limit) for mark in '\n",')
    if end <= 0:
        end = text.rfind(" ", max(0, limit - 200), limit)
    kept = text[: end if end > 0 else limit]
    return f"{kept}\n[truncated: {len(text) - len(kept):,} more characters]"


def _is_file(value: object) -> bool:
    return isinstance(value, Image | Document) and isinstance(value.data, bytes)


def _encode(value: Any) -> Encoded:
    if isinstance(value, str):
        return Encoded(value)
    # The tool has already run, so no value may fail here.
    for bytes_mode in ("utf8", "base64"):
        try:
            text = to_json(value, bytes_mode=bytes_mode, inf_nan_mode="strings", fallback=str)
            return Encoded(text.decode(), is_json=True)
        except (PydanticSerializationError, ValueError):
            continue
    try:
        return Encoded(repr(value))
    except Exception:  # Too deep, or a broken `__repr__`.
        return Encoded(reprlib.repr(value))
