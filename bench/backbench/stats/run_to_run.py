"""The interval of a change between two runs that took no turns, from the changes in a history."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from backbench.stats.intervals import Estimate

STEEPEST = 2.0
"""The most that a model is taken to slow down for each part that the anchor does."""
_LEAST_FOR_SLOPE = 5
_LEAST_FOR_DRIFT = 4
_FREEDOM_PER_CHANGE = 2 / 3  # neighbouring changes share a run
_BEYOND_WORST = 1.25  # the next outlier may be larger than the few that a history holds
_FARTHEST = 50.0

_Values = NDArray[np.float64]


@dataclass(frozen=True)
class Change:
    """The change from one run to another, as a difference of logarithms."""

    value: float
    anchor: float | None = None
    """The change that the metric would make if it followed the anchor in full."""


class Noise(NamedTuple):
    """An estimate of a variance, and its degrees of freedom."""

    variance: float
    freedom: float


NO_NOISE = Noise(0.0, 1.0)


def combine(*parts: Noise) -> Noise:
    """Add independent variances, with Satterthwaite's degrees of freedom."""
    total = sum(part.variance for part in parts)
    spread = sum(part.variance**2 / part.freedom for part in parts)
    return Noise(total, total**2 / spread) if spread else NO_NOISE


def run_to_run(
    new: Change, history: Sequence[Change], within: Noise, alpha: float, runs_apart: int = 1
) -> Estimate:
    """Give the interval of a new change from the case's past ones, which are in order of time.

    `within` is the noise that the processes of the new change's two runs show. The past changes
    are between neighbouring runs, and the new one spans `runs_apart` such changes.
    """
    alpha /= 2  # the other half is for a run that is more disturbed than any in the history
    anchored = [(past.value, past.anchor) for past in history if past.anchor is not None]
    if new.anchor is not None and len(anchored) >= _LEAST_FOR_SLOPE:
        values, anchors = np.array(anchored).T
        if leverage := float(anchors @ anchors):
            slope = float(np.clip(values @ anchors / leverage, 0, STEEPEST))
            widening = math.sqrt(1 + new.anchor**2 / leverage / _FREEDOM_PER_CHANGE)
            residuals = (values - slope * anchors) * widening
            noise = _noise(residuals, len(values) - 1, runs_apart)
            noise = noise._replace(variance=max(noise.variance, within.variance))
            return _around(new.value - slope * new.anchor, _reach(noise, residuals, alpha))
    values = np.array([past.value for past in history])
    noise = _noise(values, len(values), runs_apart)
    noise = noise._replace(variance=max(noise.variance, within.variance))
    return _uncorrected(new, _reach(noise, values, alpha))


def from_anchor(
    new: Change, anchor_history: Sequence[Change], within: Noise, alpha: float, runs_apart: int = 1
) -> Estimate:
    """Give the interval for a case with no history: the machine's noise, and its processes' own."""
    values = np.array([past.value for past in anchor_history])
    if new.anchor is None:  # nothing shows how the machine changed, so allow for the most
        values = values * STEEPEST
    noise = combine(_noise(values, len(values), runs_apart), within)
    return _uncorrected(new, _reach(noise, values, alpha))


def _noise(changes: _Values, independent: int, runs_apart: int) -> Noise:
    """Estimate the variance of a change over `runs_apart` runs."""
    near = Noise(float(changes @ changes) / independent, independent * _FREEDOM_PER_CHANGE)
    return combine(near, _drift(changes, runs_apart)) if near.variance else near


def _drift(changes: _Values, runs_apart: int) -> Noise:
    """Estimate the variance that slow drift adds, from how changes grow over several runs."""
    if runs_apart == 1:
        return NO_NOISE
    if len(changes) < _LEAST_FOR_DRIFT:  # too few to tell, so every change is taken to last
        return Noise(float(np.mean(changes**2)) * (runs_apart - 1), 1)
    most = np.sort(np.abs(changes))[-2]  # one step is no drift
    clipped, span = np.clip(changes, -most, most), min(runs_apart, len(changes) // 2)
    far = np.convolve(clipped, np.ones(span), "valid")
    growth = max(float(np.mean(far**2) - np.mean(clipped**2)), 0) / (span - 1)
    return Noise(growth * (runs_apart - 1), len(changes) / span * _FREEDOM_PER_CHANGE)


def _reach(noise: Noise, changes: _Values, alpha: float) -> float:
    """Return half the width of a t interval, widened to hold the history's worst outlier.

    A disturbed run is further out than a t interval expects. It shows as two opposite changes, or
    as one at either end of the history. A single change elsewhere is a step, and no outlier.
    """
    sizes = np.abs(changes)
    outliers = np.minimum(sizes[1:], sizes[:-1])[changes[1:] * changes[:-1] < 0]
    quantile = float(stdtrit(max(noise.freedom, 1), 1 - alpha / 2))
    worst = float(max(sizes[0], sizes[-1], *outliers))
    return max(quantile * math.sqrt(noise.variance), _BEYOND_WORST * worst)


def _uncorrected(new: Change, reach: float) -> Estimate:
    """Allow for the model following the anchor fully or not at all, since that is unknown."""
    shift = (new.anchor or 0) / 2
    return replace(_around(new.value - shift, reach + abs(shift)), value=math.exp(new.value))


def _around(centre: float, reach: float) -> Estimate:
    if reach > _FARTHEST:
        return Estimate(math.exp(centre))
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))
