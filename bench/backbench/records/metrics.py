"""The one table of metrics. Rows, verdicts, trends, exports, charts and the manual read it."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from backbench.records.metric import Metric as Metric
from backbench.records.metric import Summary as Summary
from backbench_runners.generation.loop import FIRST_TOKEN_LAP, RUNTIME_LAP
from backbench_runners.timing import Block


def relative_error(sqnr_db: float) -> float:
    """Convert an SQNR to a relative RMS error, of at least what fp32's rounding can reach."""
    return max(10 ** (-sqnr_db / 20), 1e-5)


def _first_token_ns(block: Block, new_tokens: int) -> list[int]:
    return (block.laps_ns or {})[FIRST_TOKEN_LAP]


def _per_token_ns(block: Block, new_tokens: int) -> list[int]:
    both = zip(block.samples_ns, _first_token_ns(block, new_tokens), strict=True)
    return [round((whole - first) / (new_tokens - 1)) for whole, first in both]


def _loop_ns(block: Block, new_tokens: int) -> list[int]:
    both = zip(block.samples_ns, (block.laps_ns or {})[RUNTIME_LAP], strict=True)
    return [whole - in_runtime for whole, in_runtime in both]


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
FIRST_TOKEN = replace(
    LATENCY,
    field="ttft_ms",
    title="First token ms",
    name="first-token",
    interval=("ttft_lo_ms", "ttft_hi_ms"),
    least_new_tokens=1,
    portion_ns=_first_token_ns,
)
PER_TOKEN = replace(
    LATENCY,
    field="tpot_ms",
    title="Per token ms",
    name="per-token",
    interval=("tpot_lo_ms", "tpot_hi_ms"),
    least_new_tokens=2,
    portion_ns=_per_token_ns,
)
TOKEN_RATE = replace(
    PER_TOKEN,
    field="tokens_per_s",
    title="Tokens per s",
    unit="tokens/s",
    summary=Summary.INVERSE,
    better="higher",
    threshold=None,
    is_main=False,
    interval=("tokens_lo_per_s", "tokens_hi_per_s"),
    exported_as=("token-rate", "tokens/s"),
)
LOOP_SHARE = Metric(
    field="loop_share",
    title="Loop's share",
    name="loop-share",
    unit="share",
    summary=Summary.SHARE,
    least_new_tokens=1,
    portion_ns=_loop_ns,
)
KV_CACHE = Metric(
    field="kv_cache_mib",
    title="Cache MiB",
    name="kv-cache",
    unit="MiB",
    summary=Summary.PER_PROCESS,
    threshold=0.05,
    is_main=True,
    least_new_tokens=1,
    is_exact=True,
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
ENERGY = Metric(
    field="energy_above_idle_mj",
    title="Above idle mJ",
    name="energy-above-idle",
    unit="mJ",
    summary=Summary.OF_CYCLES,
    interval=("energy_above_idle_lo_mj", "energy_above_idle_hi_mj"),
    exported_as=("energy-above-idle", "mJ"),
    modelled_if="energy_is_modelled",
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
    FIRST_TOKEN,
    PER_TOKEN,
    TOKEN_RATE,
    LOOP_SHARE,
    _cold_start(field="load_ms", title="Load ms", name="load", threshold=0.2),
    _cold_start(field="first_call_ms", title="First call ms", name="first-call", threshold=0.25),
    PEAK_MEMORY,
    STEADY_MEMORY,
    DEVICE_MEMORY,
    KV_CACHE,
    ENERGY,
    ERROR,
    TASK_SCORE,
]


def of_task(row: Any) -> Metric:
    """Give `TASK_SCORE` the unit and the direction of a row's own task metric."""
    is_lower_better = row.task_metric == "perplexity"
    return replace(
        TASK_SCORE, unit=row.task_metric or "", better="lower" if is_lower_better else "higher"
    )


def exported_metrics() -> list[Metric]:
    """List the metrics that other tools get: those with a threshold, or a name for export."""
    return [metric for metric in METRICS if metric.threshold is not None or metric.exported_as]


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
            and metric.summary is not Summary.INVERSE
            and self.shares.get(metric.name, metric.threshold) is not None
        ]

    def of(self, metric: Metric, base: float = math.inf) -> float:
        """Return the least change that counts, as a share of the base's figure."""
        share = self.shares.get(metric.name, metric.threshold or 0)
        return max(share, self.floor_of(metric) / base)

    def floor_of(self, metric: Metric) -> float:
        return self.floors.get(metric.name, metric.floor)

    def share_of_alpha(self, metric: Metric, row: Any = None) -> float:
        """Return a metric's part of the error rate, so that more metrics add no false alarms.

        A main metric has all of it. The others divide it between them, and so do a
        generation's latency and its two parts.
        """
        if row is not None and metric.summary is Summary.MEDIAN:
            medians = (other for other in self.judged() if other.summary is Summary.MEDIAN)
            return 1 / max(sum(other.applies_to(row) for other in medians), 1)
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
