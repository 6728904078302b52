"""Compact embeddings that plain Python can compare quickly.

A sketch holds one bit for each dimension, and picks candidates from many thousands. A packed
vector holds one byte for each, and ranks those candidates.
"""

import heapq
import math
import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from shirube.search import bm25

K = TypeVar("K")


def sketch(vector: Sequence[float]) -> bytes:
    """Which dimensions are above the vector's mean."""
    mean = sum(vector) / len(vector)
    bits = "".join("1" if value > mean else "0" for value in vector)
    return int(bits, 2).to_bytes((len(vector) + 7) // 8)


def nearest(query: Sequence[float], sketches: Iterable[tuple[int, bytes]], limit: int) -> list[int]:
    """The keys of the sketches that differ least from the query's."""
    wanted = int.from_bytes(sketch(query))
    distances = (((int.from_bytes(bits) ^ wanted).bit_count(), key) for key, bits in sketches)
    return [key for _, key in heapq.nsmallest(limit, distances)]


def pack(vector: Sequence[float]) -> bytes:
    """The vector's direction, as signed bytes."""
    scale = 127 / (max(map(abs, vector)) or 1)
    return array("b", [round(value * scale) for value in vector]).tobytes()


def cosine(query: Sequence[float], packed: bytes) -> float:
    """How alike a vector and a packed one are, from -1 to 1."""
    other = array("b", packed)
    dot: float = sum(map(operator.mul, query, other))
    return dot / (math.hypot(*query) * math.hypot(*other) or 1)


def closeness(cosines: Mapping[K, float], most: int) -> dict[K, float]:
    """How far each of the `most` nearest stands out from the rest, as a share of the best's lead.

    Cosines lie in a narrow band that differs by model, so they cannot be added to BM25 as they are.
    """
    ordered = sorted(cosines.values(), reverse=True)
    floor = ordered[most] if len(ordered) > most else 0
    return bm25.scaled({key: value - floor for key, value in cosines.items() if value > floor})
