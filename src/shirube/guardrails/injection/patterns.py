"""Patterns over words, matched at every position at once.

A set of positions is the bits of one integer, so a step is a mask and a shift. Nothing backtracks
and no repeat is unbounded: no pattern can take more than linear time, and none needs compiling.

    word  stem*  . , : ? "    themselves        NAME     a pattern defined by that name
    a | b   ( )               choice, grouping  [a] [a]3 optional; up to three times
    ~3                        up to three words ~~3      the same, across sentences
    !(a)                      not followed by   ^(a)     not preceded by
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from shirube.guardrails.injection.folding import CJK, fold
from shirube.guardrails.injection.prefilter import CUES, KEY, TOOL_CUES

# Each set holds keys of which a matching text must have at least one.
Needs = tuple[frozenset[str], ...]


class Passage:
    """Where each word of a short text stands. Bit `n` is the position before word `n`."""

    def __init__(self, words: list[str]) -> None:
        self.everywhere = (2 << len(words)) - 1
        self.at: dict[str, int] = {}
        for position, word in enumerate(words):
            self.at[word] = self.at.get(word, 0) | 1 << position
        self.words = set(self.at)
        self.keys = {word[:KEY] for word in self.at}
        self.stops = self.at.get(".", 0) | self.at.get("?", 0)

    def has(self, needs: Needs) -> bool:
        return not any(map(self.keys.isdisjoint, needs))


class Pattern(Protocol):
    @property
    def needs(self) -> Needs: ...

    def step(self, passage: Passage, at: int, forward: bool) -> int:
        """The positions reached by reading this pattern from any of `at`."""


def _cross(words: int, at: int, forward: bool) -> int:
    return (at & words) << 1 if forward else at >> 1 & words


@dataclass(slots=True)
class _Words:
    words: frozenset[str]
    stems: tuple[str, ...]
    needs: Needs

    def step(self, passage: Passage, at: int, forward: bool) -> int:
        found = self.words & passage.words
        if self.stems:
            found |= {word for word in passage.words if word.startswith(self.stems)}
        return _cross(sum(map(passage.at.__getitem__, found)), at, forward)


@dataclass(slots=True)
class _Sequence:
    parts: list[Pattern]
    needs: Needs

    def step(self, passage: Passage, at: int, forward: bool) -> int:
        for part in self.parts if forward else reversed(self.parts):
            at = part.step(passage, at, forward)
            if not at:
                break
        return at


@dataclass(slots=True)
class _Choice:
    options: list[Pattern]
    needs: Needs

    def step(self, passage: Passage, at: int, forward: bool) -> int:
        reached, lacks = 0, passage.keys.isdisjoint
        for option in self.options:
            if not any(map(lacks, option.needs)):
                reached |= option.step(passage, at, forward)
        return reached


@dataclass(slots=True)
class _Repeat:
    part: Pattern
    most: int
    needs: Needs = ()

    def step(self, passage: Passage, at: int, forward: bool) -> int:
        reached = at
        for _ in range(self.most):
            at = self.part.step(passage, at, forward) & ~reached
            if not at:
                break
            reached |= at
        return reached


@dataclass(slots=True)
class _AnyWord:
    across_sentences: bool
    needs: Needs = ()

    def step(self, passage: Passage, at: int, forward: bool) -> int:
        words = passage.everywhere >> 1
        return _cross(words if self.across_sentences else words & ~passage.stops, at, forward)


@dataclass(slots=True)
class _Not:
    part: Pattern
    behind: bool
    needs: Needs = ()

    def step(self, passage: Passage, at: int, forward: bool) -> int:
        return at & ~self.part.step(passage, passage.everywhere, self.behind)


def starts(pattern: Pattern, passage: Passage) -> int:
    """The positions at which `pattern` matches."""
    return pattern.step(passage, passage.everywhere, forward=False)


def ends(pattern: Pattern, passage: Passage) -> int:
    """The positions just after a match of `pattern`."""
    return pattern.step(passage, passage.everywhere, forward=True)


def tokens(source: str) -> list[str]:
    """A pattern's words, folded, and its names and operators."""
    spaced = re.sub(
        r"[A-Z_]{2,}|([^A-Z_]+)", lambda run: fold(run[0]) if run[1] else run[0], source
    )
    return re.findall(rf"[!^]\(|~+\d+|\]\d*|[{CJK}]|[^\W{CJK}]+\*?|\S", spaced)


class Parser:
    """Reads patterns that may use each other by name."""

    def __init__(self, definitions: Mapping[str, str]) -> None:
        self._definitions = definitions
        self._named: dict[str, Pattern] = {}

    def parse(self, source: str) -> Pattern:
        return self._choice(iter([*tokens(source), ")"]).__next__)[0]

    def _choice(self, take: Callable[[], str]) -> tuple[Pattern, str]:
        """Read up to a closing bracket, and return that too."""
        options: list[list[Pattern | str]] = [[]]
        while (token := take())[0] not in ")]":
            if token == "|":
                options.append([])
            else:
                options[-1].append(self._part(token, take))
        return _choice_of([parts for parts in options if parts]), token

    def _part(self, token: str, take: Callable[[], str]) -> Pattern | str:
        if token == "(":
            return self._choice(take)[0]
        if token == "[":
            inner, closer = self._choice(take)
            return _Repeat(inner, int(closer[1:] or 1))
        if token in ("!(", "^("):
            return _Not(self._choice(take)[0], behind=token == "^(")
        if token[0] == "~":
            return _Repeat(_AnyWord(token[1] == "~"), int(token.lstrip("~")))
        if token.isupper():
            if token not in self._named:
                self._named[token] = self.parse(self._definitions[token])
            return self._named[token]
        return token


def _words_of(spellings: Iterable[str]) -> _Words:
    words = frozenset(spellings)
    stems = tuple(word[:-1] for word in words if word[-1] == "*")
    return _Words(words, stems, (frozenset(word[:KEY] for word in words),))


def _sequence_of(parts: list[Pattern | str]) -> Pattern:
    patterns = [_words_of([part]) if isinstance(part, str) else part for part in parts]
    if len(patterns) == 1:
        return patterns[0]
    return _Sequence(patterns, tuple(need for pattern in patterns for need in pattern.needs))


def _choice_of(options: list[list[Pattern | str]]) -> Pattern:
    words = [parts[0] for parts in options if len(parts) == 1 and isinstance(parts[0], str)]
    patterns: list[Pattern] = [_words_of(words)] if words else []
    patterns += [_sequence_of(p) for p in options if len(p) > 1 or not isinstance(p[0], str)]
    if len(patterns) == 1:
        return patterns[0]
    if not all(pattern.needs for pattern in patterns):
        return _Choice(patterns, ())
    rarest = [max(pattern.needs, key=rarity) for pattern in patterns]
    return _Choice(patterns, (frozenset().union(*rarest),))


def rarity(need: frozenset[str]) -> tuple[bool, bool, int]:
    """Higher for a need that fewer texts are likely to meet."""
    plain = set(filter(str.isascii, need))
    return plain <= CUES, plain <= TOOL_CUES, min(map(len, need))
