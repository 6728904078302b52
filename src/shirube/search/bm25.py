"""BM25, in the parts that memory, knowledge and tool search each put together."""

import heapq
import math
from collections.abc import Mapping
from typing import TypeVar

K = TypeVar("K")

K1 = 1.2
B = 0.75


def rarity(holding: int, total: int) -> float:
    """The inverse document frequency of a term that `holding` of `total` texts have."""
    return math.log(1 + (max(total - holding, 0) + 0.5) / (holding + 0.5))


def saturation(times: float, relative_length: float = 1) -> float:
    """What so many occurrences are worth, from 0 to 1, in a text of so many usual lengths."""
    return times / (times + K1 * (1 - B + B * relative_length))


def scaled(scores: Mapping[K, float]) -> dict[K, float]:
    """The scores as shares of the highest, so that those of different kinds can be added."""
    top = max(scores.values(), default=0) or 1
    return {key: value / top for key, value in scores.items()}


def best(scores: Mapping[K, float], limit: int) -> list[K]:
    """The keys with the highest scores. Of equals, the greater key wins."""
    return [key for _, key in heapq.nlargest(limit, zip(scores.values(), scores, strict=True))]
