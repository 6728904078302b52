"""Tells an IP address from a version, a section's number and a network, which look the same."""

from collections.abc import Iterator

from shirube._scanning import Kind, TextSpan, lazy
from shirube.guardrails.cues import REACH

IPV4 = r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
IP = Kind("ip", "an IP address")

_IPV6 = lazy(
    r"(?<![A-Za-z0-9_.])(?<![0-9A-Fa-f:]:)[0-9A-Fa-f]{1,4}(?:::?[0-9A-Fa-f]{1,4}){1,7}+"
    r"(?![A-Za-z0-9_]|[.:][0-9])"
)
_PREFIX_LENGTH = lazy(r"/(?:([12]?\d|30)(?!\.?\d)|255\.)")
_THOUSANDS = lazy(r"\d{1,3}(?:\.\d{3}){3}")
_REQUIREMENT = lazy(r"(?:[\w\]] ?\(?(?:[~<>]=|===?|!=)|§) ?\Z")
_OF_A_NETWORK = lazy(
    r"(?i)(?:\b|_)(?:ip|addr|host|client|remote|peer|src|dst|source|server|dns|ping|log ?in)"
    r"[^\n]{0,16}\Z"
)
# These are weaker signs, so they count only for a number whose parts are as small as a version's.
_SMALL_PART = 30
_BEFORE_A_VERSION = lazy(
    r"(?i:\b(?:(?:up|down)grad|updat|bump|install|releas|version|fixed|requir|actualiz|aktualis"
    r"|mise à jour)[^\n]{0,40}|\b(?:step|para|rule|table|figure|annex|see|per|since)\.? )\Z"
    r"|\b[a-z][\w-]* \(\Z|(?:\b[a-z]+-[a-z]+|[A-Z][a-z]+\d+) \Z"  # A package's name.
)
_LINE_START = lazy(r"(?:\A|\n)[ \t#*>-]{0,12}\[?\Z")
_TITLE = lazy(r"\.? [A-ZÀ-ÞА-Я][a-zß-ÿа-я]|\]")
_PRE_RELEASE = lazy(r"[-.+](?:rc|dev|post|alpha|beta)")


def is_address(text: str, start: int, end: int, cue: str | None) -> bool:
    """Whether the four dotted numbers at `text[start:end]` are some machine's address."""
    number = text[start:end]
    parts = [int(part) for part in number.split(".")]
    if parts[0] in (0, 127, 255) or (cue == "amount" and _THOUSANDS.fullmatch(number)):
        return False
    if prefix := _PREFIX_LENGTH.match(text, end):
        host_bits = 32 - int(prefix[1] or 24)
        if int.from_bytes(bytes(parts)) % (1 << host_bits) == 0 and host_bits < 32:
            return False  # A network, such as 10.0.0.0/16.
    before = text[max(0, start - REACH) : start]
    if cue == "ip" or _OF_A_NETWORK.search(before):
        return True
    is_small = max(parts[:3]) <= _SMALL_PART
    if requirement := _REQUIREMENT.search(before):
        # With spaces around it, `==` is more often a comparison than a pinned version.
        return "= " in requirement[0] and not is_small
    if not is_small or parts[0] == 10:
        return True
    is_heading = _LINE_START.search(before) and _TITLE.match(text, end)
    return not (is_heading or _BEFORE_A_VERSION.search(before) or _PRE_RELEASE.match(text, end))


def find_ipv6_addresses(text: str, start: int) -> Iterator[TextSpan]:
    """The IPv6 addresses in `text[start:]`."""
    for found in _IPV6.finditer(text, start):
        address, groups = found[0].lower(), found[0].replace("::", ":").split(":")
        if "::" not in address:
            is_one = len(groups) == 8 and max(map(len, groups)) > 2  # Not a fingerprint.
        else:  # It must be routable, and neither `a[2000::2]` nor `Feed::add`.
            is_slice = text[found.start() - 1 : found.start()] == "[" and len(groups) == 2
            routable = len(groups[0]) == 4 and address.startswith(("2", "fd", "fe8"))
            is_one = routable and not is_slice and address.count("::") == 1 and len(groups) < 8
        if is_one:
            yield TextSpan(*found.span(), IP)
