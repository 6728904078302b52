"""Which passages answer a query.

The index gives each term's best passages, up to a fixed number, so a search costs about the same
however many there are. The leaders among those are read, and scored in full from their own terms.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from shirube.citations import Passage
from shirube.search import bm25, vectors
from shirube.search.query import Query
from shirube.store.database import Rows
from shirube.store.knowledge import Counts, Key, Snapshot, StoredPassage

_USUAL_TERMS = 70  # In a passage. Stored impacts assume it; full scores use the true mean.
_MAX_IMPACT = 1_000
_MOST_TERMS = 48
_POSTINGS = 1_000  # For a term of the question. One from an earlier turn gets its weight's share.
_SHORTLIST = 150
_BY_MEANING = 100

# People pad a question with common words, so rare ones count for more than in plain BM25.
_RARITY_POWER = 1.3
# Two terms that are adjacent, as in the question, add this share of the commoner one's rarity.
_PHRASE = 0.2
# Added to a passage's own score, which is scaled so that the best is 1.
_DOCUMENT = 0.4
_NEIGHBOUR = 0.3
_MEANING = 0.4
# The best match for the question alone ranks no lower than this, in case the subject has changed.
_NEW_SUBJECT_RANK = 3


def impact(times: int, length: int) -> int:
    """What a term is worth to a passage, as the index keeps it."""
    return round(_MAX_IMPACT * bm25.saturation(times, length / _USUAL_TERMS))


class Sketches:
    """A base's sketches, kept in the process until the base changes."""

    def __init__(self) -> None:
        self._kept: tuple[str | None, dict[tuple[int, str], Rows]] = (None, {})

    def closeness(
        self, snapshot: Snapshot, scopes: Sequence[int], space: str, wanted: Sequence[float]
    ) -> dict[Key, float]:
        """How near in meaning the nearest passages are, from 0 to 1."""
        version, kept = snapshot.version(), self._kept
        if kept[0] != version:
            kept = self._kept = (version, {})
        rows: Rows = []
        for scope in scopes:
            if (scope, space) not in kept[1]:
                kept[1][scope, space] = snapshot.sketches(scope, space)
            rows += kept[1][scope, space]
        near = vectors.nearest(wanted, enumerate(row[2] for row in rows), 3 * _BY_MEANING)
        found = snapshot.vectors(space, {rows[at][:2] for at in near})
        cosines = {key: vectors.cosine(wanted, vector) for key, vector in found.items()}
        return vectors.closeness(cosines, _BY_MEANING)


def search(
    snapshot: Snapshot,
    scopes: Sequence[int],
    query: Query,
    closeness: Mapping[Key, float],
    limit: int,
) -> list[Passage]:
    """The best passages in these scopes."""
    counts = snapshot.counts(scopes, ["", *query.weights])
    if "" not in counts:
        return []
    scorer = _Scorer(query, counts)
    rough, in_documents = _from_index(snapshot, scorer, counts, limit)
    shortlist = snapshot.passages({*bm25.best(rough, max(_SHORTLIST, 2 * limit)), *closeness})

    parts = {key: scorer.passage(passage.terms.split()) for key, passage in shortlist.items()}
    own = bm25.scaled({key: sum(pair) for key, pair in parts.items()})
    for key, near in closeness.items():
        own[key] += _MEANING * near
    lengths = {key[0]: passage.document_length for key, passage in shortlist.items()}
    whole = bm25.scaled({id: scorer.document(in_documents[id], n) for id, n in lengths.items()})
    scores: dict[Key, float] = {}
    for (id, at), score in own.items():
        # An answer often runs on from the passage that names its subject.
        beside = max(own.get((id, at - 1), 0), own.get((id, at + 1), 0))
        scores[id, at] = score + _DOCUMENT * whole[id] + _NEIGHBOUR * max(beside - score / 2, 0)

    ranked = sorted(scores, key=lambda key: (-scores[key], shortlist[key].source, key[1]))
    direct = max(ranked, key=lambda key: parts[key][0], default=None)
    if direct and parts[direct][0] and ranked.index(direct) >= _NEW_SUBJECT_RANK:
        scores[direct] = scores[ranked[_NEW_SUBJECT_RANK - 1]]
        ranked.remove(direct)
        ranked.insert(_NEW_SUBJECT_RANK - 1, direct)
    return [_passage(shortlist[key], scores[key]) for key in ranked[:limit]]


class _Scorer:
    """BM25 for one query, by the statistics of the scopes that its caller may read."""

    def __init__(self, query: Query, counts: Mapping[str, Mapping[int, Counts]]) -> None:
        summed = {
            term: Counts(*map(sum, zip(*by_scope.values(), strict=True)))
            for term, by_scope in counts.items()
        }
        total = summed.pop("")
        self.weights = query.weights
        self._passage_length = total.length / max(total.passages, 1) or 1
        self._document_length = total.length / max(total.documents, 1) or 1
        self.in_passage = {
            term: query.weights[term] * bm25.rarity(count.passages, total.passages) ** _RARITY_POWER
            for term, count in summed.items()
        }
        self._in_document = {
            term: query.weights[term]
            * bm25.rarity(count.documents, total.documents) ** _RARITY_POWER
            for term, count in summed.items()
        }
        self._phrases = {
            pair: _PHRASE * min(self.in_passage.get(term, 0) for term in pair)
            for pair in pairwise(query.terms)
        }

    def passage(self, terms: Sequence[str]) -> tuple[float, float]:
        """What a passage scores for the question, and for the earlier turns."""
        length, held = len(terms) / self._passage_length, Counter(terms)
        direct = sum(self._phrases[p] for p in sorted(self._phrases.keys() & pairwise(terms)))
        earlier = 0.0
        for term in sorted(held.keys() & self.in_passage.keys()):
            score = self.in_passage[term] * bm25.saturation(held[term], length)
            if self.weights[term] == 1:
                direct += score
            else:
                earlier += score
        return direct, earlier

    def document(self, held: Mapping[str, int], length: int) -> float:
        """What a document scores, from how many times it holds each term."""
        relative = length / self._document_length
        return sum(self._in_document[t] * bm25.saturation(n, relative) for t, n in held.items())


def _from_index(
    snapshot: Snapshot, scorer: _Scorer, counts: Mapping[str, Mapping[int, Counts]], limit: int
) -> tuple[dict[Key, float], dict[int, dict[str, int]]]:
    """Rough scores of passages, and how many times each document holds each term."""
    rough: dict[Key, float] = defaultdict(float)
    in_documents: dict[int, dict[str, int]] = defaultdict(dict)
    wanted = [
        (scope, term, round(max(_POSTINGS, limit) * scorer.weights[term]))
        for term in bm25.best(scorer.in_passage, _MOST_TERMS)
        for scope in counts[term]
    ]
    by_term: dict[str, Rows] = defaultdict(list)
    for (_, term, _), rows in zip(wanted, snapshot.postings(wanted), strict=True):
        by_term[term] += rows
    for term, rows in by_term.items():
        weight = scorer.in_passage[term]
        # A document with two of the caller's audiences is in both scopes, and counts once.
        for id, position, worth, times in rows if len(counts[term]) == 1 else set(rows):
            rough[id, position] += weight * worth
            held = in_documents[id]
            held[term] = held.get(term, 0) + times
    return rough, in_documents


def _passage(stored: StoredPassage, score: float) -> Passage:
    return Passage(
        stored.text,
        source=stored.source,
        title=stored.title,
        heading=stored.heading,
        page=stored.page,
        url=stored.url,
        score=score,
        restricted=bool(stored.restricted),
    )
