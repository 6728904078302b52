"""BM25 over texts that are held in memory, such as an agent's tools."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from shirube.search import bm25


class Index:
    """Ranks texts, each given as its terms and how many times it holds them."""

    def __init__(self, texts: Sequence[Mapping[str, float]]) -> None:
        self._size = len(texts)
        self._postings: dict[str, list[tuple[int, float]]] = defaultdict(list)
        lengths = [sum(counts.values()) for counts in texts]
        usual = sum(lengths) / (len(texts) or 1) or 1
        for number, counts in enumerate(texts):
            for term, times in counts.items():
                worth = bm25.saturation(times, lengths[number] / usual)
                self._postings[term].append((number, worth))

    def scores(self, weights: Mapping[str, float]) -> dict[int, float]:
        """The score of each text that holds any of these terms, by its number."""
        scores: dict[int, float] = defaultdict(float)
        for term, weight in weights.items():
            postings = self._postings.get(term, ())
            weight *= bm25.rarity(len(postings), self._size)
            for number, worth in postings:
                scores[number] += weight * worth
        return scores
