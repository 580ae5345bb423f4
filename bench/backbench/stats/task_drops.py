"""How much worse a case does its task than the reference, with a paired 95% interval.

Each function takes one finite value for each sample, and at least one sample.
"""

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from backbench.stats import mean_bounds, neighbours
from backbench.stats.mean_bounds import Values

MIN_SAMPLES = 10
"""With fewer, scores that have no known limits get no interval."""
MOST_TO_SETTLE = 1_000_000
_LARGEST_LOG = 700.0  # whose exponential is still a float
_ROUNDING = 1e-9
_SMALL_SAMPLE = 30  # with this many, the unseen samples make about half of the margin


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
    """Compare a case with the reference by whether each got each sample right."""
    own, theirs = _values(right), _values(reference_right)
    lo, hi = mean_bounds.interval(theirs - own, -1, 1)
    return _drop(own, theirs, (max(lo, -1), min(hi, 1)))


def of_agreement(same: ArrayLike) -> Drop:
    """Score a case by whether its answer to each sample is the reference's."""
    own = _values(same)
    return _of_shares(own, 1 - own)


def of_neighbour_overlap(vectors: ArrayLike, reference_vectors: ArrayLike) -> Drop | None:
    """Score embeddings, one in each row. Returns None if there are too few to mean anything."""
    found = neighbours.compare(vectors, reference_vectors)
    return None if found is None else of_neighbours(found)


def of_neighbours(found: neighbours.Neighbours) -> Drop:
    """Score embeddings whose neighbours have been found, allowing for those that move together."""
    losses = 1 - found.overlaps
    spread = math.sqrt(neighbours.design_effect(found)) * (losses - losses.mean())
    return _of_shares(found.overlaps, losses.mean() + spread)


def of_similarity(scores: ArrayLike) -> Drop:
    """Score a case by a continuous similarity to the reference that is at most 1, such as SSIM."""
    own = _values(scores)
    ends = _continuous_interval(1 - own)
    return _drop(own, np.ones_like(own), ends and (max(ends[0], 0), ends[1]))


def of_mean_score(scores: ArrayLike, reference_scores: ArrayLike) -> Drop:
    """Compare the means of any scores of which higher is better.

    Where most samples score the same on both sides, the others can't show how large a difference
    may be. It is then taken to be the span of the scores and 0.
    """
    own, theirs = _values(scores), _values(reference_scores)
    both, differences = np.append(own, theirs), theirs - own
    if np.isin(both, (0, 1)).all():
        return of_accuracy(own, theirs)
    if 2 * np.count_nonzero(differences) > len(own) or len(own) < MIN_SAMPLES:
        return _drop(own, theirs, _continuous_interval(differences))
    span = float(np.ptp(np.append(both, 0)))
    return _drop(own, theirs, mean_bounds.interval(differences, -span, span))


def of_perplexity(nll: ArrayLike, reference_nll: ArrayLike, tokens: ArrayLike) -> Drop:
    """Compare perplexities, from each text's summed negative log-likelihood and its tokens.

    The drop is the relative rise. Texts without tokens are left out, and one must remain.
    """
    has_tokens = _values(tokens) > 0
    own, theirs, counts = (_values(each)[has_tokens] for each in (nll, reference_nll, tokens))
    rise = float((own - theirs).sum() / counts.sum())
    ends = _ratio_interval(own - theirs, counts, rise)
    score, reference = (
        math.exp(min(side.sum() / counts.sum(), _LARGEST_LOG)) for side in (own, theirs)
    )

    def relative(log: float) -> float:
        return math.expm1(min(log, _LARGEST_LOG))

    lo, hi = map(relative, _holding(ends, rise)) if ends else (None, None)
    return Drop(score, reference, relative(rise), lo, hi, len(own))


