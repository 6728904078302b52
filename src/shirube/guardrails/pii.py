"""Finds personal data by its shape, its checksum and the words around it."""

import re
from collections.abc import Iterable, Iterator, Mapping

from shirube._scanning import TextSpan, lazy, view_of
from shirube.guardrails.numbers import find_numbers

_LETTER = r"A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f\u1e00-\u1eff"
_MAILBOX_BACKWARDS = lazy(rf"(?:[{_LETTER}0-9_%+-]|['.](?=[{_LETTER}0-9_])){{1,64}}")
_DOMAIN = lazy(
    rf"@(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}(xn--[a-z0-9-]{{2,59}}|[{_LETTER}]{{2,24}})"
)
_FILE_TYPES = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"})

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

_IPV6 = lazy(
    r"(?<![A-Za-z0-9_.])(?<![0-9A-Fa-f:]:)[0-9A-Fa-f]{1,4}(?:::?[0-9A-Fa-f]{1,4}){1,7}+"
    r"(?![A-Za-z0-9_]|[.:][0-9])"
)

# A first test that costs far less than a pattern: every number has seven of these in a row.
NUMERIC = bytes(48 if chr(byte) in "0123456789 .-()+" else 120 for byte in range(256))


def find_pii(text: str) -> list[TextSpan]:
    """The emails, phones, cards, IBANs, SSNs and IP addresses in `text`, in order.

    Each span has `start`, `end` and `kind`: `email`, `phone`, `card`, `iban`, `ssn` or `ip`.
    """
    return merged(find_built_in(view_of(text), 0, True, {}))


def find_built_in(view: str, start: int, tables: bool, known: Mapping[str, str]) -> list[TextSpan]:
    """The built-in kinds in `view[start:]`. Spans may overlap, and are in no order."""
    spans: list[TextSpan] = []
    if "@" in view:
        spans += _emails(view, start)
    if "::" in view or view.count(":") >= 7:
        spans += _ipv6_addresses(view, start)
    if b"0000000" in view.encode("ascii", "replace").translate(NUMERIC):
        spans += _ibans(view, start)
        spans += find_numbers(view, start, tables, known)
    return spans


def merged(spans: Iterable[TextSpan]) -> list[TextSpan]:
    """The spans in order. Those that overlap become one, of the first's kind."""
    result: list[TextSpan] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not result or span.start >= result[-1].end:
            result.append(span)
        elif span.end > result[-1].end:
            result[-1] = result[-1]._replace(end=span.end)
    return result


def _emails(text: str, start: int) -> Iterator[TextSpan]:
    for domain in _DOMAIN.finditer(text, start):
        at = domain.start()
        backwards = _MAILBOX_BACKWARDS.match(text[max(start, at - 65) : at][::-1])
        if backwards and domain[1].lower() not in _FILE_TYPES and backwards[0] != "tig":  # git@
            yield TextSpan(at - backwards.end(), domain.end(), "email")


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
            yield TextSpan(head.start(), end, "iban")


def _ipv6_addresses(text: str, start: int) -> Iterator[TextSpan]:
    for found in _IPV6.finditer(text, start):
        address, groups = found[0].lower(), found[0].replace("::", ":").split(":")
        if "::" not in address:
            is_address = len(groups) == 8 and max(map(len, groups)) > 2  # Not a fingerprint.
        else:  # It must be routable, and neither `a[2000::2]` nor `Feed::add`.
            is_slice = text[found.start() - 1 : found.start()] == "[" and len(groups) == 2
            routable = len(groups[0]) == 4 and address.startswith(("2", "fd", "fe8"))
            is_address = routable and not is_slice and address.count("::") == 1 and len(groups) < 8
        if is_address:
            yield TextSpan(*found.span(), "ip")
