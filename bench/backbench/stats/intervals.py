"""Estimates of latency, throughput and ratios, with their intervals.

The process is the unit, because the calls within one are not independent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backbench.grouping import group_by
from backbench.stats.looks import ALPHA, MIN_PROCESSES
from backbench_runners.timing import Block

_FARTHEST = 50.0
_MEDIAN_MARGIN = 0.75  # of the reach; the least that keeps the coverage in skewed simulations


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


def latency_ms(blocks: Sequence[Block], alpha: float = ALPHA) -> Estimate:
    """Return the median of the processes' medians, with a t interval on their logarithms.

    That interval is for their mean. Where a few slow processes pull the mean away from the median,
    it is extended so that it holds the median too.
    """
    median = float(np.median(_process_medians(blocks))) / 1e6
    mean = mean_ratio(process_logs(blocks), alpha)
    if mean.lo is None or mean.hi is None:
        return Estimate(median)
    margin = (mean.hi / mean.value) ** _MEDIAN_MARGIN
    return Estimate(
        median, min(mean.lo / 1e6, median / margin), max(mean.hi / 1e6, median * margin)
    )


def throughput_per_s(blocks: Sequence[Block], items: int, alpha: float = ALPHA) -> Estimate:
    """Give the geometric mean of the processes' mean rates, in which every stall counts."""
    by_process = group_by(blocks, lambda block: block.process).values()
    rates = [np.mean([block.calls_per_s or 0 for block in own]) for own in by_process]
    return mean_ratio([math.log(items * rate) for rate in rates], alpha)


def percentile_ms(blocks: Sequence[Block], share: float) -> float | None:
    """Return a percentile if, with 95% confidence, some sample lies beyond it.

    That takes 29 samples for p90, and 299 for p99.
    """
    samples = [sample for block in blocks for sample in block.samples_ns]
    if share ** len(samples) > ALPHA:
        return None
    return float(np.quantile(samples, share)) / 1e6


def share_of_time(parts: Sequence[Block], wholes: Sequence[Block]) -> float:
    part_ns, whole_ns = (sum(sum(one.samples_ns) for one in side) for side in (parts, wholes))
    return part_ns / max(whole_ns, 1)


def unpaired_ratio(top: Sequence[Block], bottom: Sequence[Block], alpha: float = ALPHA) -> Estimate:
    """Return the ratio with Welch's interval, which can't see drift between the two sides."""
    sides = [process_logs(top), process_logs(bottom)]
    centre = float(np.mean(sides[0]) - np.mean(sides[1]))
    if min(map(len, sides)) < MIN_PROCESSES:
        return Estimate(math.exp(centre))
    variances = [float(np.var(side, ddof=1)) / len(side) for side in sides]
    spread = sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1
    return _around(centre, _reach(math.sqrt(sum(variances)), freedom, alpha))


def standard_error(logs: Sequence[float]) -> float | None:
    """Return the standard error of the processes' mean, if there are enough of them."""
    if len(logs) < MIN_PROCESSES:
        return None
    return float(np.std(logs, ddof=1)) / math.sqrt(len(logs))


def process_logs(blocks: Sequence[Block]) -> list[float]:
    return [log_median([median]) for median in _process_medians(blocks)]


def log_median(samples_ns: Sequence[float]) -> float:
    return math.log(max(float(np.median(samples_ns)), 1.0))


def _process_medians(blocks: Sequence[Block]) -> list[float]:
    by_process = group_by(blocks, lambda block: block.process).values()
    return [float(np.median([ns for one in own for ns in one.samples_ns])) for own in by_process]


def mean_ratio(logs: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """Return a t interval. Where the values decided their own number, see `looks` for `alpha`."""
    error = standard_error(logs)
    reach = math.inf if error is None else _reach(error, len(logs) - 1, alpha)
    return _around(float(np.mean(logs)), reach)


def _reach(error: float, freedom: float, alpha: float = ALPHA) -> float:
    """Return half the width of a t interval."""
    from scipy.special import stdtrit  # a slow import, which a quick run doesn't need

    return error * float(stdtrit(max(freedom, 1), 1 - alpha / 2))


def _around(centre: float, reach: float) -> Estimate:
    """Make an estimate from logarithms. An interval that reaches everywhere is left out."""
    if reach > _FARTHEST:
        return Estimate(math.exp(centre))
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))
