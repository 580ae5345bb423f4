"""The one table of metrics. Rows, verdicts, trends, exports, charts and docs/metrics.md read it."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from backbench.wording import number, whole


class Summary(enum.Enum):
    """How a metric's samples are summed up. Each value completes "The figure is ..."."""

    MEDIAN = "the median of the processes' median calls, with a 95% interval"
    PERCENTILE = "a percentile of all calls, if there are enough to carry it"
    RATE = "the geometric mean of the processes' rates, with a 95% interval"
    PER_PROCESS = "the median of one reading in each process"
    WORST_SAMPLE = "the worst output of the worst sample"
    OF_TASK = "the task's score over all judged samples"


@dataclass(frozen=True, kw_only=True)
class Metric:
    field: str
    """Its column in the case table. A `PER_PROCESS` metric is a field of `Process` too."""
    title: str
    """What heads its column in a report."""
    name: str
    """What verdicts call it. Metrics with one name share a verdict, which is the worst."""
    unit: str
    summary: Summary
    better: Literal["lower", "higher"] = "lower"
    threshold: float | None = None
    """The least change that counts, as a share of the base. Without one it is not judged."""
    floor: float = 0.0
    """A smaller change, in the metric's unit, never counts."""
    is_main: bool = False
    """Whether a comparison is undecided while this metric is. The others are noisier."""
    interval: tuple[str, str] | None = None
    """The columns that hold the ends of its interval."""
    percentile: float = 0.0
    convert: Callable[[float], float] = float
    """Turns the column's value into the unit."""
    follows_anchor: bool = False
    """Whether it gets worse when the whole machine slows down."""
    is_of_worker: bool = False
    """Whether it describes the worker's process, and so says nothing of an estimated case."""
    is_of_cold_start: bool = False
    """Whether it times work that a cached, compiled model saves."""
    exported_as: tuple[str, str] | None = None
    """Its name and unit in other tools' formats, if they are not the ones above."""

    def value(self, row: Any) -> float | None:
        """Read the metric from a `Row`, or from the history's `ShortRow`."""
        stored = getattr(row, self.field)
        if stored is None or (self.is_of_worker and row.timing == "estimated"):
            return None
        return self.convert(stored)

    def is_comparable(self, row: Any) -> bool:
        """Say whether a change in it counts. Latencies at two highest rates don't compare."""
        is_latency = self.summary in (Summary.MEDIAN, Summary.PERCENTILE)
        return not (is_latency and row.max_rate_per_s)

    def is_cached(self, row: Any) -> bool:
        """Say whether a cache hit shaped the figure. Only rows that agree in this are compared."""
        if not row.cache_hit:
            return False
        # A model with a compile time is built in another process, which costs the worker no memory.
        return self.is_of_cold_start or (self.is_of_worker and row.compile_ms is None)

    @property
    def follows_outputs(self) -> bool:
        """Whether the outputs decide it, so that it has no noise and is never an estimate."""
        return self.summary in (Summary.WORST_SAMPLE, Summary.OF_TASK)

    @property
    def anchor_sign(self) -> int:
        """1 if it rises with the anchor's time, -1 if it falls, and 0 if it does neither."""
        if not self.follows_anchor:
            return 0
        return 1 if self.better == "lower" else -1

    def write(self, value: float | None) -> str:
        return whole(value) if self.unit.startswith("MiB") else number(value)

    def is_worse(self, rose: bool) -> bool:
        return rose == (self.better == "lower")


def relative_error(sqnr_db: float) -> float:
    """Convert an SQNR to a relative RMS error, of at least what fp32's rounding can reach."""
    return max(10 ** (-sqnr_db / 20), 1e-5)


