"""Rewrites what the scanner found: into placeholders for the inside, and for display."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from shirube._scanning import TextSpan, lazy, plain_json, view_of
from shirube._secrets import REDACTED
from shirube.guardrails.links import SIGNED_LINK, find_signed_links
from shirube.guardrails.placeholders import Placeholders, escaped, kind_of
from shirube.guardrails.public import is_shared_contact
from shirube.guardrails.scanner import Scanner

UNAVAILABLE = "[unavailable]"
# Routers' factory addresses and public resolvers: help with a network is useless without them.
_NOBODYS = frozenset(
    {"192.168.0.1", "192.168.1.1", "192.168.1.254", "8.8.8.8", "8.8.4.4", "1.1.1.1"}
)
_DOTS = "••••"
_BETWEEN_QUOTES = lazy(r"""[^"'\s\\](?:[^"]*[^"'\s\\])?""")
_STRUCTURE = lazy(r"(?:[][{},:\s\d.+-]|(?<=\d)[eE]|true|false|null)*+")
_DIGITS = lazy(r"\d+")
_NUMBER = frozenset("0123456789+-.eE")


class Masked(NamedTuple):
    """A text with placeholders, and the kinds that were taken out of it, `secret` among them."""

    text: str
    kinds: tuple[str, ...] = ()


def mask(
    text: str, scanner: Scanner, placeholders: Placeholders, own: bool, in_json: bool
) -> Masked | None:
    """`text` without personal data or secrets, or `None` if it has none, nor any placeholder."""
    plain = plain_json(text) if in_json else text
    view = view_of(plain, in_json)
    if not scanner.suspects(view) or not (spans := scanner.find(view, 0, placeholders.kinds)):
        return None
    rewritten, kinds = rewrite(plain, view, spans, placeholders, own, False if in_json else None)
    return Masked(rewritten if kinds else text, kinds)


def allow_public(text: str, scanner: Scanner, placeholders: Placeholders, in_json: bool) -> None:
    """Let the values in `text` pass from now on, except for the agent's own keys."""
    plain = plain_json(text) if in_json else text
    view = view_of(plain, in_json)
    if scanner.has_detectors:
        placeholders.public_texts.add(plain)
    for start, end, kind in scanner.find(view, 0, {}) if scanner.suspects(view) else ():
        if kind[0] != "[" and not scanner.holds_own_key(view[start:end]):
            placeholders.allow(kind, _decoded(plain[start:end]) if in_json else plain[start:end])


def mask_links(text: str, scanner: Scanner, placeholders: Placeholders, in_json: bool) -> Masked:
    """`text` with a placeholder for each signed link."""
    plain = plain_json(text) if in_json else text
    view = view_of(plain, in_json)
    links = [s for s in find_signed_links(view) if not scanner.holds_own_key(view[s.start : s.end])]
    if not links:
        return Masked(text)
    return rewrite(plain, view, links, placeholders, True, False if in_json else None)


def rewrite(
    text: str,
    view: str,
    spans: list[TextSpan],
    placeholders: Placeholders,
    own: bool,
    in_string: bool | None,
) -> Masked:
    """Replace `spans`. For JSON, `in_string` says whether `text` begins inside a string."""
    pieces: list[str] = []
    kinds: dict[str, None] = {}
    done = 0
    located = _as_they_are(spans) if in_string is None else _in_json(view, spans, in_string)
    for (start, end, kind), quote in located:
        if start < done:
            continue
        if kind[0] == "[":
            placeholders.want(new := kind)
        else:
            value = text[start:end] if in_string is None else _decoded(text[start:end])
            if placeholders.is_public(kind, value):
                continue
            # What users say of themselves is theirs, even if it is info@ their own firm.
            if not own and value not in placeholders.kinds and is_shared_contact(kind, value):
                continue
            kinds[kind] = None
            new = REDACTED if kind == "secret" else placeholders.make(kind, value, own)
        pieces += text[done:start], quote, new, quote
        done = end
    return Masked("".join(pieces) + text[done:], tuple(kinds))


def _as_they_are(spans: list[TextSpan]) -> Iterator[tuple[TextSpan, str]]:
    return ((span, "") for span in spans)


def _in_json(view: str, spans: list[TextSpan], in_string: bool) -> Iterator[tuple[TextSpan, str]]:
    """Spans that can be replaced without breaking the JSON, each with the quote that it needs."""
    counted = widened = 0
    for span in spans:
        if span.kind[0] == "[":
            yield span, ""
            continue
        for part in _BETWEEN_QUOTES.finditer(view, span.start, span.end):
            start, end = part.span()
            in_string ^= view.count('"', counted, start) % 2 == 1
            counted = start
            whole = part.span() == span[:2] and not _NUMBER.issuperset(part[0])
            if in_string or whole or not _STRUCTURE.fullmatch(part[0]):
                yield TextSpan(start, end, span.kind), ""  # Broken JSON is no reason to leak.
                continue
            for digits in _DIGITS.finditer(view, start, end):
                if digits.start() >= widened:
                    start, widened = _whole_number(view, *digits.span())
                    yield TextSpan(start, widened, span.kind), '"'


def _whole_number(view: str, start: int, end: int) -> tuple[int, int]:
    while start and view[start - 1] in _NUMBER:
        start -= 1
    while end < len(view) and view[end] in _NUMBER:
        end += 1
    return start, end


def _decoded(raw: str) -> str:
    try:
        return str(json.loads(f'"{raw}"')) if "\\" in raw else raw
    except ValueError:
        return raw


def display(placeholder: str, placeholders: Placeholders, show: str, in_json: bool) -> str:
    """What the user sees in place of `placeholder`."""
    entry = placeholders.entries.get(placeholder)
    if entry is None:
        return UNAVAILABLE
    kind, value = kind_of(placeholder), entry.value
    whole = show == "all" or kind == SIGNED_LINK
    if show == "own" and not whole:
        whole = entry.own or value in _NOBODYS or is_shared_contact(kind, value)
    shown = value if whole else _partly_hidden(kind, value)
    return escaped(shown) if in_json else shown


def undisplay(shown: str, placeholders: Placeholders, show: str, in_json: bool) -> str:
    """`shown` with a placeholder again for each value that it has in full."""
    whole = {}
    for placeholder, entry in placeholders.entries.items():
        value = escaped(entry.value) if in_json else entry.value
        if value in shown and display(placeholder, placeholders, show, in_json) == value:
            whole[value] = placeholder
    values = "|".join(map(re.escape, sorted(whole, key=len, reverse=True)))
    return re.sub(values, lambda value: whole[value[0]], shown) if whole else shown


def _partly_hidden(kind: str, value: str) -> str:
    if kind == "email":
        return f"{value[0]}{_DOTS}@{value.rpartition('@')[2]}"
    if kind in ("card", "iban", "phone", "ssn"):
        return f"{_DOTS} {''.join(filter(str.isalnum, value.removesuffix('.0')))[-4:]}"
    return _DOTS
