import random

import pytest

from shirube.search import vectors


def test_packing_keeps_the_angle():
    assert vectors.cosine([3, 4, 0], vectors.pack([0.04, 0.03, 0])) == pytest.approx(0.96, abs=0.01)
    assert vectors.cosine([1, 2], vectors.pack([0, 0])) == 0


@pytest.mark.parametrize("centre", [0, 5])
def test_sketches_find_a_near_vector_among_many(centre):
    chance = random.Random(1)
    stored = [[chance.gauss(centre, 1) for _ in range(100)] for _ in range(500)]
    query = [value + chance.gauss(0, 0.5) for value in stored[321]]
    assert vectors.nearest(query, enumerate(map(vectors.sketch, stored)), 1) == [321]
