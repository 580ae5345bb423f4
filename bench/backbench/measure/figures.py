"""Turns a measurement's turns into figures. A workload with its own rules has a subclass."""

import statistics
from typing import ClassVar

from backbench.measure.forms import Measurement
from backbench.records.metrics import THROUGHPUT, Metric, Summary
from backbench.records.row import OfGeneration
from backbench.records.schema import CaseRecord
from backbench.stats.intervals import (
    Estimate,
    latency_ms,
    percentile_ms,
    share_of_time,
    throughput_per_s,
)
from backbench.stats.looks import MIN_PROCESSES, run_alpha
from backbench_runners.timing import Block


class Figures:
    """The figures of single calls, and of calls in flight."""

    wanted_processes: ClassVar[int] = MIN_PROCESSES
    """How many processes a useful interval takes. A case may go over its budget to get them."""

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self.case, self.blocks = measurement.prepared.case, measurement.blocks

    @property
    def lengths(self) -> OfGeneration:
        """Its numbers of tokens, on which a metric may depend."""
        return OfGeneration()

    def why_no_latency(self) -> tuple[str, str] | None:
        """Give a reason's code and text if the samples carry no figure, however many there are."""
        return None

    def is_comparable(self, metric: Metric) -> bool:
        """Say whether the figure is a result, which sampling must pin down and `ab` may judge."""
        return True

    def items_per_call(self, metric: Metric) -> int | None:
        """Count what one call adds to a rate. None means that the case has no such rate."""
        if metric is not THROUGHPUT or self.blocks[0].calls_per_s is None:
            return None
        return self.case.point.sizes.get(self.case.of_workload.batch_dim or "", 1)

    def completed(self, record: CaseRecord) -> CaseRecord:
        """Add what only this workload has to a record that has its metrics."""
        return record

    def turns(self, metric: Metric) -> list[Block]:
        return list(metric.turns(self.blocks, self.lengths))

    def estimate(self, metric: Metric, alpha: float | None = None) -> Estimate | None:
        """Give the figure of a metric that timing yields, or None if the measurement lacks it."""
        if metric.follows_outputs or not metric.applies_to(self.lengths):
            return None
        if metric.summary is Summary.OF_CYCLES:
            return None  # it has a pass of its own, after the timing
        if metric.summary is Summary.PER_PROCESS:
            return self._of_processes(metric)
        if self.why_no_latency():
            return None
        stopped_early = self.measurement.stop_reason == "precision"
        alpha = alpha or run_alpha(len(self.measurement.processes), stopped_early)
        if metric.summary is Summary.RATE:
            items = self.items_per_call(metric)
            return throughput_per_s(self.blocks, items, alpha) if items else None
        turns = self.turns(metric)
        if metric.summary is Summary.SHARE:
            return Estimate(share_of_time(turns, self.blocks))
        if metric.summary is Summary.PERCENTILE:
            value = percentile_ms(turns, metric.percentile)
            return None if value is None else Estimate(value)
        median = latency_ms(turns, alpha)
        return _per_s(median) if metric.summary is Summary.INVERSE else median

    def _of_processes(self, metric: Metric) -> Estimate | None:
        # A process that compiled the model and one that loaded the compiled model don't average.
        processes = self.measurement.processes
        alike = (process for process in processes if process.cache_hit == processes[-1].cache_hit)
        values = [getattr(process, metric.field) for process in alike]
        return None if None in values else Estimate(statistics.median(values))


def _per_s(time_ms: Estimate) -> Estimate:
    if not (time_ms.lo and time_ms.hi):
        return Estimate(1000 / time_ms.value)
    return Estimate(1000 / time_ms.value, 1000 / time_ms.hi, 1000 / time_ms.lo)
