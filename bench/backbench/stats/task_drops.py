"""How much worse a case does its task than the reference, with a paired 95% interval."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backbench.stats import neighbours

_Z = 1.959964


@dataclass(frozen=True)
class Drop:
    score: float
    reference_score: float
    drop: float
    """Above 0 is worse."""
    lo: float | None
    hi: float | None
    """The ends are None if there are too few samples."""
    samples: int


def of_accuracy(right: ArrayLike, reference_right: ArrayLike) -> Drop:
    """Compare two models by whether each got each sample right."""
    own, theirs = np.asarray(right, bool), np.asarray(reference_right, bool)
    return of_mean_score(own, theirs)


def of_agreement(same: ArrayLike) -> Drop:
    """Score a case by whether its answer to each sample is the reference's."""
    return of_similarity(np.asarray(same, bool))


def of_neighbour_overlap(vectors: ArrayLike, reference_vectors: ArrayLike) -> Drop | None:
    """Score embeddings, one in each row. Returns None if there are too few to mean anything."""
    found = neighbours.compare(vectors, reference_vectors)
    return None if found is None else of_neighbours(found)


def of_neighbours(found: neighbours.Neighbours) -> Drop:
    """Do the same for a caller that has already called `neighbours.compare`."""
    return of_similarity(found.overlaps)


def of_similarity(scores: ArrayLike) -> Drop:
    """Score a case by a similarity to the reference that is at most 1, such as SSIM."""
    return of_mean_score(scores, np.ones_like(scores))


def of_mean_score(scores: ArrayLike, reference_scores: ArrayLike) -> Drop:
    """Compare the means of finite scores, one for each sample, of which higher is better."""
    own, theirs = np.asarray(scores, float), np.asarray(reference_scores, float)
    lo, hi = _interval(theirs - own)
    drop = float((theirs - own).mean())
    return Drop(float(own.mean()), float(theirs.mean()), drop, lo, hi, len(own))


def of_perplexity(nll: ArrayLike, reference_nll: ArrayLike, tokens: ArrayLike) -> Drop:
    """Compare perplexities, from each text's summed negative log-likelihood and its tokens.

    The drop is the relative rise.
    """
    own, theirs, counts = (np.asarray(values, float) for values in (nll, reference_nll, tokens))
    rise = float((own - theirs).sum() / counts.sum())
    lo, hi = _interval(rise + (own - theirs - rise * counts) / counts.mean())
    score, reference = (math.exp(side.sum() / counts.sum()) for side in (own, theirs))
    return Drop(score, reference, math.expm1(rise), math.expm1(lo), math.expm1(hi), len(own))


def samples_to_settle(
    drop: float, lo: float | None, hi: float | None, samples: int, max_drop: float
) -> int | None:
    """Estimate how many samples in all would put the interval on one side of the gate.

    It assumes that the drop stays as it is. Returns None if that is too near the gate to say.
    """
    if lo is None or hi is None or drop == max_drop:
        return None
    reach = hi - drop if drop < max_drop else drop - lo
    return max(samples, math.ceil(samples * (reach / (max_drop - drop)) ** 2))


def _interval(differences: NDArray[Any]) -> tuple[float, float]:
    size = np.abs(differences).max() or 1.0
    padded = np.append(differences, [size, -size])
    reach = _Z * padded.std() / math.sqrt(len(padded))
    return float(differences.mean() - reach), float(differences.mean() + reach)
