"""How hard a prompt looks, from its text alone.

The mistakes are not equal: a hard prompt on the smallest model gets a wrong answer, while an easy
one on a larger model only costs more. So "simple" needs evidence, and the mere absence of hard
words is not enough.
"""

import math
import re
from dataclasses import dataclass
from typing import Literal

from shirube.routing import cues
from shirube.routing.cues import Topic

Complexity = Literal["simple", "moderate", "complex", "reasoning"]

EXCERPT_CHARS = 2000

# What the first cue of each topic adds to the effort. Later ones add less and less.
_WEIGHTS: dict[Topic, float] = {
    "reasoning": 0.7,
    "engineering": 0.7,
    "technical": 0.25,
    "analysis": 0.25,
    "quantity": 0.08,
    "writing": 0.1,
}
# Scores below the first are routine, and from the second are hard. Between them, hybrid mode asks.
_ROUTINE, _HARD = 0.25, 0.5
_EVERYDAY_WORD_CHARS = 13

_WORD = r"[^\W\d_]+(?:['-][^\W\d_]+)?(?:\+\+|#)?"
_NUMBER = r"\d+(?:[.,:]\d+)*"
_FORMULA = r"[\w)] ?[=^<>] ?[-\w(]|[a-z)] [+*] [\w(]|\\[a-z]{3}|[∫∑∏√∞≤≥≠∀∃∈²³]"
# Every match of `_FORMULA` or `_CODE` has one of these, and most prompts have none.
_SYMBOL = r"[=^<>+*\\∫∑∏√∞≤≥≠∀∃∈²³`;{}(#]|::|SELECT"
_CODE = (
    r"```|[;{}]$|\w\(\)|=>|::|\b(?:def|fn|func|function) \w+\(|\bSELECT\b.{1,80}\bFROM\b|#include"
)


@dataclass(frozen=True, slots=True)
class Estimate:
    """A label and its score. `sure` is false when a second opinion is worth a model call."""

    complexity: Complexity
    score: float
    sure: bool


def difficulty(prompt: str) -> float:
    """Score how hard a prompt looks, from 0 to 1, with no model call.

    This is the score that routing uses. It grows with length, with the number of quantities to
    keep track of, and with formulas, code and the vocabulary of proof, design and analysis.
    Below 0.25 a prompt is routine, and from 0.5 it is hard.
    """
    return estimate(prompt).score


def excerpt(prompt: str) -> str:
    """A long prompt's two ends, which is where the request is when a document comes with it."""
    if len(prompt) <= EXCERPT_CHARS:
        return prompt
    half = EXCERPT_CHARS // 2
    return f"{prompt[:half]}\n[…]\n{prompt[-half:]}"


def estimate(prompt: str) -> Estimate:
    """Score and label a prompt."""
    text = excerpt(prompt).strip()
    lower = text.lower().replace("’", "'")
    words = set(re.findall(_WORD, lower))
    topics = _topics(text, lower, words)
    numbers = len(set(re.findall(_NUMBER, text)))
    score = 1 - math.exp(-_effort(len(text), numbers, topics))
    if score >= _HARD:
        return Estimate(_hard_label(topics, numbers), score, sure=_is_hard_for_sure(topics))
    if not numbers and words <= cues.PLEASANTRIES:
        return Estimate("simple", score, sure=True)
    # The cues cover other languages too thinly for their silence to mean anything.
    if score >= _ROUTINE or not _is_english(lower, words):
        return Estimate("moderate", score, sure=False)
    return Estimate("simple" if _is_everyday(words, topics) else "moderate", score, sure=True)


def _topics(text: str, lower: str, words: set[str]) -> dict[Topic, int]:
    """How many different cues of each topic the prompt has."""
    index = cues.index()
    found: list[Topic] = []
    for word in words:
        if word in index.words:
            found.append(index.words[word])
        elif stems := index.stems.get(word[: cues.STEM]):
            found += [topic for stem, topic in stems if word.startswith(stem)][:1]
    if not lower.isascii():
        found += [topic for topic, runs in cues.UNSPACED.items() for run in runs if run in lower]
    if re.search(_SYMBOL, text):
        if re.search(_CODE, text, re.MULTILINE):
            found.append("engineering")
        elif re.search(_FORMULA, lower):
            found.append("reasoning")
    return {topic: found.count(topic) for topic in dict.fromkeys(found)}


def _effort(chars: int, numbers: int, topics: dict[Topic, int]) -> float:
    # One or two numbers are a date or an amount. More have to be related to each other.
    effort = 0.25 * math.log1p(chars / 150) + 0.25 * math.log(min(max(numbers - 1, 1), 8))
    return effort + sum(_WEIGHTS[topic] * (2 - 1 / count) for topic, count in topics.items())


def _hard_label(topics: dict[Topic, int], numbers: int) -> Complexity:
    if "engineering" in topics and topics["engineering"] > topics.get("reasoning", 0):
        return "complex"
    if "reasoning" in topics or (numbers > 2 and "quantity" in topics):
        return "reasoning"
    return "complex"


def _is_hard_for_sure(topics: dict[Topic, int]) -> bool:
    """Length or one word may mislead ("prove my identity"); two cues seldom do."""
    strong = topics.get("reasoning", 0) + topics.get("engineering", 0)
    return strong > 0 and strong + topics.get("technical", 0) > 1


def _is_english(lower: str, words: set[str]) -> bool:
    if lower.isascii() and len(words) <= 4:
        return True
    return not words.isdisjoint(cues.ENGLISH) and "".join(words).isascii()


def _is_everyday(words: set[str], topics: dict[Topic, int]) -> bool:
    return (
        topics.keys() <= {"quantity"}
        and not words.isdisjoint(cues.EVERYDAY)
        and max(map(len, words)) <= _EVERYDAY_WORD_CHARS
    )
