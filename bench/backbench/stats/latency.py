"""Latency and speed-up. The process is the unit: calls within one are not independent."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

MIN_PROCESSES = 3
_CONFIDENCE = 0.95
_FARTHEST = 50.0


@dataclass(frozen=True)
class Block:
    """One contender's turn in one round."""

    process: int
    round: int
    samples_ns: list[int]
    calls_per_s: float | None = None
    """Under load: of all requests together."""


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
    """The median of the processes' medians, with a t interval on their logarithms."""
    median = float(np.median(_process_medians(blocks))) / 1e6
    mean = mean_ratio(_process_logs(blocks))
    if mean.lo is None or mean.hi is None:
        return Estimate(median)
    return Estimate(median, min(mean.lo / 1e6, median), max(mean.hi / 1e6, median))


def throughput_per_s(blocks: Sequence[Block], items: int) -> Estimate:
    """Of each process's mean rate: unlike a latency, a rate counts every stall."""
    rates = defaultdict(list)
    for block in blocks:
        rates[block.process].append(items * (block.calls_per_s or 0))
    return mean_ratio([math.log(float(np.mean(some))) for some in rates.values()])


def percentile_ms(blocks: Sequence[Block], share: float) -> float | None:
    """None unless, with 95% confidence, some sample lies beyond it: 29 for p90, 299 for p99."""
    samples = [sample for block in blocks for sample in block.samples_ns]
    if share ** len(samples) > 1 - _CONFIDENCE:
        return None
    return float(np.quantile(samples, share)) / 1e6


def paired_ratio(top: Sequence[Block], bottom: Sequence[Block]) -> Estimate:
    """The ratio of two interleaved contenders' times."""
    return mean_ratio(paired_logs(top, bottom))


def paired_logs(top: Sequence[Block], bottom: Sequence[Block]) -> list[float]:
    """The ratio's logarithm in each pair of processes. Drift cancels within each round."""
    below = {(block.process, block.round): block for block in bottom}
    by_process = defaultdict(list)
    for block in top:
        if other := below.get((block.process, block.round)):
            ratio = _log_median(block.samples_ns) - _log_median(other.samples_ns)
            by_process[block.process].append(ratio)
    return [float(np.median(ratios)) for ratios in by_process.values()]


def unpaired_ratio(top: Sequence[Block], bottom: Sequence[Block]) -> Estimate:
    """Welch's interval. It can't see drift between the two measurements."""
    sides = [_process_logs(top), _process_logs(bottom)]
    centre = float(np.mean(sides[0]) - np.mean(sides[1]))
    if min(map(len, sides)) < MIN_PROCESSES:
        return Estimate(math.exp(centre))
    variances = [float(np.var(side, ddof=1)) / len(side) for side in sides]
    spread = sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    return _interval(
        centre, math.sqrt(sum(variances)), sum(variances) ** 2 / spread if spread else 1
    )


def standard_error(blocks: Sequence[Block]) -> float | None:
    """Of the latency's logarithm."""
    logs = _process_logs(blocks)
    return float(np.std(logs, ddof=1)) / math.sqrt(len(logs)) if logs[MIN_PROCESSES - 1 :] else None


def _log_median(samples_ns: Sequence[float]) -> float:
    return math.log(max(float(np.median(samples_ns)), 1.0))


def _process_logs(blocks: Sequence[Block]) -> list[float]:
    return [_log_median([median]) for median in _process_medians(blocks)]


def _process_medians(blocks: Sequence[Block]) -> list[float]:
    by_process: dict[int, list[int]] = defaultdict(list)
    for block in blocks:
        by_process[block.process] += block.samples_ns
    return [float(np.median(samples)) for samples in by_process.values()]


def mean_ratio(logs: Sequence[float], alpha: float = 1 - _CONFIDENCE) -> Estimate:
    """A t interval, for a number of logarithms that was not chosen by looking at them."""
    centre = float(np.mean(logs))
    if len(logs) < MIN_PROCESSES:
        return Estimate(math.exp(centre))
    error = float(np.std(logs, ddof=1)) / math.sqrt(len(logs))
    return _interval(centre, error, len(logs) - 1, alpha)


def _interval(
    centre: float, standard_error: float, freedom: float, alpha: float = 1 - _CONFIDENCE
) -> Estimate:
    return around(centre, float(stdtrit(freedom, 1 - alpha / 2)) * standard_error)


def around(centre: float, reach: float) -> Estimate:
    """From logarithms. An interval that reaches everywhere is none."""
    if reach > _FARTHEST:
        return Estimate(math.exp(centre))
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))
