"""What can be checked with no model: numbers, links and quotations, however they are written."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property

from shirube.guardrails.placeholders import PLACEHOLDER

QUOTATION = re.compile(
    r'(?<![\w"])"([^"\n]{2,500})"|“([^“”\n]{2,500})”|[«「]([^«»「」\n]{2,500})[»」]'
)

_LINK = re.compile(
    r"""(?:https?://|\bwww\.)[^\s<>"`\[\]|]+
    | (?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+
    | (?<![\w@./-])(?:[a-z0-9-]{1,63}\.){1,5}(?:com|org|net|gov|edu|io|co|uk|example)\b
        (?:\.[a-z]{2}\b)?(?:/[^\s<>"`\[\]|]*)?
    | (?<=\]\()/[^\s)]+""",
    re.VERBOSE,
)
# Where an address ends with no space: at a dash, or within Chinese, Japanese or Korean. A path may
# be in those scripts, but hiragana after a slash is a particle.
_CJK = "\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LINK_EDGE = re.compile(
    rf"""(?<=[A-Za-z0-9])(?=[{_CJK}]) | (?<=[{_CJK}])(?=[A-Za-z0-9]) | (?<=/)(?=[\u3041-\u309f])
    | (?=[—、。，；！？（）「」『』【】])""",
    re.VERBOSE,
)
_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?"
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_NUMBER = re.compile(rf"({_DIGITS})(?:(k|m|bn?)\b|[ -](thousand|million|billion)\b)?", re.I)
# A phone number, a time, or an amount as other countries group it.
_GROUPS = re.compile(r"\d+(?:[ .,:()-]{1,2}\d+)*")
_CLOCK = re.compile(r"\b(\d\d?)(?:[:.]\d\d)? ?p\.?m\b|\b(1[3-9]|2[0-3])[:.h]\d\d", re.I)

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_VALUES = {
    **{word: at for at, word in enumerate(_SMALL.split())},
    **{word: 10 * at for at, word in enumerate(_TENS.split(), 2)},
    **{word: at for at, word in enumerate(_ORDINALS.split(), 1)},
    "once": 1,
    "twice": 2,
    "dozen": 12,
    "hundred": 100,
    "thousand": 1000,
}
_IN_WORDS = rf"\b({'|'.join(_VALUES)})(?:[ -]({'|'.join(_SMALL.split()[1:10])}))?\b"
_WORDS = re.compile(_IN_WORDS, re.I)
# "Two options" counts what the answer lists. "Two weeks" is a claim.
_UNIT = r"(?:(?:business|working|calendar) )?(?:minute|hour|day|week|month|year)s|percent|dollars"
_MEASURE = re.compile(rf"{_IN_WORDS}(?= (?:{_UNIT})\b)", re.I)


class Evidence:
    """What a text holds. Each kind of claim is read from it on first need."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def numbers(self) -> set[Decimal]:
        """Every way to read each of its numbers."""
        text = unicodedata.normalize("NFKC", PLACEHOLDER.sub(" ", self._text))
        found = {value for number in _NUMBER.finditer(text) for value in _readings(number)}
        found |= {_spelt(words) for words in _WORDS.finditer(text)}
        for groups in _GROUPS.findall(text):
            found |= _grouped_readings(groups)
            if _is_phone(groups):
                found.update(map(Decimal, re.findall(r"\d+", groups)))
        for afternoon, hour in _CLOCK.findall(text):
            found.add(Decimal(int(afternoon) + 12 if afternoon else int(hour) - 12))
        return found

    @cached_property
    def links(self) -> set[str]:
        """Its addresses, with the site of each and without any fragment or query."""
        whole = {_address(link) for link in _LINK.findall(_LINK_EDGE.sub(" ", self._text))}
        return whole | {re.split(cut, link)[0] for link in whole for cut in ("#", r"\?", "/")}

    @cached_property
    def placeholders(self) -> set[str]:
        """Its masked values."""
        return set(PLACEHOLDER.findall(self._text))

    @cached_property
    def words(self) -> str:
        """Its words, with no case or punctuation."""
        return _words(self._text)


def unsupported(sentence: str, evidence: Iterable[Evidence]) -> Iterator[str]:
    """The sentence's quotations, links and numbers that none of the evidence holds, as written."""
    evidence = [*evidence]
    for quoted in QUOTATION.finditer(sentence):
        text = quoted[1] or quoted[2] or quoted[3]
        parts = [part for part in map(_words, re.split(r"…|\.\.\.", text)) if part.strip()]
        if not all(any(part in each.words for each in evidence) for part in parts):
            yield text.strip(" ,.")
    sentence = _LINK_EDGE.sub(" ", sentence)
    for link in _LINK.findall(sentence):
        if not any(_address(link) in each.links for each in evidence):
            yield _trimmed(link)
    # An answer is masked before it is checked, so a made-up phone number or email is one of these.
    for placeholder in PLACEHOLDER.findall(sentence):
        if not any(placeholder in each.placeholders for each in evidence):
            yield placeholder

    def held(readings: set[Decimal]) -> bool:
        return any(not readings.isdisjoint(each.numbers) for each in evidence)

    rest = _LINK.sub(" ", PLACEHOLDER.sub(" ", sentence))
    rest = re.sub(r"(?<=\d):00\b", "", unicodedata.normalize("NFKC", rest))
    rest = _GROUPS.sub(lambda it: " " if held(_grouped_readings(it[0])) else it[0], rest)
    yield from (number[0] for number in _NUMBER.finditer(rest) if not held(_readings(number)))
    yield from (words[0] for words in _MEASURE.finditer(rest) if not held({_spelt(words)}))


def _readings(number: re.Match[str]) -> set[Decimal]:
    value = Decimal(number[1].replace(",", ""))
    return {value, value.scaleb(_SCALES.get((number[2] or number[3] or "").lower(), 0))}


def _grouped_readings(groups: str) -> set[Decimal]:
    """Digits in groups, as one phone number or as an amount such as "1.299,50" or "1 000"."""
    if _is_phone(groups):
        return {Decimal(re.sub(r"\D", "", groups))}
    if re.fullmatch(r"\d{1,3}(?: \d{3})+|(?:\d{1,3}(?:[ .]\d{3})+|\d+),\d\d?", groups):
        return {Decimal(re.sub("[ .]", "", groups).replace(",", "."))}
    return set()


def _is_phone(groups: str) -> bool:
    is_amount = "," in groups or re.fullmatch(r"\d+\.\d+", groups)
    return not is_amount and sum(map(str.isdigit, groups)) >= 7


def _spelt(words: re.Match[str]) -> Decimal:
    return Decimal(sum(_VALUES.get((word or "").lower(), 0) for word in words.groups()))


def _trimmed(link: str) -> str:
    link = link.rstrip(".,;:!?*_'”’。")
    while link.endswith(")") and link.count(")") > link.count("("):
        link = link[:-1].rstrip(".,;:!?")
    return link


def _address(link: str) -> str:
    return re.sub(r"^(?:https?://)?(?:www\.)?", "", _trimmed(link).lower()).rstrip("/")


def _words(text: str) -> str:
    return "".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))
