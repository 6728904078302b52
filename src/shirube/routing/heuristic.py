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
"""The labels that routing gives a prompt, from the easiest."""

EXCERPT_CHARS = 2000

# What the first cue of each topic adds to the effort. Later ones add less and less.
_WEIGHTS: dict[Topic, float] = {
    "analysis": 0.15,
    "quantity": 0.13,
    "condition": 0.09,
    "writing": 0.05,
}
_SPECIALIST_WEIGHTS: dict[Topic, float] = {"reasoning": 0.8, "engineering": 0.8, "technical": 0.3}
# Scores below the first are routine, and from the second are hard.
_ROUTINE, _HARD = 0.28, 0.5

_WORD = r"[^\W\d_]+(?:['-][^\W\d_]+)?(?:\+\+|#)?"
_NUMBER = r"\d+(?:[.,:]\d+)*"
_FORMULA = r"[\w)] ?[=^<>] ?[-\w(]|[a-z)] [+*] [\w(]|\\[a-z]{3}|[∫∑∏√∞≤≥≠∀∃∈²³]"
# Every match of `_FORMULA` or `_CODE` has one of these, and most prompts have none.
_SYMBOL = r"[=^<>+*\\∫∑∏√∞≤≥≠∀∃∈²³`;{}(#]|::|SELECT"
_CODE = r"```|[;{}]$|\w\(\)|=>|::|#include|\b(?:def|fn|func|function) \w+\(|SELECT .{1,80} FROM"
_NEXT_SENTENCE = r"\w\w[.?!] |[。？！]."


@dataclass(frozen=True, slots=True)
class Estimate:
    """A label and its score. `sure` is false when a second opinion is worth a model call."""

    complexity: Complexity
    score: float
    sure: bool


def difficulty(prompt: str) -> float:
    """Score how hard a prompt looks, from 0 to 1, with no model call.

    This is the score that routing uses. It grows with length, with quantities and conditions to
    keep track of, and with formulas, code and the vocabulary of proof, design and analysis.
    Below 0.28 a prompt is routine, and from 0.5 it is hard.
    """
    return estimate(prompt).score


def excerpt(prompt: str) -> str:
    """A long prompt's two ends, which is where the request is when a document comes with it."""
    if len(prompt) <= EXCERPT_CHARS:
        return prompt
    half = EXCERPT_CHARS // 2
    return f"{prompt[:half]}\n[…]\n{prompt[-half:]}"


def words_in(text: str) -> set[str]:
    """The different words of a text, in lower case."""
    return set(re.findall(_WORD, text.lower().replace("’", "'")))


def estimate(prompt: str) -> Estimate:
    """Score and label a prompt."""
    text = excerpt(prompt).strip()
    lower = text.lower().replace("’", "'")
    words = set(re.findall(_WORD, lower))
    topics = _topics(text, lower, words)
    numbers = len(set(re.findall(_NUMBER, text)))
    score = 1 - math.exp(-_general_effort(text, numbers, topics) - _specialist_effort(text, topics))
    if score >= _HARD:
        return Estimate(_hard_label(topics, numbers), score, sure=_is_specialist(topics))
    if not numbers and words <= cues.PLEASANTRIES:
        return Estimate("simple", score, sure=True)
    has_term_of_art = not topics.keys().isdisjoint(_SPECIALIST_WEIGHTS)
    # The cues cover other languages too thinly for their silence to mean anything.
    if score >= _ROUTINE or has_term_of_art or not is_english(lower, words):
        return Estimate("moderate", score, sure=False)
    is_simple = topics.keys() <= {"quantity", "condition"} and _is_everyday(words)
    return Estimate("simple" if is_simple else "moderate", score, sure=True)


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
        found += [topic for run, topic in index.runs.items() if run in lower]
    if re.search(_SYMBOL, text):
        if re.search(_CODE, text, re.MULTILINE):
            found += ["engineering", "engineering"]  # Syntax is surer than any one word.
        elif re.search(_FORMULA, lower):
            found.append("reasoning")
    return {topic: found.count(topic) for topic in dict.fromkeys(found)}


def _general_effort(text: str, numbers: int, topics: dict[Topic, int]) -> float:
    """How much there is to read and to keep in mind."""
    effort = 0.2 * math.log1p(len(text) / 150) + _weigh(topics, _WEIGHTS)
    if further_sentences := len(re.findall(_NEXT_SENTENCE, text)):
        effort += 0.07 * math.log1p(min(further_sentences, 3))
        # A number in a single sentence is a date or an amount. Across several, they interact.
        effort += 0.2 * bool(numbers)
    return effort


def _specialist_effort(text: str, topics: dict[Topic, int]) -> float:
    """In a short prompt a term of art is the point. In a long one it may be in passing."""
    effort = _weigh(topics, _SPECIALIST_WEIGHTS)
    return effort if _is_specialist(topics) else effort / (1 + (len(text) / 120) ** 3)


def _weigh(topics: dict[Topic, int], weights: dict[Topic, float]) -> float:
    return sum(weights.get(topic, 0) * (2 - 1 / count) for topic, count in topics.items())


def _hard_label(topics: dict[Topic, int], numbers: int) -> Complexity:
    if "engineering" in topics and topics["engineering"] > topics.get("reasoning", 0):
        return "complex"
    if "reasoning" in topics or (numbers > 1 and "quantity" in topics):
        return "reasoning"
    return "complex"


def _is_specialist(topics: dict[Topic, int]) -> bool:
    """Length or one word may mislead ("prove my identity"); two cues seldom do."""
    strong = topics.get("reasoning", 0) + topics.get("engineering", 0)
    return strong > 0 and strong + topics.get("technical", 0) > 1


def is_english(lower: str, words: set[str]) -> bool:
    if lower.isascii() and len(words) <= 4:
        return True
    return not words.isdisjoint(cues.ENGLISH) and "".join(words).isascii()


def _is_everyday(words: set[str]) -> bool:
    """About the speaker's own affairs, or a very short question, and in plain words."""
    longest = max(map(len, words), default=0)
    if not words.isdisjoint(cues.PERSONAL):
        return longest <= 13
    return not words.isdisjoint(cues.ASKING) and len(words) <= 9 and longest <= 10
