"""Reduces the words after "I" to one plain form, so that one pattern fits many ways of saying it.

"have always really loved" becomes "love", and "'ve been working" becomes "am working".
"""

import re
from typing import NamedTuple

from shirube.graph.rules.lexicon import ADVERBS, MODALS
from shirube.graph.rules.sentences import Sentence

_PRESENT = {
    "lived": "live", "living": "live", "worked": "work", "working": "work", "used": "use",
    "using": "use", "loved": "love", "loving": "love", "liked": "like", "liking": "like",
    "enjoyed": "enjoy", "enjoying": "enjoy", "hated": "hate", "hating": "hate", "owned": "own",
    "owning": "own", "preferred": "prefer", "studied": "study", "studying": "study",
    "had": "have", "got": "have", "eating": "eat", "following": "follow", "attending": "attend",
    "residing": "reside", "teaching": "teach", "interning": "intern", "maintaining": "maintain",
    "leading": "lead", "developing": "develop", "coding": "code", "programming": "program",
    "contributing": "contribute", "volunteering": "volunteer", "majoring": "major",
    "heading": "head", "managing": "manage",
}  # fmt: skip
_HEDGE = re.compile(r"(?:kind of|sort of|happen to|tend to|no longer|for one|as well) ")
_BEGUN = re.compile(r"(?:started|began|begun|start|starting|keep|continue)(?: to)? (?=\w)")
_OVER = re.compile(r"used to |(?:stopped|quit|finished|gave up|given up|done) (?=\w+ing )")


class Predicate(NamedTuple):
    """What is said of the speaker.

    `text` is in plain form, and its word number `n` is the sentence's word `offset + n`.
    """

    text: str
    offset: int
    negated: bool
    over: bool
    adverbs: frozenset[str]


def predicate(sentence: Sentence, index: int) -> Predicate | None:
    """The predicate that starts at `index`, or `None` if it is only possible or wished for."""
    negated = over = be = perfect = False
    adverbs: set[str] = set()
    for _ in range(8):
        word, ahead = sentence.at(index), sentence.ahead(index, 4)
        if hedge := _HEDGE.match(ahead):
            over |= word == "no"
            index += hedge[0].count(" ")
        elif not (be and word == "used") and (ending := _OVER.match(ahead)):
            over, be, perfect = True, False, True
            index += ending[0].count(" ")
        elif begun := _BEGUN.match(ahead) if _is_verb(sentence, index + 1) else None:
            perfect = True
            index += begun[0].count(" ")
        elif word in ("not", "never"):
            negated, perfect, index = True, perfect or word == "never", index + 1
        elif word in ("am", "are", "been", "be"):
            be, index = True, index + 1
        elif word == "have" and _is_auxiliary(sentence, index):
            perfect, index = True, index + 1
        elif word in ADVERBS and not ahead.startswith(("do my ", "do all ", "do a ")):
            adverbs.add(word)
            index += 1
        else:
            break
    verb = sentence.at(index)
    if verb in MODALS and not re.match(
        r"can (?:not|never) |would (?:rather|prefer) ", sentence.ahead(index)
    ):
        return None
    if verb in _PRESENT and (verb.endswith("ing") or (perfect and not be) or "always" in adverbs):
        verb, be = _PRESENT[verb], False
    text = f"{'am ' if be else ''}{verb} {sentence.ahead(index + 1)}"
    return Predicate(text, index - be, negated, over, frozenset(adverbs))


def _is_verb(sentence: Sentence, index: int) -> bool:
    return sentence.at(index) == "to" or sentence.at(index).endswith("ing")


def _is_past(word: str) -> bool:
    return word.endswith("ed") and len(word) > 3


def _is_auxiliary(sentence: Sentence, index: int) -> bool:
    """Whether "have" leads to another verb ("have lived") rather than to a thing."""
    for word in map(sentence.at, range(index + 1, index + 4)):
        if word not in ADVERBS:
            irregular = ("been", "got", "had", "not", "never", "gone", "bought", "left", "quit")
            return (
                word in irregular
                or word in ("begun", "given", "become", "gotten", "spent")
                or _is_past(word)
            )
    return False
