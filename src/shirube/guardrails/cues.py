"""What a text calls a number. A checksum cannot tell a card from an order id, but a label can."""

import csv
import re
from functools import cached_property

from shirube._scanning import lazy

REACH = 56  # How far back a label is looked for. The output filter keeps more than this.
_MAX_WORDS = 6
_MAX_ROW = 1000

# `call` is a weak cue for a phone, and `id` a weak cue for `other`: something that is not personal.
# `mobile` names a phone, unless it is set against a `device`. `amount` is money or a measure.
_WORDS = {
    "phone": """phone phones telephone tel tele cellphone fax whatsapp viber sms landline
        msisdn phonenumber hotline numaram telefon handy ruf festnetz téléphone tél tlf tfno
        teléfono telefono telefone telemóvel telefoon telefonu telefonum telepon puhelin thoại
        телефон телефона телефону тел τηλέφωνο τηλ هاتف هاتفي الهاتف جوال جوالي الجوال رقمي واتساب
        تلفن موبایل טלפון फोन फ़ोन मोबाइल ফোন মোবাইল
        โทร เบอร์ 電話 电话 携帯 手机 手機 連絡先 전화 휴대폰 핸드폰 연락처""",
    "mobile": "mobile cell portable móvil celular cellulare mobil mobiel",
    "call": """call calls called calling dial ring text texts contact contacts reach reached
        reachable answering voicemail desk office home work messages signal telegram wechat
        anrufen erreichbar kontakt appelez llámame llame chiamami ligue звоните позвоните""",
    "card": """card cards cc ccn pan visa mastercard amex maestro creditcard cardnumber debit
        karte kreditkarte carte tarjeta carta cartão kaart карта карты カード 卡""",
    "ssn": "ssn ssns social itin tin taxpayer tax",
    "ip": "ip ips ipv host server address addr gateway dns",
    "id": "id ids uid uuid guid key code account no",
    "version": "version versions ver v build release firmware revision section chapter clause oid",
    "amount": """amount total price cost costs balance sum revenue size sizes dimensions
        rp idr vnd eur usd gbp chf brl cop clp ars huf harga preis betrag precio importe prix""",
    "other": """order orders invoice ticket tracking shipment parcel reference ref serial
        sku isbn ean upc gtin imei barcode part model item product booking confirmation
        transaction txn case receipt commit timestamp ts time date created updated epoch
        count bytes ms seq offset licence
        license policy patent doi zip postcode bestellung bestell rechnung auftrag artikel sendung
        serien vertrag commande facture pedido factura ordine заказ заказа 注文 订单 주문""",
    # A customer has a phone, but a customer number is not one.
    "holder": """customer client member membership kunde kunden kund klant mitglied cliente
        会員 顧客 客户""",
}
NOT_PERSONAL = ("id", "version", "amount", "other")
_CUES = {word: cue for cue, words in _WORDS.items() for word in words.split()}

_NUMBER_WORDS = """number numbers num nr nummer numéro número numero numer nomor số номер номеру
    αριθμός رقم شماره מספר नंबर नम्बर নম্বর 番号 号码 號碼 번호"""
_OWNER_WORDS = """my his her our their s mein meine seine ihre unsere mon son notre mi su mio
    suo meu seu mijn tôi mitt mój saya мой мій его её наш μου من שלי मेरा আমার 私 僕 我 내 제"""
_FILLER_WORDS = (
    "is was are no at of the new ist lautet neue est le es és el to là của è é de di do nuevo है هو"
)
_NUMBER, _OWNER = frozenset(_NUMBER_WORDS.split()), frozenset(_OWNER_WORDS.split())
_FILLER = frozenset(_FILLER_WORDS.split()) | _NUMBER
_PLURAL_PHONES = ("phones", "telephones", "sms", "digits", "details", "contacts")
_COMPOUND = lazy(r"(\w{3,}?)(?:nummer|nr)")

_UNSPACED_WORDS = [word for word in (*_CUES, *_NUMBER, *_OWNER) if "\u0e00" <= word[0] <= "\u9fff"]
_KOREAN_WORDS = [word for word in (*_CUES, *_NUMBER, *_OWNER) if word[0] >= "\uac00"]
_WORD = lazy(
    r"WhatsApp|[A-Z]?[a-zß-ÿā-žạ-ỹ]+|[A-Z]+(?![a-z])|[\u0370-\u060b\u0620-\u0963\u0980-\u09e3]+|"
    + "|".join(sorted(_UNSPACED_WORDS + _KOREAN_WORDS, key=lambda word: (-len(word), word)))
)
_FIELD = lazy(r"""(?<![\w-])([\w-]++)(?:["'\\]{1,2}: ?|=)["'\\]{0,2}\Z""")
_FIELD_OF_NUMBERS = lazy(r"""(?<![\w-])([\w-]++)["'\\]{1,2}: ?\[[\d\s.,]*+\Z""")
# Read backwards: another number, or the end of a clause, lies between the last word and here.
_DETACHED = lazy(r"[\W_]*?(?:[\d,;!?]|\s\.(?!rn)[^\W\d]{4})")
_AFTER = lazy(r"[ -]\(?(?:office|fax|mobile|cell|home|work|phone)\b(?![:=])", re.I)
_UNIT = lazy(r" (?:[mck]m|[mk]g|ml|px|dpi|rpm|[kMG]?Hz|kW|[kKMGT]B|EUR|USD|IDR|VND|[€₫])(?![\w:])")
_CURRENCY = ("$ ", "€ ", "£ ", "¥ ", "₫ ", "₹ ")
_DEVICE = lazy(r"(?i)desktop|tablet")
_HEADER = lazy(r'\ufeff?"?[^\W\d][\w -]{0,40}"?(?:([,;\t|]) ?"?[^\W\d][\w -]{0,40}"?)*+\r?\n')


