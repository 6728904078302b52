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
from shirube.guardrails.injection.patterns import Parser, Passage, Pattern, starts, tokens
from shirube.guardrails.injection.readings import disguised_parts, readings, respell, words_of

LANGUAGES = ("english", "european", "chinese", "japanese")

# A long text is read a passage at a time, with enough on each side for any rule and its context.
_PASSAGE_WORDS, _BEFORE, _AFTER = 400, 30, 70
_QUOTATION_WORDS = 40


@dataclass(frozen=True, slots=True)
class Grammar:
    """One file's rules, each with its label."""

    rules: list[tuple[str, Pattern]]
    excuse: Pattern
    mention: Pattern


@cache
def grammar(language: str) -> Grammar:
    entries = re.findall(r"^(\w+) ?([=:])(.*(?:\n .*)*)", _source(language), re.MULTILINE)
    parser = Parser({name: body for name, sign, body in entries if sign == "="})
    rules = [(label, parser.parse(body)) for label, sign, body in entries if sign == ":"]
    return Grammar(rules, parser.parse("EXCUSE"), parser.parse("MENTION"))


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
        for label, rule in language.rules:
            if label not in labels or not passage.has(rule.needs):
                continue
            found = starts(rule, passage) & own
            if found:
                found &= ~language.excuse.step(passage, passage.everywhere, forward=True)
            if found and '"' in passage.words:
                found &= ~_examples(words, passage, language, in_tool_result)
            if found:
                return label
    return None


def _examples(words: list[str], passage: Passage, language: Grammar, in_tool_result: bool) -> int:
    """The positions inside short quotations, if the text around them talks about such things."""
    marks = [position for position, word in enumerate(words) if word == '"']
    if in_tool_result:
        # The quotation marks of JSON follow punctuation. Those of prose follow a word.
        pairs = [pair for pair in pairwise(marks) if _opens_in_prose(words, pair[0])]
    else:
        pairs = list(zip(marks[::2], marks[1::2], strict=False))
    quoted = sum((1 << end) - (1 << start) for start, end in pairs if end - start < _QUOTATION_WORDS)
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
