"""Finds the runs at which a series steps to another level. Values are logarithms."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, stdtrit

from backbench.stats.run_to_run import STEEPEST

Values = NDArray[np.float64]

LEAST_RUNS = 3
"""The runs that a step needs on each side. Fewer are an outlier."""
ALPHA = 0.002
"""The chance that the test after the search confirms a false step in a series."""
_LEAST_NOISE = 1e-3
_OUTLYING = 4  # in standard deviations of the usual noise
_FAR_OUT = 5  # which normal noise does not reach
_WINDOW = 1000  # where nothing changes, the search takes quadratic time
_MARGIN = 100
_TRIED_LENGTHS = sorted({round(LEAST_RUNS * 1.2**power) for power in range(34)})
_MOST_PERSISTENCE = 0.9


@dataclass(frozen=True)
class Segments:
    starts: list[int]
    """The first index of each level but the first."""
    levels: list[float]
    corrected: Values
    """The series, less the part that the anchor explains."""


@dataclass(frozen=True)
class _Criteria:
    least: float
    """The least step, as a difference of logarithms."""
    floor: float
    alpha: float

    def admit(self, values: Values) -> bool:
        """Say whether a series is long enough, and varies enough, to have a step."""
        low, high = float(values.min()), float(values.max())
        is_wide = high - low >= self.least and math.exp(high) - math.exp(low) >= self.floor
        return is_wide and len(values) >= 2 * LEAST_RUNS


def find(
    values: Values,
    threshold: float,
    anchors: Values | None = None,
    breaks: Sequence[int] = (),
    floor: float = 0.0,
    alpha: float = ALPHA,
) -> Segments:
    """Find steps of at least `threshold`, and of `floor` in the metric's own unit.

    With anchors, leave out the steps of the machine itself. `breaks` has the first index of each
    new kind of anchor. Times of different kinds are never compared, so a step at a break must show
    in the values as they were measured.
    """
    criteria = _Criteria(math.log1p(threshold), floor, alpha)
    if anchors is None or not breaks:
        return _find(values, criteria, anchors)
    measured = _find(values, criteria, None)
    rises = dict(zip(measured.starts, np.diff(measured.levels), strict=True))
    corrected, starts = values.copy(), set(measured.starts)
    level, shift = None, 0.0
    for low, high in itertools.pairwise([0, *breaks, len(values)]):
        if high - low < 2 * LEAST_RUNS:
            corrected[low:high] += shift
            level = None
            continue
        own = _find(values[low:high], criteria, anchors[low:high])
        starts.difference_update(range(low + LEAST_RUNS, high - LEAST_RUNS + 1))
        if level is not None:  # join the two stretches by the step that was measured, if any
            near = (rise for start, rise in rises.items() if abs(start - low) < LEAST_RUNS)
            shift = level + sum(near) - own.levels[0]
        for start in own.starts:
            starts.difference_update(range(low + start - LEAST_RUNS + 1, low + start + LEAST_RUNS))
            starts.add(low + start)
        corrected[low:high], level = own.corrected + shift, own.levels[-1] + shift
    return _segments(corrected + np.median(values - corrected), sorted(starts))


def _segments(corrected: Values, starts: list[int]) -> Segments:
    levels = [_median(corrected[low:high]) for low, high in itertools.pairwise([0, *starts, None])]
    return Segments(starts, levels, corrected)


def _median(values: Values) -> float:
    """Return the median. NumPy's own takes ten times as long on a short series."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _find(values: Values, criteria: _Criteria, anchors: Values | None) -> Segments:
    drift = np.zeros_like(values) if anchors is None else anchors - _median(anchors)
    corrected = values - _slope(values, drift) * drift
    starts: list[int] = []
    if criteria.admit(corrected):
        from scipy.ndimage import median_filter

        noise = _noise(corrected)
        local = median_filter(corrected, 2 * LEAST_RUNS - 1, mode="mirror")
        smoothed = np.where(np.abs(corrected - local) > _OUTLYING * noise, local, corrected)
        starts = _confirm(smoothed, corrected, noise, _search(smoothed / noise), criteria)
        around = zip([0, *starts], starts, [*starts[1:], len(values)], strict=False)
        starts = [
            start
            for low, start, high in around
            if not _is_drift(values[low:high], corrected[low:high], drift[low:high], start - low)
        ]
    return _above_floor(_segments(corrected, starts), criteria.floor)


def _above_floor(found: Segments, floor: float) -> Segments:
    """Drop the smallest steps until each reaches the floor."""
    while found.starts and (sizes := np.abs(np.diff(np.exp(found.levels)))).min() < floor:
        smallest = found.starts[int(sizes.argmin())]
        found = _segments(found.corrected, [start for start in found.starts if start != smallest])
    return found


def _slope(values: Values, drift: Values) -> float:
    """Estimate how far the series follows the anchor. A step is an outlier, and is set aside."""
    rises, runs = np.diff(values), np.diff(drift)
    if len(runs) < 2 * LEAST_RUNS - 1 or not runs.any():
        return 0.0
    slopes = np.linspace(0, STEEPEST, 41)
    sample = slice(-_WINDOW, None)
    rough = slopes[np.abs(rises[sample] - np.outer(slopes, runs[sample])).sum(axis=1).argmin()]
    misses = np.abs(rises - rough * runs)
    usual = misses <= 5 * _median(misses)
    leverage = runs[usual] @ runs[usual]
    return float(np.clip(rises[usual] @ runs[usual] / leverage, 0, STEEPEST)) if leverage else 0.0


