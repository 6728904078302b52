"""Notices an answer that recites the instructions.

Both texts are read as words, whatever their case and punctuation. A run is a stretch of the answer
in which every three words in a row are also three words in a row of the instructions. Its length
is counted in UTF-8 bytes, which weighs a Chinese character much as its share of an English word.
"""

from functools import cached_property, lru_cache

from shirube._scanning import UNSPACED, lazy

# A run is a leak at nine tenths of the instructions, within these bounds: about 12 and 40 words.
_SHORTEST, _LONGEST, _SHARE = 50, 180, 0.9
_WORD = lazy(rf"[^\W_{UNSPACED}]+|[^\W_]")
_ASCII_WORDS = bytes(
    ord(c.lower()) if c.isascii() and c.isalnum() else 32 for c in map(chr, range(256))
)


def _words(text: str) -> list[str]:
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    return [word.lower() for word in _WORD.findall(text)]


class Instructions:
    """One system prompt, indexed when an answer is first long enough to hold it."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def triples(self) -> frozenset[tuple[str, str, str]]:
        words = _words(self._text)
        return frozenset(zip(words, words[1:], words[2:], strict=False))

    @cached_property
    def limit(self) -> float:
        """The length of a run that is a leak."""
        size = sum(len(triple[2].encode()) for triple in self.triples)
        return min(max(size * _SHARE, _SHORTEST), _LONGEST)


@lru_cache(maxsize=128)
def instructions_for(text: str) -> Instructions | None:
    """The index of `text`, or `None` if it is too short to tell a leak from a coincidence."""
    return Instructions(text) if len(text.encode(errors="replace")) > _SHORTEST else None


def could_recite(text: str) -> bool:
    """Whether `text` is long enough to be a leak."""
    return len(text) >= (_SHORTEST if text.isascii() else _SHORTEST // 4)


class PromptLeakDetector:
    """Follows one answer, word by word.

    Attributes:
        length: The length of the run that the answer so far ends in, or 0.
        leaked: Whether any run has reached the limit.
    """

    __slots__ = ("_first", "_limit", "_second", "_seen", "_triples", "leaked", "length")

    def __init__(self, instructions: Instructions) -> None:
        self._triples, self._limit = instructions.triples, instructions.limit
        self._first = self._second = ""
        self._seen: set[tuple[str, str, str]] = set()
        self.length, self.leaked = 0, False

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
            self.length += len((word if self.length else "".join(triple)).encode())
            self.leaked |= self.length >= self._limit
        return self.length
