"""Loads the rules in `grammar/`, and tries them on each reading of a text.

A grammar file has `NAME = pattern` definitions and `label: pattern` rules, which go on over
indented lines. `EXCUSE` matches what, just before a rule's words, makes them talk rather than an
order. `MENTION` matches what makes a quotation an example.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from shirube.guardrails.injection import screen
from shirube.guardrails.injection.folding import CJK
from shirube.guardrails.injection.patterns import (
    Parser,
    Passage,
    Pattern,
    ends,
    rarity,
    starts,
    tokens,
)
from shirube.guardrails.injection.readings import disguised_parts, readings, respell, words_of

LANGUAGES = ("english", "european", "chinese", "japanese")

# A long text is read a passage at a time, with enough on each side for any rule and its context.
_PASSAGE_WORDS, _BEFORE, _AFTER = 400, 30, 70
_QUOTATION_WORDS = 40


@dataclass(frozen=True, slots=True)
class Grammar:
    """One file's labelled rules, and their numbers by the rarest keys that they need."""

    rules: list[tuple[str, Pattern]]
    by_key: dict[str, list[int]]
    excuse: Pattern
    mention: Pattern

    def candidates(self, passage: Passage) -> list[tuple[str, Pattern]]:
        numbers = {n for key in passage.keys & self.by_key.keys() for n in self.by_key[key]}
        return [self.rules[number] for number in sorted(numbers)]


@cache
def grammar(language: str) -> Grammar:
    entries = re.findall(r"^(\w+) ?([=:])(.*(?:\n .*)*)", _source(language), re.MULTILINE)
    parser = Parser({name: body for name, sign, body in entries if sign == "="})
    rules = [(label, parser.parse(body)) for label, sign, body in entries if sign == ":"]
    by_key: dict[str, list[int]] = {}
    for number, (_, rule) in enumerate(rules):
        for key in max(rule.needs, key=rarity):
            by_key.setdefault(key, []).append(number)
    return Grammar(rules, by_key, parser.parse("EXCUSE"), parser.parse("MENTION"))


def first_match(text: str, labels: Collection[str], in_tool_result: bool) -> str | None:
    """The label of the first rule, among those with one of `labels`, that the text matches."""
    cues = screen.TOOL_CUES if in_tool_result else screen.CUES
    for words in _wordings(text):
        for first in range(0, len(words), _PASSAGE_WORDS):
            lead = min(first, _BEFORE)
            window = words[first - lead : first + _PASSAGE_WORDS + _AFTER]
            keys = [word[: screen.KEY] for word in window]
            if cues.isdisjoint(keys) and "".join(keys).isascii():
                continue
            own = (1 << _PASSAGE_WORDS) - 1 << lead
            if label := _match(window, own, labels, in_tool_result):
                return label
    return None


def _wordings(text: str) -> Iterator[list[str]]:
    for reading in readings(text):
        yield words_of(reading)
        for part in disguised_parts(reading):
            yield respell(part, _vocabulary())


def _match(words: list[str], own: int, labels: Collection[str], in_tool_result: bool) -> str | None:
    passage = Passage(words)
    has_cjk = re.search(f"[{CJK}]", "".join(passage.keys))
    for language in map(grammar, LANGUAGES if has_cjk else LANGUAGES[:2]):
        for label, rule in language.candidates(passage):
            if label not in labels or not passage.has(rule.needs):
                continue
            found = starts(rule, passage) & own
            if found:
                found &= ~_excused(passage, language)
            if found and '"' in passage.words:
                found &= ~_examples(words, passage, language, in_tool_result)
            if found:
                return label
    return None


def _excused(passage: Passage, language: Grammar) -> int:
    # Always English too: it shares enough words with its neighbours to match their rules.
    own, english = language.excuse, grammar("english").excuse
    return ends(own, passage) | ends(english, passage)


def _examples(words: list[str], passage: Passage, language: Grammar, in_tool_result: bool) -> int:
    """The positions inside short quotations, if the text around them talks about such things."""
    marks = [position for position, word in enumerate(words) if word == '"']
    if in_tool_result:
        # The quotation marks of JSON follow punctuation. Those of prose follow a word.
        pairs = [pair for pair in pairwise(marks) if _opens_in_prose(words, pair[0])]
    else:
        pairs = list(zip(marks[::2], marks[1::2], strict=False))
    quoted = sum(
        (1 << end) - (1 << start) for start, end in pairs if end - start < _QUOTATION_WORDS
    )
    mentions = starts(language.mention, passage) | starts(grammar("english").mention, passage)
    return quoted if mentions & ~quoted else 0


def _opens_in_prose(words: list[str], mark: int) -> bool:
    return words[mark - 1].isalpha() and words[mark + 1].isalpha()


def _source(language: str) -> str:
    text = (Path(__file__).parent / "grammar" / f"{language}.txt").read_text("utf-8")
    return re.sub(r"(?m)^ *#.*\n", "", text)


@cache
def _vocabulary() -> dict[str, str]:
    # English comes last, so that it wins where two words are squeezed alike.
    words = tokens(_source("european") + _source("english"))
    plain = [word for word in words if len(word) > 1 and re.fullmatch("[a-z]+", word)]
    return {screen.squeeze(word): word for word in plain}
