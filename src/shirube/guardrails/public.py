"""Values that look personal but are an organisation's, by their form or the developer's list."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from shirube._scanning import lazy, view_of

# Mailboxes that name a function: those of RFC 2142, and their usual company.
_ROLES = """
    abuse accounting accounts admin billing bookings bugs care careers compliance contact
    customercare customerservice customersupport donotreply dpo enquiries feedback hello help
    helpdesk hostmaster hr info inquiries invoices jobs legal marketing media newsletter noc noreply
    notifications office opensource orders partners payments postmaster press privacy reception
    refunds reservations returns sales security service servicedesk shipping shop support team
    techsupport warranty webmaster
    bestellung buchhaltung datenschutz hilfe kontakt kundendienst kundenservice retoure vertrieb
    aide assistance sav serviceclient atencionalcliente ayuda contacto pedidos soporte ventas
    assistenza contatti ordini atendimento contato sac suporte vendas klantenservice toiawase
"""
_ROLE_MAILBOXES = frozenset(_ROLES.split())
# As one part of a mailbox, as in `eu-support`, only a word that is nobody's surname counts.
_ROLE_PART = lazy(
    r"(?:^|-)(?:announce|billing|bugs?|devel|discuss|noreply|returns|subscribe|support)(?:-|$)"
)

# With no calling code, only the grouping tells these from another country's mobile numbers.
_NORTH_AMERICAN = lazy(r"(?:1[ .-]?)?\(?(8\d\d)\)?[ .-](\d{3})[ .-](\d{4})")
_NATIONAL_TOLL_FREE = lazy(r"\(?[01]800\)?[ ./-][\d .-]{4,12}|0120-(?:\d{3}-\d{3}|\d\d-\d{4})")
_PHONE = lazy(r"\+?[\d ()./-]{7,}")
_LEAST_NATIONAL_DIGITS = 9


def is_shared_contact(kind: str, value: str) -> bool:
    """Whether `value` is a role mailbox or a toll-free number."""
    if kind == "email":
        mailbox = value.rpartition("@")[0].partition("+")[0].lower()
        return re.sub("[._-]", "", mailbox) in _ROLE_MAILBOXES or bool(_ROLE_PART.search(mailbox))
    return kind == "phone" and _is_toll_free(view_of(value))


def _is_toll_free(number: str) -> bool:
    if grouped := _NORTH_AMERICAN.fullmatch(number):
        digits = "1" + "".join(grouped.groups())
    elif number.startswith(("+", "(+")):
        digits = _digits(number)
    else:
        return bool(_NATIONAL_TOLL_FREE.fullmatch(number))
    plans = _toll_free_plans()
    code = next((digits[:size] for size in (1, 2, 3) if digits[:size] in plans), None)
    return code is not None and bool(re.fullmatch(plans[code], digits[len(code) :]))


@cache
def _toll_free_plans() -> dict[str, str]:
    lines = Path(__file__).with_name("toll_free.txt").read_text("utf-8").splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))


def _digits(number: str) -> str:
    return "".join(filter(str.isdigit, number.replace("(0)", "")))


class PublicValues:
    """The entries of `Pii(public=)`. An entry matches its value in any case or grouping."""

    def __init__(self, entries: Iterable[str]) -> None:
        plain = [view_of(entry).strip() for entry in entries]
        self._texts = {_spelling(entry) for entry in plain}
        self._phones = {_digits(entry).lstrip("0") for entry in plain if _PHONE.fullmatch(entry)}

    def holds(self, kind: str, value: str) -> bool:
        """Whether `value`, as a view has it, is listed, or is an address at a listed domain."""
        spelling = _spelling(value)
        if spelling in self._texts:
            return True
        if kind == "email":
            return "@" + spelling.rpartition("@")[2] in self._texts
        if kind != "phone":
            return False
        digits = _digits(value).lstrip("0")
        return any(_same_phone(digits, listed) for listed in self._phones)


def _spelling(value: str) -> str:
    return value.casefold() if "@" in value else re.sub(r"[\s-]", "", value.casefold())


def _same_phone(one: str, other: str) -> bool:
    """Whether they differ at most by a calling code."""
    short, long = sorted((one, other), key=len)
    has_area = len(short) >= _LEAST_NATIONAL_DIGITS
    return short == long or (has_area and long.endswith(short) and len(long) - len(short) <= 3)
