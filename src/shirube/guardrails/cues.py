"""What a text calls a number. A checksum cannot tell a card from an order id, but a label can."""

import csv
import re
from functools import cached_property

from shirube._scanning import lazy

REACH = 56  # How far back a label is looked for. The stream gate keeps more than this.
_MAX_WORDS = 6
_MAX_ROW = 1000

# `call` is a weak cue for a phone, and `id` a weak cue for `other`: something that is not personal.
_WORDS = {
    "phone": """phone phones telephone tel tele mobile cell cellphone fax whatsapp sms landline
        msisdn phonenumber hotline telefon telefonnummer handy handynummer rufnummer téléphone tél
        portable teléfono telefono telefone móvil celular cellulare telemóvel telefoon mobil mobiel
        телефон тел 電話 电话 携帯 手机 手機 전화""",
    "call": """call calls called calling dial ring text texts contact contacts reach reached
        reachable answering voicemail desk office home work messages anrufen appelez llámame""",
    "card": """card cards cc ccn pan visa mastercard amex maestro creditcard cardnumber debit
        karte kreditkarte kartennummer carte tarjeta carta cartão kaart карта карты カード 卡""",
    "ssn": "ssn ssns social itin tin taxpayer tax",
    "ip": "ip ips ipv host server address addr gateway dns",
    "id": "id ids uid uuid guid key code account no",
    "version": "version versions ver v build release firmware revision section chapter clause oid",
    "other": """order orders invoice ticket tracking shipment parcel reference ref serial
        sku isbn ean upc gtin imei barcode part model item product booking confirmation
        transaction txn case receipt commit timestamp ts time date created updated epoch
        amount total price cost costs balance sum count size bytes ms seq offset licence
        license policy patent doi zip postcode bestellung bestellnummer rechnung commande
        facture pedido factura ordine заказ 注文 订单""",
}
NOT_PERSONAL = ("id", "version", "other")
_CUES = {word: cue for cue, words in _WORDS.items() for word in words.split()}
_FILLER = frozenset({"is", "was", "are", "number", "numbers", "num", "nr", "no", "at", "of", "the"})

_WORD = lazy(
    "|".join(word for word in _CUES if word[0] >= "\u3000")
    + r"|[A-Z]?[a-zß-ÿā-ž]+|[A-Z]+(?![a-z])|[А-Яа-я]+"
)
_FIELD = lazy(r"""(?<![\w-])([\w-]++)(?:["'\\]{1,2}: ?|=)["'\\]{0,2}\Z""")
# Read backwards: another number, or the end of a clause, lies between the last word and here.
_DETACHED = lazy(r"[\W_]*?(?:[\d,;!?]|\s\.[^\W\d]{4})")
_AFTER = lazy(r"[ -]\(?(?:office|fax|mobile|cell|home|work|phone)\b(?![:=])", re.I)
_HEADER = lazy(r'\ufeff?"?[^\W\d][\w -]{0,40}"?(?:([,;\t|]) ?"?[^\W\d][\w -]{0,40}"?)*+\r?\n')


class Labels:
    """Reads the labels of one text. With `tables`, a CSV column's heading counts as one."""

    def __init__(self, text: str, tables: bool) -> None:
        self._text, self._tables = text, tables

    def of(self, start: int, end: int) -> str | None:
        """The cue for the number at `text[start:end]`, if it has one."""
        if self._tables and (heading := self._heading(start, end)):
            return _nearest(heading)
        before = self._text[max(0, start - REACH) : start]
        if field := _FIELD.search(before):
            return _nearest(field[1])
        cue = _nearest(before)
        if cue in NOT_PERSONAL and _DETACHED.match(before[::-1]):
            cue = None
        if cue in (None, "ip", "call") and _AFTER.match(self._text, end):
            return "phone"
        return cue

    @cached_property
    def _header(self) -> tuple[str, list[str]] | None:
        found = _HEADER.match(self._text, 0, _MAX_ROW)
        return (found[1] or ",", found[0].split(found[1] or ",")) if found else None

    def _heading(self, start: int, end: int) -> str | None:
        if not self._header:
            return None
        delimiter, headings = self._header
        row = self._text.rfind("\n", max(0, start - _MAX_ROW), start) + 1
        if not row:
            return None
        cells = next(csv.reader([self._text[row:end].replace("\r", " ")], delimiter=delimiter))
        fills_cell = cells[-1].strip(' "') == self._text[start:end]
        return headings[len(cells) - 1] if fills_cell and len(cells) <= len(headings) else None


def _nearest(before: str) -> str | None:
    """The last cue in `before`. One that says "not personal" counts only right by the number."""
    adjacent, weak = True, None
    for word in reversed(_WORD.findall(before)[-_MAX_WORDS:]):
        word = word.lower()
        if word in _FILLER:
            continue
        cue = _CUES.get(word)
        if weak:  # The word before "id" says whose: a tax id, an order id.
            return cue if cue in ("ssn", "other") else weak
        if cue == "id" and adjacent:
            weak = cue
        elif cue in NOT_PERSONAL:
            return cue if adjacent else None
        elif cue and (adjacent or word != "tax"):
            return cue
        adjacent = False
    return weak
