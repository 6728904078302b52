"""Whether a value is the one that a case expects.

A file cannot know a tool's types, so `9` matches "9", and `no` matches `False`. Two texts match
only if they are the same, or are the same time.
"""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Self

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from shirube.messages import Document, Image

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SCALARS = frozenset({str, int, bool, type(None)})
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")


class Spelled(float):
    """A number that remembers how it was typed, since `1.10` may be a version and not 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


def plain(value: Any) -> Any:
    """A copy of `value` made of JSON values."""
    if type(value) in _SCALARS or type(value) is Spelled:
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, BaseModel):
        return plain(value.model_dump(by_alias=True))
    if isinstance(value, Iterator | Image | Document):  # Reading would use it up, or be long.
        return repr(value)
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)


def matches(expected: Any, actual: Any) -> bool:
    """A dict may have more keys than are expected, at any depth. A list may not have more items."""
    if isinstance(expected, Mapping):
        return isinstance(actual, Mapping) and all(
            matches(each, actual[key]) if key in actual else each is None
            for key, each in expected.items()
        )
    if isinstance(expected, list):
        same_length = isinstance(actual, list) and len(actual) == len(expected)
        return same_length and all(map(matches, expected, actual))
    if isinstance(expected, str):
        return expected == actual or _spells(expected, actual)
    if isinstance(actual, str):
        if isinstance(expected, bool):
            return actual.lower() == str(expected).lower()
        return expected is not None and actual == getattr(expected, "text", str(expected))
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def _spells(text: str, actual: Any) -> bool:
    if isinstance(actual, bool):
        return BOOLEANS.get(text.lower()) is actual
    try:
        if isinstance(actual, int | float):
            return Decimal(text) == Decimal(str(actual))
        if isinstance(actual, str) and _TIME.match(text) and _TIME.match(actual):
            return datetime.fromisoformat(text) == datetime.fromisoformat(actual)
    except (ValueError, ArithmeticError):
        pass
    return False
