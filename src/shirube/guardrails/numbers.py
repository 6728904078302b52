"""Personal data that is written in digits: cards, phones, SSNs and IPv4 addresses."""

import math
import re
from collections.abc import Iterator, Mapping

from shirube._scanning import Kind, TextSpan, lazy
from shirube.guardrails.cues import NOT_PERSONAL, Labels
from shirube.guardrails.ip_addresses import IP, IPV4, is_address

_LABELLED_CARD = Kind("card", "a number that is labelled as a card")
_ISSUED_CARD = Kind("card", "a number with a card's prefix and checksum")
_LABELLED_PHONE = Kind("phone", "a number that is labelled as a phone")
_SHAPED_PHONE = Kind("phone", "a number that is written like a phone's")
_SOCIAL_SECURITY = Kind("ssn", "a number that is written or labelled as an SSN")

# So much of nothing but small numbers is a list, which a stream may release as it comes.
LIST_CHARS = 40
SMALL_NUMBERS = lazy(r"\d{0,3} (?:\d{1,3} )*+")

# An area code that is set off by a slash or a spaced dash, as in 030/23125012.
_AREA = r"(?<![\d/])(?:0|\+\d{1,3} ?(?:\(0\) ?)?)[1-9]\d{1,4}(?: ?/ ?| - )(?=\d{3}|\d\d \d\d)"
_RUN = lazy(
    rf"(?=[\d+(])(?P<number>(?:{_AREA}\d++|\+?\d++|\(\+?\d{{1,5}}\)[ .-]?\d++)"
    r"(?:[ .-]\d++|[ .-]?\(\d{1,5}\)[ .-]?\d++)*+)"
    r"(?:x\d{1,5}\b)?",
    re.ASCII,
)
_MAX_NUMBER = 28
_MAX_SEPARATORS = 5  # More, and it is a list of small numbers.

_SSN = r"(?!000|666)\d{3}-(?!00)\d\d-(?!0000)\d{4}"
_CARD = r"\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{12,19}"
_NORTH_AMERICAN = (
    r"(?:(?:\+|00)?1[ .-]?)?"
    r"(?:\(\d{3}\)[ -]?\d{3}[ .-]?|\d{3}-\d{3}-|\d{3}\.\d{3}\.|[2-9]\d\d \d{3}[ -])\d{4}"
)
_IS_IPV4, _IS_SSN, _IS_NORTH_AMERICAN = lazy(IPV4), lazy(_SSN), lazy(_NORTH_AMERICAN)
_IS_CARD = lazy(rf"{_CARD}|\d{{4}}(?:[ .-]\d{{4}}){{2,3}}(?:[ .-]\d{{1,4}})?")
_IS_NATIONAL = lazy(
    r"0\d{1,5}(?:[ .-]| ?/ ?| - )\d{2,8}(?:[ .-]\d{2,8}){0,4}"
    r"|\((?:0\d{1,4}|\d{2,3})\) ?\d{2,5}[\d .-]+"
)
# Shapes that are clear enough to be picked out of a longer run, such as a card and its expiry.
_CLEAR = lazy(
    rf"(?<![\d.-])(?:{_CARD}|{_SSN}|{_NORTH_AMERICAN}|\+\d{{8,15}})(?![\d-]|\.\d)"
    rf"|(?<![\d.]){IPV4}(?!\.?\d)"
)
_ISSUED = lazy(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6\d)\d{14,17}"
)
_DATE_OR_AMOUNT = lazy(
    r"(?:(?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d|[0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d)(?: .*)?"
    r"|(?:19|20)\d\d-(?:19|20)\d\d|\+?[\d ]+\.\d{1,2}|\+?\d{1,3}\.\d+|[1-9]\d{0,2}(?:[ .]000)+"
    r"|\d{1,4}\.\d\d?(?:[ -]\d{1,4}\.\d\d?)+"  # A row of times or prices.
    r"|[01]\d/(?:19|20)\d\d(?:[ -].*)?"  # A month, which looks like an area code and its slash.
)
_SLASHED = lazy(
    r"(?<!\d/)[+(]{0,2}\d(?:\)?[ .-]?\(?\d){0,14}+\)?(?: ?/ ?\d(?:[ .-]?\d){1,15}+){1,5}+"
)
_SLASHED_DATE = lazy(r"(?:\d\d?/)?\d\d?/(?:19|20)\d\d(?!\d)|(?:19|20)\d\d/|\d\d?/\d\d?/\d\d(?: |$)")
_JOINED_BEFORE = lazy(r"(?<=[A-Za-z_$€£¥#])|(?<=[A-Za-z0-9][_-])|(?<=[A-Za-z]/)")
_JOINED_AFTER = lazy(r"[A-Za-z_%]|-[A-Za-z]{0,8}\d")
_NOT_DIGITS = str.maketrans("", "", " .-()+/")


