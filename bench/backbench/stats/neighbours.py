"""Whether each sample's embedding has the same nearest neighbours as in the reference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

NEAREST = 10
MIN_SAMPLES = 20
_SAMPLES_PER_NEIGHBOUR = 4  # so that unrelated embeddings share about a quarter at most
_TIE = 1e-6  # cosines this close are equal, but for fp32's rounding
_BLOCK_CELLS = 2**20
_ALLOWANCE = 1.5  # for the covariances of samples that are near, but not neighbours


@dataclass(frozen=True)
class Neighbours:
    overlaps: NDArray[np.float64]
    """For each sample, the share of its nearest that are among the reference's nearest."""
    nearest: NDArray[np.intp]
    """The indices of each sample's nearest, the nearest first."""
    reference_nearest: NDArray[np.intp]


def compare(vectors: ArrayLike, reference_vectors: ArrayLike) -> Neighbours | None:
    """Find each sample's ten nearest by cosine, on both sides. Each row is one finite vector.

    Below 40 samples it takes fewer, and below `MIN_SAMPLES` it returns None. A neighbour that ties
    with the reference's last one counts as one of the reference's.
    """
    own, theirs = _unit_rows(vectors), _unit_rows(reference_vectors)
    samples = len(own)
    if samples < MIN_SAMPLES:
        return None
    count = min(NEAREST, samples // _SAMPLES_PER_NEIGHBOUR)
    blocks = []
    for rows in np.array_split(np.arange(samples), -(-samples * samples // _BLOCK_CELLS)):
        cosines = _cosines(theirs, rows)
        nearest, expected = _largest(_cosines(own, rows), count), _largest(cosines, count)
        farthest = np.take_along_axis(cosines, expected[:, -1:], axis=1)
        is_kept = np.take_along_axis(cosines, nearest, axis=1) >= farthest - _TIE
        blocks.append((is_kept.mean(axis=1), nearest, expected))
    return Neighbours(*map(np.concatenate, zip(*blocks, strict=True)))


def design_effect(found: Neighbours) -> float:
    """Estimate the variance of the mean overlap, as a multiple of that for independent samples.

    A sample that moves changes its neighbours' overlaps too, so their covariances are added.
    """
    samples, deviations = len(found.overlaps), found.overlaps - found.overlaps.mean()
    least = 3 + 250 / samples  # from simulations, in which the estimate alone is too noisy
    if not (variance := float(deviations @ deviations)):
        return least
    ends = np.broadcast_arrays(np.arange(samples)[:, None], found.reference_nearest)
    first, second = np.unique(np.sort(np.reshape(ends, (2, -1)), axis=0), axis=1)
    covariances = 2 * float(deviations[first] @ deviations[second])
    # Deviations from the samples' own mean hide as much as the share of all pairs that are summed.
    hidden = (samples + 2 * len(first)) / samples**2
    return max(_ALLOWANCE * (1 + covariances / variance) / (1 - hidden), least)


def _unit_rows(vectors: ArrayLike) -> NDArray[np.float64]:
    rows = np.array(vectors, np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows /= np.where(lengths > 0, lengths, 1)
    return rows


def _cosines(vectors: NDArray[np.float64], rows: NDArray[np.intp]) -> NDArray[np.float64]:
    cosines = vectors[rows] @ vectors.T
    cosines[np.arange(len(rows)), rows] = -np.inf
    return cosines


def _largest(cosines: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    chosen = np.sort(np.argpartition(cosines, -count, axis=1)[:, -count:], axis=1)
    order = np.argsort(-np.take_along_axis(cosines, chosen, axis=1), axis=1, kind="stable")
    return np.take_along_axis(chosen, order, axis=1)
