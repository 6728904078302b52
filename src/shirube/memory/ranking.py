"""Which notes answer a query. Pure functions: the same rows rank alike from any database.

The index alone gives a shortlist. Only those notes are read, and ranked by what their text shows.
"""

import heapq
import math
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from shirube.memory.notes import speaker_tags
from shirube.memory.sentences import is_question
from shirube.search import bm25, terms, vectors
from shirube.search.dates import query_tags
from shirube.search.query import distinct, shortened
from shirube.store.notes import POSITION_BITS, Matches, Note, Posting

# An answer seldom repeats the words of its question, so a note lends this share of its terms to
# the note so many places after it.
_LENT = {0: 1.0, 1: 0.5, 2: 0.3, -1: 0.3, -2: 0.2}
_SEEDS = 400
_MOST_BY_MEANING = 150

# Added to a note's own score, which is scaled so that the best is 1.
_CONVERSATION = 0.3
_DATE = 0.5
# Multipliers, for a note that...
_SPEAKER = 2.0  # is by the one speaker whom the query names,
_EVENT = 1.15  # says when something happened,
_EVENT_ASKED_FOR = 1.8  # says so to a query that asks when,
_QUESTION = 0.85  # ends by asking rather than telling.
# A long note matches more by chance, and takes more of the budget.
_LENGTH_POWER = -0.2

_TIME = """
ago last next recently since today tomorrow tonight yesterday week weeks weekend month months year
years monday tuesday wednesday thursday friday saturday sunday
"""
_TIME_WORDS = frozenset((*_TIME.split(), *map(str, range(1950, 2100))))
_PUNCTUATION = str.maketrans(string.punctuation, " " * len(string.punctuation))


@dataclass(frozen=True, slots=True)
class Query:
    """What a search asks for."""

    text: str
    terms: list[str]
    date_tags: list[str]
    asks_when: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """The query for a prompt."""
        text = shortened(text)
        found = distinct(terms(text))
        when = r"(?:^|[.?!,] )when (?:did|was|is|were|are|do|does|will|ha)|\bhow long\b"
        when += r"|\b(?:what|which) (?:day|date|month|year)\b"
        tags = query_tags(text, datetime.now(UTC).date())
        return cls(text, found, tags, bool(re.search(when, text.lower())))


def index_scores(matches: Matches, wanted: int) -> dict[int, float]:
    """Scores by place, from the words of each note, its neighbours and its conversation."""
    postings = matches.postings
    # A speaker's name says whose notes to read. In a note it is mostly someone else's greeting.
    postings = {t: p for t, p in postings.items() if f"@{t}" not in matches.present} or postings
    rarity = {term: bm25.rarity(len(found), matches.notes) for term, found in postings.items()}
    seeds = _seeds(postings, rarity, max(wanted, _SEEDS))
    by_note: dict[int, float] = defaultdict(float)
    by_conversation: dict[int, float] = defaultdict(float)
    for term, found in postings.items():
        in_note: dict[int, float] = defaultdict(float)
        in_conversation: dict[int, float] = defaultdict(float)
        for place, times, _ in found:
            if place in seeds:
                in_conversation[place >> POSITION_BITS] += times
                for step, share in _LENT.items():
                    in_note[place + step] += share * times
        for scores, counts in ((by_note, in_note), (by_conversation, in_conversation)):
            for key, count in counts.items():
                scores[key] += rarity[term] * bm25.saturation(count)
    by_note, by_conversation = bm25.scaled(by_note), bm25.scaled(by_conversation)
    return {
        place: by_note.get(place, 0)
        + _CONVERSATION * by_conversation.get(place >> POSITION_BITS, 0)
        + _DATE * (place in matches.tagged)
        for place in by_note.keys() | matches.tagged
    }


def subject(query: Query, matches: Matches) -> str:
    """The query without speakers' names, which would outweigh its meaning for an embedder."""
    words = query.text.split()
    return " ".join([w for w in words if matches.present.isdisjoint(speaker_tags(w))] or words)


def with_meaning(scores: Mapping[int, float], cosines: Mapping[int, float]) -> dict[int, float]:
    """The scores, raised for the notes nearest to the query in meaning, and their neighbours."""
    closeness: dict[int, float] = defaultdict(float)
    for place, near in sorted(vectors.closeness(cosines, _MOST_BY_MEANING).items()):
        for step, share in _LENT.items():
            closeness[place + step] += (share / 2 if step else 1) * near
    closeness = bm25.scaled(closeness)
    return {p: scores.get(p, 0) + closeness.get(p, 0) for p in scores.keys() | closeness.keys()}


def rank(
    query: Query, matches: Matches, scores: Mapping[int, float], notes: Iterable[Note]
) -> list[tuple[Note, float]]:
    """The shortlisted notes with their final scores, best first. Of equals the later wins."""
    notes = list(notes)
    names = {name for name in {n.name for n in notes} if matches.present & {*speaker_tags(name)}}
    usual_length = matches.length / max(matches.notes, 1)

    def score(note: Note) -> float:
        value = scores[note.place]
        if len(names) == 1 and note.name in names:
            value *= _SPEAKER
        if _TIME_WORDS.intersection(note.text.lower().translate(_PUNCTUATION).split()):
            value *= _EVENT_ASKED_FOR if query.asks_when else _EVENT
        if is_question(note.text):
            value *= _QUESTION
        return value * math.pow((note.length + 1) / (usual_length + 1), _LENGTH_POWER)

    ranked = [(note, score(note)) for note in notes]
    return sorted(ranked, key=lambda pair: (pair[1], pair[0].said_at, pair[0].seq), reverse=True)


def _seeds(
    postings: Mapping[str, list[Posting]], rarity: Mapping[str, float], limit: int
) -> set[int]:
    """The notes worth scoring in full. This bounds the work for a user with very many."""
    scores: dict[int, float] = {}
    for term, found in postings.items():
        weight = rarity[term]
        for place, _, seq in found:
            scores[place] = scores.get(place, seq * 1e-12) + weight  # The later wins a tie.
    return set(heapq.nlargest(limit, scores, key=scores.__getitem__))