_tail = partial(Metric, unit="ms", summary=Summary.PERCENTILE, follows_anchor=True)
_of_worker = partial(Metric, summary=Summary.PER_PROCESS, is_of_worker=True)
_cold_start = partial(_of_worker, unit="ms", floor=10, follows_anchor=True, is_of_cold_start=True)
LATENCY = Metric(
    field="latency_ms",
    title="Latency",
    name="latency",
    unit="ms",
    summary=Summary.MEDIAN,
    threshold=0.02,
    is_main=True,
    interval=("latency_lo_ms", "latency_hi_ms"),
    follows_anchor=True,
)
THROUGHPUT = Metric(
    field="throughput_per_s",
    title="Items per s",
    name="throughput",
    unit="items/s",
    summary=Summary.RATE,
    better="higher",
    threshold=0.02,
    is_main=True,
    interval=("throughput_lo_per_s", "throughput_hi_per_s"),
    follows_anchor=True,
)
MAX_RATE = replace(
    THROUGHPUT,
    field="max_rate_per_s",
    title="Highest rate per s",
    unit="requests/s",
    interval=("max_rate_lo_per_s", "max_rate_hi_per_s"),
    exported_as=("max-rate", "requests/s"),
)
PEAK_MEMORY = _of_worker(
    field="peak_rss_mib",
    title="Peak MiB",
    name="memory",
    unit="MiB",
    threshold=0.05,
    floor=10,
    is_main=True,
    exported_as=("peak-memory", "MiB"),
)
STEADY_MEMORY = replace(
    PEAK_MEMORY,
    field="steady_rss_mib",
    title="Steady MiB",
    name="steady-memory",
    is_main=False,
    exported_as=None,
)
DEVICE_MEMORY = replace(
    PEAK_MEMORY,
    field="device_mem_mib",
    title="Device MiB",
    unit="MiB on the device",
    is_of_worker=False,
    exported_as=("device-memory", "MiB"),
)
ERROR = Metric(
    field="sqnr_db",
    title="Error",
    name="accuracy",
    unit="relative RMS error",
    summary=Summary.WORST_SAMPLE,
    threshold=0.25,
    is_main=True,
    convert=relative_error,
    exported_as=("error", "relative RMS"),
)
TASK_SCORE = Metric(
    field="task_score",
    title="Score",
    name="task-score",
    unit="that of the task's metric",
    summary=Summary.OF_TASK,
    better="higher",
    threshold=0.01,
    is_main=True,
)
METRICS = [
    LATENCY,
    _tail(field="p90_ms", title="p90 ms", name="p90", percentile=0.9, threshold=0.1),
    _tail(field="p99_ms", title="p99 ms", name="p99", percentile=0.99, threshold=0.25),
    THROUGHPUT,
    MAX_RATE,
    _cold_start(field="load_ms", title="Load ms", name="load", threshold=0.2),
    _cold_start(field="first_call_ms", title="First call ms", name="first-call", threshold=0.25),
    PEAK_MEMORY,
    STEADY_MEMORY,
    DEVICE_MEMORY,
    ERROR,
    TASK_SCORE,
]


def of_task(row: Any) -> Metric:
    """Give `TASK_SCORE` the unit and the direction of a row's own task metric."""
    is_lower_better = row.task_metric == "perplexity"
    return replace(
        TASK_SCORE, unit=row.task_metric or "", better="lower" if is_lower_better else "higher"
    )


def judged_metrics() -> list[Metric]:
    """List the metrics that have a threshold in the table. `Thresholds.judged` heeds the user."""
    return [metric for metric in METRICS if metric.threshold is not None]


@dataclass(frozen=True)
class Thresholds:
    """The user's thresholds and floors by the metric's name, in place of the table's."""

    shares: dict[str, float] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)
    unjudged: frozenset[str] = frozenset()
    """The names of the metrics that the user has turned off."""

    def judged(self) -> list[Metric]:
        """List the metrics that get a verdict, in the table's order."""
        return [
            metric
            for metric in METRICS
            if metric.name not in self.unjudged
            and self.shares.get(metric.name, metric.threshold) is not None
        ]

    def of(self, metric: Metric, base: float = math.inf) -> float:
        """Return the least change that counts, as a share of the base's figure."""
        share = self.shares.get(metric.name, metric.threshold or 0)
        return max(share, self.floor_of(metric) / base)

    def floor_of(self, metric: Metric) -> float:
        return self.floors.get(metric.name, metric.floor)

    def share_of_alpha(self, metric: Metric) -> float:
        """Return a metric's part of the error rate, so that more metrics add no false alarms.

        A main metric has all of it. The others divide it between them.
        """
        return 1.0 if metric.is_main else 1 / sum(not other.is_main for other in self.judged())


UNSTEADY_RATE = "unsteady_rate"
"""The reason's code where a highest rate was found, but did not hold. It shows only noise."""


def is_overloaded(row: Any) -> bool:
    """Say whether a case with arrivals failed to keep up, or found no rate within its budget."""
    lacks_latency = row.service_ms is not None and row.latency_ms is None
    return lacks_latency and row.reason_code != UNSTEADY_RATE


def highest_peak_mib(row: Any) -> float | None:
    """Give the higher of the process's peak and the device's, which limits and goals count."""
    return max(filter(None, (row.device_mem_mib, PEAK_MEMORY.value(row))), default=None)
