import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from backbench.stats import neighbours, task_drops


def vectors(samples, seed=0):
    return np.random.default_rng(seed).normal(size=(samples, 8))


@pytest.mark.parametrize(("samples", "count"), [(20, 5), (39, 9), (1100, 10)])
def test_the_neighbours_are_those_of_a_full_sort(samples, count):
    theirs = vectors(samples)
    own = theirs + 0.3 * vectors(samples, seed=1)
    nearest, expected = (
        cdist(side, side, "cosine").argsort(axis=1)[:, 1 : count + 1] for side in (own, theirs)
    )
    found = neighbours.compare(own, theirs)
    np.testing.assert_array_equal(found.nearest, nearest)
    np.testing.assert_array_equal(found.reference_nearest, expected)
    shares = [len(set(a) & set(b)) / count for a, b in zip(nearest, expected, strict=True)]
    assert found.overlaps == pytest.approx(shares)
    assert task_drops.of_neighbour_overlap(own, theirs).drop == pytest.approx(1 - np.mean(shares))


def test_too_few_samples_have_no_figure():
    assert task_drops.of_neighbour_overlap(vectors(19), vectors(19)) is None


def test_ties_that_rounding_breaks_are_no_change():
    theirs = np.vstack([np.repeat(vectors(8), 7, axis=0), np.zeros((2, 8))])
    own = (theirs * (1 + 1e-7 * vectors(58, seed=1))).astype(np.float32)
    found = task_drops.of_neighbour_overlap(own, theirs)
    assert (found.score, found.lo) == (1, 0)
    assert 0 < found.hi < 4 / 58


def test_embeddings_that_have_collapsed_score_badly():
    assert neighbours.compare(np.ones((200, 8)), vectors(200)).overlaps.mean() < 0.1


def test_no_matrix_of_all_cosines_is_held():
    tracemalloc.start()
    neighbours.compare(vectors(3000), vectors(3000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3000 * 3000 * 8 / 2
