"""Finds an answer's markers, and checks each citing sentence against what it cites.

This catches a made-up number, link or quotation. It is no proof of truth: "is not refundable"
passes against a passage that says "is refundable".
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from shirube.citations import Citation, Passage
from shirube.knowledge.claims import QUOTATION, Evidence, unsupported

_NUMBERS = r"[1-9][0-9]{0,4}(?: ?[,;–-] ?[1-9][0-9]{0,4}){0,20}"
_MARKER = re.compile(rf"\\?[\[【]\^?({_NUMBERS})\\?[\]】]")
_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|``[^\n]{1,500}?``|`[^`\n]+`", re.S | re.M)
_MOST_IN_RANGE = 20

_ABBREVIATIONS = "Mr Mrs Ms Dr St No no vs approx Inc Ltd Jan Feb Aug Sep Sept Oct Nov Dec"
_NOT_ABBREVIATED = r"(?<!\b[A-Za-z])" + "".join(rf"(?<!\b{a})" for a in _ABBREVIATIONS.split())
# \0 stands for each character of a marker. Those after a full stop belong to the sentence before.
_SENTENCE_END = re.compile(
    rf"""(?:{_NOT_ABBREVIATED}\.|[!?]|\.(?=\ ?\0))["”')*_]{{0,3}}(?:[ ,]{{0,2}}\0){{0,500}}+
        (?=\s+[^\sa-z]|\s*\Z)
    | [。！？](?:\ ?\0)*+
    | \n""",
    re.VERBOSE,
)
_BEFORE_LINE_OF_MARKERS = re.compile(r"\n{1,2}(?=\0[\0 ,]*+$)", re.MULTILINE)
_LIST_NUMBER = re.compile(r"(?:^[\s>#*-]*(?:Step )?|(?<=: ))\(?\d{1,2}(?:[.)]|(?<=Step \d):)(?!\d)")


def check_citations(
    answer: str, passages: Mapping[str, Passage], conversation: Iterable[str] = ()
) -> list[Citation]:
    """A citation for each marker in an answer, in the order of first use.

    Args:
        answer: What the model wrote.
        passages: What it was given, by marker, such as `"[1]"`. With none, there are no citations.
        conversation: Other texts that the answer may repeat, such as the user's and tools'.
    """
    return cite(answer, passages, conversation) if passages else []


def cite(
    answer: str, passages: Mapping[str, Passage], conversation: Iterable[str]
) -> list[Citation]:
    """As `check_citations`, where some passages were given, though perhaps none of these."""
    found = [*_markers(answer)]
    said = Evidence("\n".join(conversation))
    evidence = {marker: Evidence(_all_of(passage)) for marker, passage in passages.items()}
    problems: dict[str, dict[str, None]] = {}
    for sentence, markers in _citing_sentences(answer, found):
        cited = [evidence[marker] for marker in markers if marker in evidence]
        lacking = dict.fromkeys(unsupported(sentence, [*cited, said]))
        for marker in markers:
            problems.setdefault(marker, {}).update(lacking)
    return [Citation(marker, passages.get(marker), [*it]) for marker, it in problems.items()]


def markers_in(text: str) -> list[str]:
    """The markers that a text uses. `[1, 2]` is two."""
    return [*dict.fromkeys(each for found in _markers(text) for each in _expanded(found[1]))]


def without_markers(text: str) -> str:
    """The text with its own footnotes as `(1)`, so that they cannot be taken for markers."""
    return _replaced(text, ((it, f"({it[1]})") for it in _markers(text)))


def _markers(text: str) -> Iterator[re.Match[str]]:
    return _MARKER.finditer(_CODE.sub(lambda code: " " * len(code[0]), text))


def _citing_sentences(answer: str, found: list[re.Match[str]]) -> Iterator[tuple[str, list[str]]]:
    """Each sentence that has markers, without them, and those markers."""
    text = _replaced(answer.replace("\0", " "), ((it, "\0" * len(it[0])) for it in found))
    # A quotation may hold several sentences. Its own last stop still counts.
    outline = QUOTATION.sub(lambda it: re.sub("[.!?。](?=..)", ",", it[0]), text)
    outline = _BEFORE_LINE_OF_MARKERS.sub(lambda it: " " * len(it[0]), outline)
    start, waiting = 0, found[::-1]
    for end in [*(it.end() for it in _SENTENCE_END.finditer(outline)), len(text)]:
        markers: list[str] = []
        while waiting and waiting[-1].start() < end:
            markers += _expanded(waiting.pop()[1])
        if markers:
            sentence = _LIST_NUMBER.sub(" ", re.sub("\0+", " ", text[start:end]))
            yield sentence, [*dict.fromkeys(markers)]
        start = end


def _expanded(numbers: str) -> Iterator[str]:
    for part in re.split("[,;]", numbers):
        ends = [*map(int, re.findall("[0-9]+", part))]
        is_range = 0 < ends[-1] - ends[0] < _MOST_IN_RANGE
        yield from (f"[{n}]" for n in (range(ends[0], ends[-1] + 1) if is_range else ends))


def _replaced(text: str, replacements: Iterable[tuple[re.Match[str], str]]) -> str:
    parts: list[str] = []
    start = 0
    for found, new in replacements:
        parts += text[start : found.start()], new
        start = found.end()
    return "".join(parts) + text[start:]


def _all_of(passage: Passage) -> str:
    page = f"page {passage.page}" if passage.page else None
    return "\n".join(
        filter(None, (passage.title, passage.heading, page, passage.url, passage.text))
    )
