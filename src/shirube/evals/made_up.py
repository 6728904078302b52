"""Made-up personal data. Each value passes its kind's checks, and belongs to nobody."""

from collections import Counter
from collections.abc import Callable

_AREA_CODES = (202, 212, 213, 303, 305, 312, 404, 415, 503, 512, 602, 617, 702, 713, 808, 919)


class MadeUp:
    """Gives each real value, or placeholder, the same stand-in every time.

    Attributes:
        unknown_kinds: The kinds, added by the user, whose stand-ins are only labels.
    """

    def __init__(self, is_taken: Callable[[str], bool]) -> None:
        self._is_taken = is_taken
        self._counts: Counter[str] = Counter()
        self.values: dict[str, str] = {}
        self.unknown_kinds: set[str] = set()

    def value_for(self, kind: str, original: str) -> str:
        while original not in self.values:
            self._counts[kind] += 1
            if not self._is_taken(value := self._make(kind, self._counts[kind])):
                self.values[original] = value
        return self.values[original]

    def _make(self, kind: str, number: int) -> str:
        if kind in _MAKERS:
            return _MAKERS[kind](number)
        self.unknown_kinds.add(kind)
        return f"{kind.replace('_', ' ').title()} {number}"


def _phone(number: int) -> str:
    """North America keeps 555-0100 to 555-0199 for fiction."""
    block, line = divmod(number, 100)
    area = _AREA_CODES[block] if block < len(_AREA_CODES) else 200 + block
    return f"+1{area}55501{line:02}"


def _card(number: int) -> str:
    digits = f"400000{number:09}"
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[::-2])
    return f"{digits}{-(doubled + sum(map(int, digits[-2::-2]))) % 10}"


def _iban(number: int) -> str:
    account = f"TEST{number:014}"
    remainder = int("".join(str(int(symbol, 36)) for symbol in f"{account}GB00")) % 97
    return f"GB{98 - remainder:02}{account}"


def _ip(number: int) -> str:
    """RFC 5737 and RFC 3849 keep these for documentation."""
    return f"203.0.113.{number}" if number < 255 else f"2001:db8:1::{number:x}"


_MAKERS: dict[str, Callable[[int], str]] = {
    "email": lambda number: f"person{number}@example.com",
    "phone": _phone,
    "card": _card,
    "iban": _iban,
    "ssn": lambda number: f"987-65-{4319 + number:04}",  # No number that begins with 9 is issued.
    "ip": _ip,
    "signed_link": lambda number: f"https://example.com/link/{number}",
}
