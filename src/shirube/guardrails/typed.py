"""Keeps a typed answer's numbers numbers.

A placeholder is a string, so in a field such as `phone: int` it must give way to a number, both in
what is parsed and in what is shown.
"""

from collections.abc import Callable, Collection

from shirube._scanning import lazy, view_of
from shirube.guardrails.masking import display
from shirube.guardrails.placeholders import Placeholders, find_placeholders

# Given an answer, the strings in it that stand where its type takes only a number.
Misplaced = Callable[[str], Collection[str]]

_JSON_NUMBER = lazy(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


def number_fields(masked: str, placeholders: Placeholders, misplaced: Misplaced) -> list[range]:
    """Where `masked` has a quoted placeholder for a number, and its type wants that number."""
    if not placeholders.entries:
        return []
    fields = [
        range(start - 1, end + 1)
        for start, end, name in find_placeholders(view_of(masked, in_json=True))
        if masked[max(0, start - 1) : end + 1] == f'"{name}"'
        and name in placeholders.entries
        and _JSON_NUMBER.fullmatch(placeholders.entries[name].value)
    ]
    if not fields:
        return []
    # One value may be in two fields of different types, so each place gets a name of its own.
    wanted = misplaced(_replaced(masked, {field: f'"field {field.start}"' for field in fields}))
    return [field for field in fields if f"field {field.start}" in wanted]


def with_numbers(masked: str, fields: list[range], placeholders: Placeholders, show: str) -> str:
    """`masked` with numbers in `fields`. Of one that is partly hidden, the last digits are left."""
    numbers = {}
    for field in fields:
        shown = display(masked[field.start + 1 : field.stop - 1], placeholders, show, True)
        digits = "".join(filter(str.isdigit, shown)).lstrip("0") or "0"
        numbers[field] = shown if _JSON_NUMBER.fullmatch(shown) else digits
    return _replaced(masked, numbers)


def restored(masked: str, fields: list[range], placeholders: Placeholders) -> str:
    """`masked` with every real value. Raises `UnknownPlaceholder` if one cannot be resolved."""
    return placeholders.restore(with_numbers(masked, fields, placeholders, "all"), in_json=True)


def _replaced(text: str, changes: dict[range, str]) -> str:
    pieces: list[str] = []
    done = 0
    for place, new in changes.items():
        pieces += text[done : place.start], new
        done = place.stop
    return "".join(pieces) + text[done:]
