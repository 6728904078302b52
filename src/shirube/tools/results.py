"""Turns whatever a tool returns into the one text that the model, session and trace all hold."""

import functools
import json
import logging
import re
import reprlib
from collections.abc import Iterable, Sequence, Sized
from typing import Any, NamedTuple, TypeGuard

from pydantic_core import PydanticSerializationError, to_json

from shirube._documents import decoded_part
from shirube.messages import Document, Image

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
_log = logging.getLogger("shirube")


class Encoded(NamedTuple):
    text: str
    is_json: bool = False
    attachments: tuple[Image | Document, ...] = ()


def encode_result(value: Any, limit: int) -> Encoded:
    if isinstance(value, str):
        return Encoded(cut(value, limit))
    attachments: tuple[Image | Document, ...] = ()
    if isinstance(value, Image | Document):
        value = [value]
    if isinstance(value, list | tuple) and any(map(_is_file, value)):
        parts = [decoded_part(part) if _is_file(part) else part for part in value]
        attachments = tuple(filter(_is_file, parts))
        value = "\n".join(_encode(part).text for part in parts if not _is_file(part))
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


def _is_file(value: object) -> TypeGuard[Image | Document]:
    return isinstance(value, Image | Document) and isinstance(value.data, bytes)


def _encode(value: Any) -> Encoded:
    if isinstance(value, str):
        return Encoded(value)
    # The tool has already run, so no value may fail here.
    for bytes_mode in ("utf8", "base64"):
        try:
            text = to_json(value, bytes_mode=bytes_mode, inf_nan_mode="strings", fallback=_plain)
            return Encoded(text.decode(), is_json=True)
        except (PydanticSerializationError, ValueError):
            continue
    try:
        return Encoded(_without_addresses(repr(value)))
    except Exception:  # Too deep, or a broken `__repr__`.
        return Encoded(_without_addresses(reprlib.repr(value)))


def _plain(value: Any) -> Any:
    """What pydantic has no rule for, known by its methods so that no library is imported."""
    kind: Any = type(value)
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # Rows, mappings and data frames.
        return _as_dict(_pairs(value))
    if hasattr(kind, "_asdict"):
        return value._asdict()
    if hasattr(kind, "tolist"):  # Arrays and their scalars. Precise times would become integers.
        is_time = getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M")
        return (value.astype(str) if is_time else value).tolist()
    if isinstance(value, Sized) and isinstance(value, Iterable) and kind.__str__ is object.__str__:
        return list(value)
    return _without_addresses(str(value))


def _pairs(value: Any) -> Iterable[tuple[Any, Any]]:
    if hasattr(value, "items"):
        return value.items()  # type: ignore[no-any-return]
    keys = list(value.keys())
    if isinstance(value, Sequence):  # A row, in which a name may stand for two columns.
        return zip(keys, value, strict=True)
    return ((key, value[key]) for key in keys)


def _as_dict(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A join gives two columns one name. The second `id` becomes `id:2`."""
    result: dict[Any, Any] = {}
    counts: dict[Any, int] = {}
    for key, item in pairs:
        counts[key] = counts.get(key, 0) + 1
        result[key if counts[key] == 1 else f"{key}:{counts[key]}"] = item
    return result


def _without_addresses(text: str) -> str:
    """An object's attributes may be private, so the model is told only what is missing."""
    if found := _ADDRESS.search(text):
        _warn_of(text[: found.start()].rpartition("<")[2][:100])
    return _ADDRESS.sub(", which cannot be encoded as JSON", text)


@functools.lru_cache(maxsize=64)  # Once for each type, though a result may hold thousands.
def _warn_of(name: str) -> None:
    _log.warning("A tool returned a %s, which is not JSON. Return a dict or a dataclass.", name)
