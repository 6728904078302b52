"""Finds personal data by its shape, its checksum and the words around it."""

import re
from collections.abc import Iterable, Iterator, Mapping

from shirube._scanning import Kind, TextSpan, lazy, view_of
from shirube.guardrails.emails import find_emails
from shirube.guardrails.ip_addresses import find_ipv6_addresses
from shirube.guardrails.numbers import find_numbers

_IBAN_KIND = Kind("iban", "an IBAN whose checksum is right")
_IBAN = lazy(
    r"(?<![A-Za-z0-9])[A-Za-z]{2}[0-9]{2}"
    r"(?=([A-Za-z0-9]{11,30}+|(?:[ -][A-Za-z0-9]{4}){2,7}(?:[ -][A-Za-z0-9]{1,3})?)(?![A-Za-z0-9]))"
)
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
IBAN_LENGTHS = {code: size for size, codes in _IBAN_COUNTRIES.items() for code in codes.split()}

# A first test that costs far less than a pattern: every number has seven of these in a row.
NUMERIC = bytes(48 if chr(byte) in "0123456789 .-()+/" else 120 for byte in range(256))


def find_pii(text: str) -> list[TextSpan]:
    """The emails, phones, cards, IBANs, SSNs and IP addresses in `text`, in order.

    Each span has `start`, `end` and `kind`: `email`, `phone`, `card`, `iban`, `ssn` or `ip`.
    """
    spans = merged(find_built_in(view_of(text), 0, True, {}))
    return [TextSpan(start, end, str(kind)) for start, end, kind in spans]


def find_built_in(view: str, start: int, whole: bool, known: Mapping[str, str]) -> list[TextSpan]:
    """The built-in kinds in `view[start:]`. Spans may overlap, and are in no order."""
    spans: list[TextSpan] = []
    if "@" in view:
        spans += find_emails(view, start)
    if "::" in view or view.count(":") >= 7:
        spans += find_ipv6_addresses(view, start)
    if has_long_number(view):
        spans += _ibans(view, start)
        spans += find_numbers(view, start, whole, known)
    return spans


def has_long_number(view: str) -> bool:
    """Whether `view` could hold a card, a phone or any other personal number."""
    return b"0000000" in view.encode("ascii", "replace").translate(NUMERIC)


def merged(spans: Iterable[TextSpan]) -> list[TextSpan]:
    """The spans in order. Those that overlap become one, of the first's kind."""
    result: list[TextSpan] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not result or span.start >= result[-1].end:
            result.append(span)
        elif span.end > result[-1].end:
            result[-1] = result[-1]._replace(end=span.end)
    return result


def _ibans(text: str, start: int) -> Iterator[TextSpan]:
    for head in _IBAN.finditer(text, start):
        length = IBAN_LENGTHS.get(head[0][:2].upper())
        if length is None:
            continue
        grouped = not head[1].isalnum()
        end = head.start() + length + ((length - 1) // 4 if grouped else 0)
        if end > head.end(1) or (end < head.end(1) and text[end].isalnum()):
            continue
        iban = re.sub("[ -]", "", text[head.start() : end])
        if int("".join(str(int(symbol, 36)) for symbol in iban[4:] + iban[:4])) % 97 == 1:
            yield TextSpan(head.start(), end, _IBAN_KIND)
