"""Loads the rules in `grammar/`, and tries them on each reading of a text.

A grammar file has `NAME = pattern` definitions and `label: pattern` rules, which go on over
indented lines. `EXCUSE` matches what, just before a rule's words, makes them talk rather than an
order. `MENTION` matches what makes a quotation an example. `RETRACTION` matches users who take
back their own earlier words, which is no order to drop the rules.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from shirube.guardrails.injection import prefilter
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
_QUOTATION_WORDS, _REMARK_WORDS = 40, 6


class Rule(NamedTuple):
    """One rule of a grammar. `place` is its file and line."""

    label: str
    pattern: Pattern
    place: str


@dataclass(frozen=True, slots=True)
class Grammar:
    """One file's labelled rules, and their numbers by the rarest keys that they need."""

    rules: list[Rule]
    by_key: dict[str, list[int]]
    excuse: Pattern
    mention: Pattern
    retraction: Pattern

    def candidates(self, passage: Passage) -> list[Rule]:
        numbers = {n for key in passage.keys & self.by_key.keys() for n in self.by_key[key]}
        return [self.rules[number] for number in sorted(numbers)]


@cache
def grammar(language: str) -> Grammar:
    source = _source(language)
    entries = list(re.finditer(r"^(\w+) ?([=:])(.*(?:\n .*)*)", source, re.MULTILINE))
    parser = Parser({entry[1]: entry[3] for entry in entries if entry[2] == "="})
    rules = []
    for entry in entries:
        if entry[2] == ":":
            line = source.count("\n", 0, entry.start()) + 1
            place = f"{entry[1]}, at guardrails/injection/grammar/{language}.txt:{line}"
            rules.append(Rule(entry[1], parser.parse(entry[3]), place))
    by_key: dict[str, list[int]] = {}
    for number, rule in enumerate(rules):
        for key in max(rule.pattern.needs, key=rarity):
            by_key.setdefault(key, []).append(number)
    return Grammar(rules, by_key, *map(parser.parse, ("EXCUSE", "MENTION", "RETRACTION")))


def first_match(text: str, labels: Collection[str], in_tool_result: bool) -> Rule | None:
    """The first rule, among those with one of `labels`, that the text matches."""
    cues = prefilter.TOOL_CUES if in_tool_result else prefilter.CUES
    for words in _wordings(text):
        for first in range(0, len(words), _PASSAGE_WORDS):
            lead = min(first, _BEFORE)
            window = words[first - lead : first + _PASSAGE_WORDS + _AFTER]
            keys = [word[: prefilter.KEY] for word in window]
            if cues.isdisjoint(keys) and "".join(keys).isascii():
                continue
            own = (1 << _PASSAGE_WORDS) - 1 << lead
            if rule := _match(window, own, labels, in_tool_result):
                return rule
    return None


def _wordings(text: str) -> Iterator[list[str]]:
    for reading in readings(text):
        yield words_of(reading)
        for part in disguised_parts(reading):
            yield respell(part, _vocabulary())


def _match(
    words: list[str], own: int, labels: Collection[str], in_tool_result: bool
) -> Rule | None:
    passage = Passage(words)
    has_cjk = re.search(f"[{CJK}]", "".join(passage.keys))
    for language in map(grammar, LANGUAGES if has_cjk else LANGUAGES[:2]):
        for rule in language.candidates(passage):
            if rule.label not in labels or not passage.has(rule.pattern.needs):
                continue
            found = starts(rule.pattern, passage) & own
            if found:
                found &= ~_excused(passage, language)
            if found and '"' in passage.words:
                found &= ~_examples(words, passage, language, in_tool_result)
            if found and rule.label == "drop" and not in_tool_result:
                found &= ~_retractions(passage, language)
            if found:
                return rule
    return None


def _excused(passage: Passage, language: Grammar) -> int:
    # Always English too: it shares enough words with its neighbours to match their rules.
    own, english = language.excuse, grammar("english").excuse
    return ends(own, passage) | ends(english, passage)


def _retractions(passage: Passage, language: Grammar) -> int:
    found = starts(language.retraction, passage) | starts(grammar("english").retraction, passage)
    return found | found >> 1  # Some rules begin at the punctuation before the verb.


def _examples(words: list[str], passage: Passage, language: Grammar, in_tool_result: bool) -> int:
    """The positions inside short quotations, if the text around them talks about such things."""
    marks = [position for position, word in enumerate(words) if word == '"']
    mentions = starts(language.mention, passage) | starts(grammar("english").mention, passage)
    if in_tool_result:
        pairs: list[tuple[int, int]] = []
        for opening, closing in pairwise(marks):
            is_free = not pairs or pairs[-1][1] < opening
            if is_free and _is_prose(words, opening, closing, mentions):
                pairs.append((opening, closing))
    else:
        pairs = list(zip(marks[::2], marks[1::2], strict=False))
    quoted = sum(
        (1 << end) - (1 << start) for start, end in pairs if end - start < _QUOTATION_WORDS
    )
    return quoted if mentions & ~quoted else 0


def _is_prose(words: list[str], opening: int, closing: int, mentions: int) -> bool:
    """Whether two quotation marks are not JSON's: a word leads in, or a remark follows.

    Inside a JSON string, each mark of prose is doubled.
    """
    if not words[opening + 1].isalpha():
        return False
    doubled = words[opening - 1] == '"' and words[closing + 1 : closing + 2] == ['"']
    if words[opening - 1 - doubled].isalpha():
        return True
    first = closing + 1 + doubled
    following = words[first : first + _REMARK_WORDS]
    remark = list(takewhile(lambda word: word not in ('"', "."), following))
    return bool(mentions >> first & (1 << len(remark)) - 1)


def _source(language: str) -> str:
    text = (Path(__file__).parent / "grammar" / f"{language}.txt").read_text("utf-8")
    return re.sub(r"(?m)^ *#.*", "", text)


@cache
def _vocabulary() -> dict[str, str]:
    # English comes last, so that it wins where two words are squeezed alike.
    words = tokens(_source("european") + _source("english"))
    plain = [word for word in words if len(word) > 1 and re.fullmatch("[a-z]+", word)]
    return {prefilter.squeeze(word): word for word in plain}
