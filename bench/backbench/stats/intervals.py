"""Estimates of latency, throughput and ratios, with their intervals.

The process is the unit, because the calls within one are not independent.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from backbench.grouping import group_by
from backbench_runners.timing import Block

MIN_PROCESSES = 3
_ALPHA = 1 - 0.95  # for intervals with 95% confidence
_FARTHEST = 50.0
ALPHA = 0.05
"""The chance that any interval of one metric, in a whole comparison, misses its true ratio."""
_PRIOR_PRECISION = 0.5  # makes the interval narrowest for the 5 to 15 pairs that a budget buys
_LEAST_FOR_SLOPE = 5
STEEPEST = 2.0
"""The most that a model is taken to slow down for each part that the anchor does."""
_FREEDOM_PER_CHANGE = 2 / 3  # neighbouring changes share a run


@dataclass(frozen=True)
class Estimate:
    """A value and its interval, which is None when there are too few processes."""

    value: float
    lo: float | None = None
    hi: float | None = None

    def within(self, tolerance: float) -> bool:
        if self.lo is None or self.hi is None:
            return False
        return max(self.hi - self.value, self.value - self.lo) <= tolerance * self.value


def latency_ms(blocks: Sequence[Block]) -> Estimate:
    """Return the median of the processes' medians, with a t interval on their logarithms."""
    median = float(np.median(_process_medians(blocks))) / 1e6
    mean = mean_ratio(process_logs(blocks))
    if mean.lo is None or mean.hi is None:
        return Estimate(median)
    return Estimate(median, min(mean.lo / 1e6, median), max(mean.hi / 1e6, median))


def throughput_per_s(blocks: Sequence[Block], items: int) -> Estimate:
    """Give the geometric mean of the processes' mean rates, in which every stall counts."""
    by_process = group_by(blocks, lambda block: block.process).values()
    rates = [np.mean([block.calls_per_s or 0 for block in own]) for own in by_process]
    return mean_ratio([math.log(items * rate) for rate in rates])


def percentile_ms(blocks: Sequence[Block], share: float) -> float | None:
    """Return a percentile if, with 95% confidence, some sample lies beyond it.

    That takes 29 samples for p90, and 299 for p99.
    """
    samples = [sample for block in blocks for sample in block.samples_ns]
    if share ** len(samples) > _ALPHA:
        return None
    return float(np.quantile(samples, share)) / 1e6


def paired_logs(top: Sequence[Block], bottom: Sequence[Block]) -> list[float]:
    """Return the ratio's logarithm in each pair of processes. Drift cancels within each round."""
    below = {(block.process, block.round): block for block in bottom}
    by_process = defaultdict(list)
    for block in top:
        if other := below.get((block.process, block.round)):
            ratio = _log_median(block.samples_ns) - _log_median(other.samples_ns)
            by_process[block.process].append(ratio)
    return [float(np.median(ratios)) for ratios in by_process.values()]


def unpaired_ratio(top: Sequence[Block], bottom: Sequence[Block]) -> Estimate:
    """Return the ratio with Welch's interval, which can't see drift between the two sides."""
    sides = [process_logs(top), process_logs(bottom)]
    centre = float(np.mean(sides[0]) - np.mean(sides[1]))
    if min(map(len, sides)) < MIN_PROCESSES:
        return Estimate(math.exp(centre))
    variances = [float(np.var(side, ddof=1)) / len(side) for side in sides]
    spread = sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1
    return _around(centre, _reach(math.sqrt(sum(variances)), freedom))


def standard_error(logs: Sequence[float]) -> float | None:
    """Return the standard error of the processes' mean, if there are enough of them."""
    if len(logs) < MIN_PROCESSES:
        return None
    return float(np.std(logs, ddof=1)) / math.sqrt(len(logs))


def process_logs(blocks: Sequence[Block]) -> list[float]:
    return [_log_median([median]) for median in _process_medians(blocks)]


def _log_median(samples_ns: Sequence[float]) -> float:
    return math.log(max(float(np.median(samples_ns)), 1.0))


def _process_medians(blocks: Sequence[Block]) -> list[float]:
    by_process = group_by(blocks, lambda block: block.process).values()
    return [float(np.median([ns for one in own for ns in one.samples_ns])) for own in by_process]


def mean_ratio(logs: Sequence[float], alpha: float = _ALPHA) -> Estimate:
    """Return a t interval. The number of logarithms must not be chosen by looking at them."""
    error = standard_error(logs)
    reach = math.inf if error is None else _reach(error, len(logs) - 1, alpha)
    return _around(float(np.mean(logs)), reach)


def _reach(error: float, freedom: float, alpha: float = _ALPHA) -> float:
    """Return half the width of a t interval."""
    return error * float(stdtrit(max(freedom, 1), 1 - alpha / 2))


def _around(centre: float, reach: float) -> Estimate:
    """Make an estimate from logarithms. An interval that reaches everywhere is left out."""
    if reach > _FARTHEST:
        return Estimate(math.exp(centre))
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))


def sequential_ratio(logs: Sequence[float], alpha: float, is_last: bool) -> Estimate:
    """Return the interval for one look at the pairs of processes measured so far.

    Half of `alpha` covers all the early looks. The other half covers the last, which is a plain t
    interval, because the budget and not the values has chosen their number.
    """
    return (mean_ratio if is_last else anytime_ratio)(logs, alpha / 2)


def anytime_ratio(logs: Sequence[float], alpha: float) -> Estimate:
    """Return a confidence sequence for the mean of normal values whose variance is unknown.

    With probability 1 - alpha it holds the mean at every length at once, so stopping as soon as it
    decides adds no false alarms. It is the Gaussian-mixture t-test martingale, inverted (Wang and
    Ramdas, "Anytime-valid t-tests and confidence sequences for Gaussian means", 2023).
    """
    count, weight = len(logs), len(logs) + _PRIOR_PRECISION
    level = (alpha**2 * _PRIOR_PRECISION / weight) ** (1 / count)
    room = weight * level - _PRIOR_PRECISION
    reach = float(np.std(logs)) * math.sqrt(weight * (1 - level) / room) if room > 0 else math.inf
    return _around(float(np.mean(logs)), reach)


@dataclass(frozen=True)
class Change:
    """The change from one run to another, as a difference of logarithms."""

    value: float
    anchor: float | None = None


def run_to_run(new: Change, history: Sequence[Change], own_error: float, alpha: float) -> Estimate:
    """Give the interval of a new change from past ones. `own_error` is that within its runs."""
    anchored = [(past.value, past.anchor) for past in history if past.anchor is not None]
    if new.anchor is not None and len(anchored) >= _LEAST_FOR_SLOPE:
        values, anchors = np.array(anchored).T
        if leverage := float(anchors @ anchors):
            slope = float(np.clip(values @ anchors / leverage, 0, STEEPEST))
            variance = float(np.sum((values - slope * anchors) ** 2)) / (len(values) - 1)
            error = max(math.sqrt(variance * (1 + new.anchor**2 / leverage)), own_error)
            reach = _reach(error, (len(values) - 1) * _FREEDOM_PER_CHANGE, alpha)
            return _around(new.value - slope * new.anchor, reach)
    error = max(math.sqrt(float(np.mean([past.value**2 for past in history]))), own_error)
    # How far the model follows the anchor is unknown, so the interval allows all or nothing.
    shift = (new.anchor or 0) / 2
    reach = _reach(error, len(history) * _FREEDOM_PER_CHANGE, alpha) + abs(shift)
    return replace(_around(new.value - shift, reach), value=math.exp(new.value))
