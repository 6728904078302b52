"""Gives arguments of the wrong type their evident meaning. Valid arguments never come here."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from pydantic_core import from_json

Path: TypeAlias = tuple[str | int, ...]

# Decoding a value can show another slip inside it, as in '["4"]' for a list of integers.
MOST_ROUNDS = 3


def coerce(arguments: dict[str, Any], mistyped: Iterable[Path]) -> bool:
    """Change the values at those paths in place, and say whether any changed.

    Models write `null` for an argument that they mean to leave out, and put JSON inside a string.
    """
    changed = False
    for path in dict.fromkeys(mistyped):
        owner, key, value = _find(arguments, path)
        if value is None and isinstance(owner, dict):
            del owner[key]
            changed = True
        elif isinstance(value, str):
            try:
                decoded = from_json(value)
            except ValueError:
                continue
            if not isinstance(decoded, str):
                owner[key], changed = decoded, True
    return changed


def _find(value: Any, path: Path) -> tuple[Any, Any, Any]:
    """The value at `path`, with its container and key. Pydantic's paths also name union members."""
    owner = key = None
    for step in path:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            owner, key, value = value, step, value[step]
    return owner, key, value
