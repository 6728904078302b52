"""A question, with what was said before it: "And abroad?" means little alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from shirube.messages import Message
from shirube.search.words import terms

MAX_CHARS = 2_000
MAX_TERMS = 64

# How many of each role's latest messages count, and each of their terms' weight.
_EARLIER = {"user": (3, 0.15), "assistant": (1, 0.1)}


@dataclass(frozen=True, slots=True)
class Query:
    """What to search for.

    Attributes:
        text: The question.
        terms: Its terms, in order.
        weights: Each of those at 1, and the terms of earlier turns at less.
        previous: What the user said before it.
    """

    text: str
    terms: list[str]
    weights: dict[str, float]
    previous: str

    @classmethod
    def parse(cls, text: str, history: Sequence[Message] = ()) -> Self:
        """The query for `text`, asked after `history`."""
        text = shortened(text)
        found = terms(text)
        weights: dict[str, float] = {}
        said: dict[str, list[str]] = {role: [] for role in _EARLIER}
        for message in reversed(history):
            most, weight = _EARLIER.get(message.role, (0, 0))
            if most and len(said[message.role]) < most and message.text:
                said[message.role].append(earlier := shortened(message.text))
                for term in distinct(terms(earlier), 2 * MAX_TERMS):
                    weights[term] = weights.get(term, 0) + weight
        weights |= dict.fromkeys(distinct(found), 1.0)
        return cls(text, found, weights, next(iter(said["user"]), ""))


def shortened(text: str) -> str:
    """Of a long text both ends are kept: that is where the question is, around a paste."""
    if len(text) <= MAX_CHARS:
        return text
    return f"{text[: MAX_CHARS // 2]} {text[-MAX_CHARS // 2 :]}"


def distinct(found: Sequence[str], most: int = MAX_TERMS) -> list[str]:
    """The terms without repeats. Of too many, the first and the last."""
    found = [*dict.fromkeys(found)]
    return found if len(found) <= most else found[: most // 2] + found[-most // 2 :]
