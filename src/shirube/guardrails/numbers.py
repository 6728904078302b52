"""Personal data that is written in digits: cards, phones, SSNs and IPv4 addresses."""

import re
from collections.abc import Iterator, Mapping

from shirube._scanning import TextSpan, lazy
from shirube.guardrails.cues import NOT_PERSONAL, Labels

_RUN = lazy(
    r"(?P<number>(?:\+?\d++|\(\+?\d{1,5}\)[ .-]?\d++)(?:[ .-]\d++|[ .-]?\(\d{1,5}\)[ .-]?\d++)*+)"
    r"(?:x\d{1,5}\b)?",
    re.ASCII,
)
_MAX_NUMBER = 28
_MAX_SEPARATORS = 5  # More, and it is a list of small numbers.

_IPV4 = r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_SSN = r"(?!000|666)\d{3}-(?!00)\d\d-(?!0000)\d{4}"
_CARD = r"\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{12,19}"
_NORTH_AMERICAN = (
    r"(?:(?:\+|00)?1[ .-]?)?"
    r"(?:\(\d{3}\)[ -]?\d{3}[ .-]?|\d{3}-\d{3}-|\d{3}\.\d{3}\.|[2-9]\d\d \d{3}[ -])\d{4}"
)
_IS_IPV4, _IS_SSN, _IS_NORTH_AMERICAN = lazy(_IPV4), lazy(_SSN), lazy(_NORTH_AMERICAN)
_IS_CARD = lazy(rf"{_CARD}|\d{{4}}(?:[ .-]\d{{4}}){{2,3}}(?:[ .-]\d{{1,4}})?")
_IS_NATIONAL = lazy(r"0\d{1,5}(?:[ .-]\d{2,8}){1,5}|\((?:0\d{1,4}|\d{2,3})\) ?\d{2,5}[\d .-]+")
# Shapes that are clear enough to be picked out of a longer run, such as a card and its expiry.
_CLEAR = lazy(
    rf"(?<![\d.-])(?:{_CARD}|{_SSN}|{_NORTH_AMERICAN}|\+\d{{8,15}})(?![\d-]|\.\d)"
    rf"|(?<![\d.]){_IPV4}(?!\.?\d)"
)
_ISSUED = lazy(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6\d)\d{14,17}"
)
_DATE_OR_AMOUNT = lazy(
    r"(?:(?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d|[0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d)(?: .*)?"
    r"|(?:19|20)\d\d-(?:19|20)\d\d|\+?[\d ]+\.\d{1,2}|\+?\d{1,3}\.\d+|[1-9]\d{0,2}(?:[ .]000)+"
)
_JOINED_BEFORE = lazy(r"(?<=[A-Za-z_$€£¥#])|(?<=[A-Za-z0-9][_-])|(?<=[A-Za-z]/)")
_JOINED_AFTER = lazy(r"[A-Za-z_%]|-[A-Za-z]{0,8}\d")
_NOT_DIGITS = str.maketrans("", "", " .-()+")


def find_numbers(
    text: str, start: int, tables: bool, known: Mapping[str, str]
) -> Iterator[TextSpan]:
    """The personal numbers in `text[start:]`. `known` gives the kinds of values met before."""
    labels = Labels(text, tables)
    for run in _RUN.finditer(text, start):
        first, last = run.span("number")
        if last - first < 7:
            continue
        # Digits that touch a word are part of an identifier, but those a space away are not.
        if text[first].isdigit() and _JOINED_BEFORE.match(text, first):
            first = text.find(" ", first, last) + 1 or last
        end = run.end()
        if _JOINED_AFTER.match(text, end):
            end = last = text.rfind(" ", first, last)
        if last - first < 7:
            continue
        cue = labels.of(first, end)
        if kind := known.get(text[first:end]) or _kind_of(text[first:last], cue):
            yield TextSpan(first, end, kind)
        else:
            yield from _find_within(text, first, last, cue)


def _find_within(text: str, first: int, last: int, cue: str | None) -> Iterator[TextSpan]:
    found = False
    for part in _CLEAR.finditer(text, first, last):
        kind = _kind_of(part[0], None if cue in NOT_PERSONAL and part.start() > first else cue)
        # One in ten stretches of a long grouped number passes the Luhn check.
        if kind and (kind != "card" or cue == "card" or part.start() == first or found):
            found = True
            yield TextSpan(*part.span(), kind)
    if not found and (text[first] == "+" or cue == "phone"):
        # A phone number with more digits after it. Masking too many is the safer mistake.
        end = text.rfind(" ", first, min(last, first + 19))
        if end > first and _kind_of(text[first:end], cue) == "phone":
            yield TextSpan(first, end, "phone")


def _kind_of(number: str, cue: str | None) -> str | None:
    if len(number) > _MAX_NUMBER or cue == "version":
        return None
    if _IS_IPV4.fullmatch(number) and not (cue == "phone" and len(number) == 11):
        return None if number.startswith(("0.", "127.", "255.")) else "ip"
    digits = number.translate(_NOT_DIGITS)
    dialled = number[0] in "+(" and len(digits) >= 10
    if (cue == "other" and not dialled) or (cue == "id" and digits == number):
        return None
    if _IS_CARD.fullmatch(number) and _is_card(digits, cue, grouped=digits != number):
        return "card"
    if _DATE_OR_AMOUNT.fullmatch(number):
        return None
    if _IS_SSN.fullmatch(number) or (cue == "ssn" and len(digits) == 9):
        return "ssn"
    return "phone" if _is_phone(number, len(digits), cue) else None


def _is_card(digits: str, cue: str | None, grouped: bool) -> bool:
    if cue == "card":  # A mistyped card still gives most of the real one away.
        return _passes_luhn(digits) or (len(digits) == 16 and grouped)
    return bool(_ISSUED.fullmatch(digits)) and _passes_luhn(digits)


def _passes_luhn(digits: str) -> bool:
    doubled = sum((0, 2, 4, 6, 8, 1, 3, 5, 7, 9)[int(digit)] for digit in digits[-2::-2])
    return (doubled + sum(map(int, digits[::-2]))) % 10 == 0


def _is_phone(number: str, digits: int, cue: str | None) -> bool:
    if not 7 <= digits <= 15:
        return False
    if cue == "phone" or (number.startswith(("+", "(+")) and digits >= 9):
        return True
    if cue == "call" and (0 < len(number) - digits <= _MAX_SEPARATORS or digits in (10, 11)):
        return True
    if _IS_NORTH_AMERICAN.fullmatch(number):
        return True
    enough = 8 if number[0] == "(" else 10
    return cue != "id" and enough <= digits <= 13 and bool(_IS_NATIONAL.fullmatch(number))