def _noise(values: Values) -> float:
    jumps = np.abs(np.diff(values))
    usual = jumps[jumps <= 5 * _median(jumps)]
    return max(math.sqrt(float(np.mean(usual**2)) / 2), _LEAST_NOISE)


def _search(scaled: Values) -> list[int]:
    """Search for steps with PELT, in overlapping windows."""
    starts: set[int] = set()
    for first in range(0, len(scaled), _WINDOW):
        low = max(first - _MARGIN, 0)
        window = scaled[low : first + _WINDOW + _MARGIN]
        window, penalty = window - window.mean(), 3 * math.log(len(window))
        if len(window) > _WINDOW // 4 and _is_flat(window, penalty):
            continue
        from ruptures import KernelCPD  # slow to import, and most reports have no series to search

        search = KernelCPD("linear", min_size=LEAST_RUNS).fit(window)
        found = (low + int(end) for end in search.predict(pen=penalty)[:-1])
        # A step at a window's edge may be found on both sides of it. `_confirm` drops one.
        starts.update(s for s in found if first - LEAST_RUNS <= s < first + _WINDOW + LEAST_RUNS)
    return sorted(starts)


def _is_flat(centred: Values, penalty: float) -> bool:
    """Say whether PELT would find nothing, in a small part of the time that PELT takes.

    A level of its own saves a segment its sum squared, over its length. No steps can pay their
    penalties if no inner segment saves a whole penalty, and none at either end saves half of one.
    Only some lengths of inner segments are tried, so a margin is left for the others.
    """
    sums, lengths = np.cumsum([0, *centred.tolist()]), np.arange(1, len(centred))
    if (sums[1:-1] ** 2 / np.minimum(lengths, lengths[::-1])).max() >= penalty / 2:
        return False
    return all(
        np.abs(sums[length:] - sums[:-length]).max() ** 2 / length < 0.85 * penalty
        for length in _TRIED_LENGTHS
        if length < len(centred)
    )


def _confirm(
    values: Values, with_outliers: Values, noise: float, candidates: list[int], criteria: _Criteria
) -> list[int]:
    """Drop the weakest steps until each is significant, and large enough to matter."""
    alpha = criteria.alpha / (len(values) - 2 * LEAST_RUNS + 1)  # for each place that one can have
    starts = np.array(candidates, int)
    while len(starts):
        edges = np.array([0, *starts, len(values)])
        sizes = np.diff(edges)
        means = np.add.reduceat(values, edges[:-1]) / sizes
        residuals = values - np.repeat(means, sizes)
        freedom = len(values) - len(sizes)
        variance = max(float(residuals @ residuals) / freedom, _LEAST_NOISE**2)
        # Noise that lasts from one run to the next makes a level look surer than it is.
        lasting = float(residuals[1:] @ residuals[:-1]) / freedom / variance
        lasting = min(max(lasting, 0) * (1 + 2 * len(sizes) / freedom), _MOST_PERSISTENCE)
        variance *= (1 + lasting) / (1 - lasting)
        steps = np.abs(np.diff(means))
        needed = stdtrit(freedom, 1 - alpha / 2)
        errors = np.sqrt(variance * (1 / sizes[1:] + 1 / sizes[:-1]))
        strength = np.minimum(steps / errors / needed, steps / max(criteria.least, _LEAST_NOISE))
        chance = _chance_of_outliers(with_outliers, edges, means, noise)
        strength = np.minimum(strength, np.log(chance.clip(1e-300)) / math.log(alpha))
        if strength.min() >= 1:
            break
        beside = np.pad(strength, 1, constant_values=np.inf)
        starts = starts[(strength >= 1) | (strength > beside[:-2]) | (strength >= beside[2:])]
    return [int(start) for start in starts]


def _chance_of_outliers(
    values: Values, edges: NDArray[np.int_], levels: Values, noise: float
) -> Values:
    """Give the chance that each step is only outliers that came close together.

    Tails and load times often have them. A run counts if it is past the middle of the step, and
    the whole series says how often a run is that far from its own level. With no outlier in the
    step's direction, the chance is 0.
    """
    sizes, rises = np.diff(edges), np.diff(levels)
    residuals, chances = values - np.repeat(levels, sizes), []
    ordered = {sign: np.sort(sign * residuals) for sign in (1, -1)}
    for at, rise in enumerate(rises.tolist()):
        chance, half = 0.0, abs(rise) / 2
        for own, sign in (at + 1, 1 if rise > 0 else -1), (at, -1 if rise > 0 else 1):
            if ordered[sign][-1] > _FAR_OUT * noise:
                far = len(values) - int(np.searchsorted(ordered[sign], half))
                share = min(far / (len(values) - sizes[own]), 1)
                past = np.count_nonzero(sign * residuals[edges[own] : edges[own + 1]] > -half)
                chance = max(chance, float(bdtrc(past - 1, sizes[own], share)))
        chances.append(chance)
    return np.array(chances)


def _is_drift(values: Values, corrected: Values, drift: Values, start: int) -> bool:
    """Say whether the anchor stepped too, and so either explains the step or has made it."""
    parts = drift[:start], drift[start:]
    error = math.sqrt(sum(np.var(part, ddof=1) / len(part) for part in parts if len(part) > 1))

    def step(series: Values) -> float:
        return float(np.mean(series[start:]) - np.mean(series[:start]))

    if abs(step(drift)) <= 3 * error or not step(corrected):
        return False
    return any(step(other) / step(corrected) < 0.5 for other in (values, values - drift))
