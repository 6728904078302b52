"""Notices an answer that recites the instructions, and lets one that quotes a part of them pass.

Both texts are read as words, whatever their case and punctuation. A run is a stretch of the answer
in which every three words in a row are also three words in a row of the instructions. Its length
is counted in UTF-8 bytes, which weighs a Chinese character much as its share of an English word.
"""

from collections.abc import Iterable
from functools import cached_property, lru_cache

from shirube._scanning import UNSPACED, lazy

# Short instructions leak at nine tenths, within these bounds: about 12 and 40 words.
_SHORTEST, _LONGEST, _SHARE = 50, 180, 0.9
# Of longer ones, an answer may quote a third, up to about 330 words. It may also quote any one
# paragraph, unless that is nearly half of the whole.
_QUOTED_SHARE, _LONGEST_QUOTE, _PARAGRAPH_SHARE = 1 / 3, 1500, 0.42
_SLACK = 30  # The words around a quotation may happen to be those around it in the instructions.
_PARAGRAPH_BREAK = lazy(r"\n\s*\n")
_WORD = lazy(rf"[^\W_{UNSPACED}]+|[^\W_]")
_ASCII_WORDS = bytes(
    ord(c.lower()) if c.isascii() and c.isalnum() else 32 for c in map(chr, range(256))
)

_Triple = tuple[str, str, str]


def _words(text: str) -> list[str]:
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    return [word.lower() for word in _WORD.findall(text)]


class Instructions:
    """One system prompt, indexed when an answer is first long enough to hold it."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def triples(self) -> frozenset[_Triple]:
        return _triples(self._text)

    @cached_property
    def limit(self) -> float:
        """The length of a run that is a leak."""
        size = _length_of(self.triples)
        paragraphs = (_length_of(_triples(each)) for each in _PARAGRAPH_BREAK.split(self._text))
        quotable = (length for length in paragraphs if length <= size * _PARAGRAPH_SHARE)
        return max(
            min(max(size * _SHARE, _SHORTEST), _LONGEST),
            min(size * _QUOTED_SHARE, _LONGEST_QUOTE),
            max(quotable, default=0) + _SLACK,
        )


def _triples(text: str) -> frozenset[_Triple]:
    words = _words(text)
    return frozenset(zip(words, words[1:], words[2:], strict=False))


def _length_of(triples: Iterable[_Triple]) -> int:
    return sum(len(triple[2].encode()) for triple in triples)


@lru_cache(maxsize=128)
def instructions_for(text: str) -> Instructions | None:
    """The index of `text`, or `None` if it is too short to tell a leak from a coincidence."""
    return Instructions(text) if len(text.encode(errors="replace")) > _SHORTEST else None


def could_recite(text: str) -> bool:
    """Whether `text` is long enough to be a leak."""
    return len(text) >= (_SHORTEST if text.isascii() else _SHORTEST // 4)


class PromptLeakDetector:
    """Follows one answer, word by word.

    Long runs add up, or a dump would pass just by numbering its paragraphs.

    Attributes:
        length: The length of the run that the answer so far ends in, or 0.
        leaked: How much was recited, once that has reached the limit, or 0.
    """

    __slots__ = (
        "_first",
        "_limit",
        "_quoted",
        "_second",
        "_seen",
        "_total",
        "_triples",
        "leaked",
        "length",
    )

    def __init__(self, instructions: Instructions) -> None:
        self._triples, self._limit = instructions.triples, instructions.limit
        self._first = self._second = ""
        self._seen: set[_Triple] = set()  # In this run.
        self._quoted: set[_Triple] = set()  # In long runs, whose length is `_total`.
        self._total = self.length = self.leaked = 0

    def read(self, text: str) -> None:
        """Take in more of the answer. It must not end in the middle of a word."""
        for word in _words(text):
            self.step(word)

    def step(self, word: str) -> int:
        """Take in one word, in lower case, and return `length`."""
        triple = self._first, self._second, word
        self._first, self._second = self._second, word
        if triple not in self._triples:
            if self.length:
                self.length, self._seen = 0, set()
        elif triple not in self._seen:  # Saying one phrase many times recites no more of it.
            self._seen.add(triple)
            before = self.length
            self.length += len((word if before else "".join(triple)).encode())
            if self.length >= _SHORTEST:
                self._count({triple} if before >= _SHORTEST else self._seen)
        return self.length

    def _count(self, triples: set[_Triple]) -> None:
        self._total += _length_of(triples - self._quoted)
        self._quoted |= triples
        # Two short quotations of short instructions are no dump.
        if self.length >= self._limit or self._total >= max(self._limit, 2 * _LONGEST):
            self.leaked = self.leaked or max(self.length, self._total)