def find_numbers(
    text: str, start: int, whole: bool, known: Mapping[str, str]
) -> Iterator[TextSpan]:
    """The personal numbers in `text[start:]`. `known` gives the kinds of values met before."""
    labels = Labels(text, whole)
    # A stream may have been cut within a list of numbers, whose rest is still part of that list.
    in_list = start >= LIST_CHARS and SMALL_NUMBERS.fullmatch(text, start - LIST_CHARS, start)
    for run in _RUN.finditer(text, start - LIST_CHARS if in_list else start):
        first, last = run.span("number")
        if text.startswith(("/", " /"), last) and (slashed := _with_slashes(text, first, labels)):
            yield slashed
        if last - first < 7:
            continue
        # Digits that touch a word are part of an identifier, but those a space away are not.
        if text[first].isdigit() and _JOINED_BEFORE.match(text, first):
            first = text.find(" ", first, last) + 1 or last
            first += 2 * text.startswith(("/ ", "- "), first, last)
        end = run.end()
        if _JOINED_AFTER.match(text, end):
            end = last = text.rfind(" ", first, last)
        if last - first < 7:
            continue
        cue = labels.of(first, min(end, first + LIST_CHARS))  # A list's end may be yet to come.
        if kind := known.get(text[first:end]) or _kind_of(text, first, last, cue):
            yield TextSpan(first, end, kind)
        else:
            yield from (s for s in _find_within(text, first, last, cue) if s.start >= start)


def _with_slashes(text: str, first: int, labels: Labels) -> TextSpan | None:
    """A phone in which slashes part any groups. Only a label tells it from a date or a path."""
    found = _SLASHED.match(text, first)
    if not found or _SLASHED_DATE.match(found[0]) or _JOINED_BEFORE.match(text, first):
        return None
    fits = 7 <= len(found[0].translate(_NOT_DIGITS)) <= 15 and len(found[0]) <= _MAX_NUMBER
    is_phone = fits and labels.of(*found.span()) == "phone"
    return TextSpan(*found.span(), _LABELLED_PHONE) if is_phone else None


def _find_within(text: str, first: int, last: int, cue: str | None) -> Iterator[TextSpan]:
    found, reach = False, first + LIST_CHARS
    in_head = False
    for part in _CLEAR.finditer(text, first, last):
        start, end = part.span()
        if start >= reach:  # Neither the label nor an earlier find speaks for a part this far on.
            found, own_cue = False, None
        else:
            own_cue = None if cue in NOT_PERSONAL and start > first else cue
        kind = _kind_of(text, start, end, own_cue)
        # One in ten stretches of a long grouped number passes the Luhn check.
        if kind and (
            kind != "card" or own_cue == "card" or start == first or found or part[0].isdigit()
        ):
            found, reach = True, end + LIST_CHARS
            in_head |= start < first + LIST_CHARS
            yield TextSpan(start, end, kind)
    if not in_head and (text[first] == "+" or cue == "phone"):
        # A phone number with more digits after it. Masking too many is the safer mistake.
        end = text.rfind(" ", first, min(last, first + 19))
        if end > first and (kind := _kind_of(text, first, end, cue)) == "phone":
            yield TextSpan(first, end, kind)


def _kind_of(text: str, start: int, end: int, cue: str | None) -> str | None:
    if end - start > _MAX_NUMBER or cue == "version":
        return None
    number = text[start:end]
    if cue in ("phone", "card", "ssn") and number.removesuffix(".0").isdigit():
        number = number.removesuffix(".0")  # A data frame's column with a gap holds floats.
    if _IS_IPV4.fullmatch(number) and not (cue == "phone" and len(number) == 11):
        return IP if is_address(text, start, end, cue) else None
    digits = number.translate(_NOT_DIGITS)
    dialled = number[0] in "+(" and len(digits) >= 10
    if (cue in ("other", "amount") and not dialled) or (cue == "id" and digits == number):
        return None
    if _IS_CARD.fullmatch(number) and _is_card(digits, cue, grouped=digits != number):
        return _LABELLED_CARD if cue == "card" else _ISSUED_CARD
    if _DATE_OR_AMOUNT.fullmatch(number):
        return None
    if _IS_SSN.fullmatch(number) or (cue == "ssn" and len(digits) == 9):
        return _SOCIAL_SECURITY
    if not _is_phone(number, len(digits), cue):
        return None
    return _LABELLED_PHONE if cue in ("phone", "call") else _SHAPED_PHONE


def _is_round_series(number: str) -> bool:
    """Whether spaced figures rise in round steps, as sizes do: 600 800 1200, or 256 512 1024."""
    if not number.replace(" ", "").isdigit():
        return False
    figures = [int(figure) for figure in number.split()]
    step = math.gcd(*figures)
    return figures == sorted(figures) and (step % 10 == 0 or step >= 25)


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
        return not _is_round_series(number)
    enough = 8 if number[0] == "(" else 10
    return cue != "id" and enough <= digits <= 13 and bool(_IS_NATIONAL.fullmatch(number))