class Labels:
    """Reads the labels of one text.

    With `whole`, the text is all there, so a CSV column's heading and later fields count too.
    """

    def __init__(self, text: str, whole: bool) -> None:
        self._text, self._whole = text, whole

    def of(self, start: int, end: int) -> str | None:
        """The cue for the number at `text[start:end]`, if it has one."""
        cue = self._cue(start, end)
        if cue == "mobile":
            return "amount" if self._counts_devices(start, end) else "phone"
        return cue

    def _cue(self, start: int, end: int) -> str | None:
        if self._whole and (heading := self._heading(start, end)):
            return _of_field(heading, self._text[start:end], digits=9)
        before = self._text[max(0, start - REACH) : start]
        if field := _FIELD.search(before):
            is_json_number = before.endswith((":", ": "))
            return _of_field(field[1], self._text[start:end], digits=15 if is_json_number else 9)
        cue = _nearest(before)
        if cue == "mobile" and (field := _FIELD_OF_NUMBERS.search(before)):
            return _of_field(field[1], self._text[start:end], digits=9) or cue
        if cue in NOT_PERSONAL and _DETACHED.match(before[::-1]):
            cue = None
        if cue in (None, "ip", "call") and _AFTER.match(self._text, end):
            return "phone"
        if cue in (None, "call") and (before.endswith(_CURRENCY) or _UNIT.match(self._text, end)):
            return "amount"
        return cue

    def _counts_devices(self, start: int, end: int) -> bool:
        """Whether a number that is labelled "mobile" is a figure, such as a count of visits."""
        text = self._text
        if not _could_be_a_count(text[start:end], digits=9):
            return False
        if self._whole:
            near = text[max(0, start - REACH) : end + REACH]
            return bool(_DEVICE.search(near + "".join(self._header[1] if self._header else ())))
        # A stream cannot wait for the next field, so there a JSON number is enough.
        before = text[max(0, start - REACH) : start]
        return before.endswith(('":', '": ')) or bool(_DEVICE.search(before))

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


def _could_be_a_count(number: str, digits: int) -> bool:
    number = number.removesuffix(".0")
    return number.isdigit() and number[0] != "0" and len(number) <= digits


def _of_field(name: str, number: str, digits: int) -> str | None:
    """A field is named for its last word, so `mobile_views` counts views."""
    cue = _nearest(name)
    if cue in ("phone", "mobile", "call") and _could_be_a_count(number, digits):
        last = _WORD.findall(name)[-1].lower()
        is_plural = last.endswith("s") and not last.endswith(("ss", "us"))
        if is_plural and last not in _FILLER and last not in _PLURAL_PHONES:
            return "amount"
    return cue


def _nearest(before: str) -> str | None:
    """The last cue in `before`. One that says "not personal" counts only right by the number."""
    adjacent, numbered, owned, weak = True, False, False, None
    for word in reversed(_WORD.findall(before)[-_MAX_WORDS:]):
        word = word.lower()
        if word in _FILLER:
            if word in _NUMBER and adjacent:
                numbered = True
                if owned:  # As in "nomor saya", where the owner comes second.
                    return "phone"
            continue
        if word in _OWNER and adjacent and not weak:
            if numbered:
                return "phone"  # "My number", with nothing to say of what.
            owned = True
            continue
        cue = _CUES.get(word)
        if cue is None and (compound := _COMPOUND.fullmatch(word)):
            cue, numbered = _of_stem(compound[1]), True
        if cue == "holder":
            is_named = numbered or _number_comes_first(before, word)
            cue = "other" if adjacent and is_named and not owned else None
        if weak:  # The word before "id" says whose: a tax id, an order id.
            return cue if cue in ("ssn", "other", "amount") else weak
        if cue == "id" and adjacent and not owned:
            weak = cue
        elif cue in NOT_PERSONAL:
            return cue if adjacent and not owned else None
        elif cue and (adjacent or word != "tax"):
            return cue
        adjacent = False
    return weak


def _of_stem(stem: str) -> str | None:
    """The cue of a compound's first part, which may end in a linking letter."""
    return _CUES.get(stem) or _CUES.get(stem.removesuffix("s")) or _CUES.get(stem.removesuffix("n"))


def _number_comes_first(before: str, holder: str) -> bool:
    """As in "número de cliente". "The number of the customer" is a phone."""
    return bool(re.search(rf"\bn[uú]m[eé]ro (?:d[ei] )?{holder}\b", before, re.IGNORECASE))