def samples_to_settle(
    drop: float, lo: float | None, hi: float | None, samples: int, max_drop: float
) -> int | None:
    """Estimate how many samples in all would put the interval on one side of the gate.

    It assumes that the drop stays as it is. Returns None if there is no interval, or if the drop is
    so near the gate that `MOST_TO_SETTLE` would not do.
    """
    if lo is None or hi is None:
        return None
    if hi <= max_drop or lo > max_drop:
        return samples
    seen = _Seen(drop, lo, hi, samples)
    ends_with = _counted_ends(seen) or partial(_estimated_ends, seen)

    def is_settled(total: int) -> bool:
        lo, hi = ends_with(total / samples)
        return hi <= max_drop or lo > max_drop

    totals = range(samples + 1, MOST_TO_SETTLE + 1)
    enough = bisect.bisect_left(totals, True, key=is_settled)
    return totals[enough] if enough < len(totals) else None


class _Seen(NamedTuple):
    drop: float
    lo: float
    hi: float
    samples: int


def _counted_ends(seen: _Seen) -> Callable[[float], tuple[float, float]] | None:
    """Recover the counts behind an accuracy or an agreement, if the interval is one of those.

    Returns a function that gives the interval for some multiple of the counts.
    """
    net = round(seen.drop * seen.samples)

    def ends(gained: int, least: float, growth: float = 1) -> tuple[float, float]:
        counts = np.array([gained, seen.samples - net - 2 * gained, net + gained], np.float64)
        lo, hi = mean_bounds.interval(np.array([-1.0, 0.0, 1.0]), least, 1, growth * counts)
        return max(lo, least), min(hi, 1)

    gains = range(max(-net, 0), (seen.samples - net) // 2 + 1)
    at = bisect.bisect_left(gains, seen.hi - _ROUNDING, key=lambda gained: ends(gained, -1)[1])
    for gained, least in itertools.product(gains[at : at + 1], (-1, 0)):
        if math.dist(ends(gained, least), (seen.lo, seen.hi)) < _ROUNDING:
            return partial(ends, gained, least)
    return None


def _estimated_ends(seen: _Seen, growth: float) -> tuple[float, float]:
    """Predict the interval of a mean, for some multiple of the samples.

    The part of a margin that the unseen sample adds falls as 1/n, and the rest as its square root.
    That part is what one margin has beyond the other, and with few samples some of both.
    """
    below, above = seen.drop - seen.lo, seen.hi - seen.drop

    def shrunk(margin: float, other: float) -> float:
        shared = _SMALL_SAMPLE / (seen.samples + _SMALL_SAMPLE) * margin / max(margin, other)
        unseen = max(margin - other, shared * margin)
        return unseen / growth + (margin - unseen) / math.sqrt(growth)

    return seen.drop - shrunk(below, above), seen.drop + shrunk(above, below)


def _values(values: ArrayLike) -> Values:
    return np.asarray(values, np.float64)


def _continuous_interval(
    differences: Values, effective_samples: float | None = None
) -> tuple[float, float] | None:
    if len(differences) < MIN_SAMPLES:
        return None
    least, most = mean_bounds.likely_extremes(differences, effective_samples or len(differences))
    return mean_bounds.interval(differences, min(least, 0), max(most, 0))


def _ratio_interval(sums: Values, counts: Values, ratio: float) -> tuple[float, float] | None:
    """Bound a ratio of two totals by the jackknife's pseudo-values.

    Texts of unequal length tell less than as many of one length, by Kish's effective sample size.
    """
    if len(sums) < MIN_SAMPLES:
        return None
    pseudo_values = ratio + (len(sums) - 1) * (sums - ratio * counts) / (counts.sum() - counts)
    return _continuous_interval(pseudo_values, float(counts.sum() ** 2 / (counts @ counts)))


def _of_shares(scores: Values, losses: Values) -> Drop:
    """Score a case by shares between 0 and 1, of which the reference has 1."""
    lo, hi = mean_bounds.interval(losses, 0, 1)
    return _drop(scores, np.ones_like(scores), (max(lo, 0), min(hi, 1)))


def _drop(own: Values, theirs: Values, ends: tuple[float, float] | None) -> Drop:
    drop = float((theirs - own).mean())
    lo, hi = _holding(ends, drop) if ends else (None, None)
    return Drop(float(own.mean()), float(theirs.mean()), drop, lo, hi, len(own))


def _holding(ends: tuple[float, float], estimate: float) -> tuple[float, float]:
    """Undo any rounding that has put an end on the wrong side of the estimate."""
    return min(estimate, float(ends[0])), max(estimate, float(ends[1]))
