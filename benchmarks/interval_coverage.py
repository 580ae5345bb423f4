"""Simulates `run` and `ab` with their real stop rules, and counts how often an interval holds.

The truth is the figure of a process without an offset, whose calls have a median of 10 ms.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from backbench.analysis.rankings import speedup
from backbench.jobs.pair_rule import PairRule
from backbench.measure.forms import Measurement
from backbench.measure.stop_rules import Budget, StopRule
from backbench.measure.workload_figures import figures_of
from backbench.records.metrics import LATENCY, THROUGHPUT, Thresholds
from backbench.records.row import OfWorkload
from backbench.records.schema import Process
from backbench.stats.intervals import Estimate
from backbench_runners.timing import Block
from backbench_runners.workloads import Workload

_CASE = SimpleNamespace(
    point=SimpleNamespace(sizes={}), of_workload=OfWorkload(), workload=Workload()
)
_CALL_NS, _ROUNDS, _CALLS = 1e7, 10, 6
_SKEW = 0.3  # of a log-normal offset whose skewness is about 1
Hits = dict[str, list[bool]]


@dataclass(frozen=True)
class Machine:
    offset: float
    """The standard deviation between processes."""
    has_skewed_offsets: bool
    process_s: float
    """What one process takes, which decides how many the budget buys."""

    def draw_offset(self, rng: np.random.Generator) -> float:
        normal = rng.normal()
        return self.offset * (
            math.expm1(_SKEW * normal) / _SKEW if self.has_skewed_offsets else normal
        )


MACHINES = [
    Machine(*settings)
    for settings in itertools.product((0.003, 0.01, 0.02, 0.05), (False, True), (0.5, 1.5, 4))
]


def _noise(rng: np.random.Generator, *shape: int) -> Any:
    """Draw logarithms with a median of 0 and a long tail on the slow side."""
    return 0.03 * np.expm1(0.9 * rng.normal(size=shape))


def _add_process(
    side: Measurement, machine: Machine, factor: float, rng: np.random.Generator
) -> None:
    level = factor * math.exp(machine.draw_offset(rng))
    calls_ns = _CALL_NS * level * np.exp(_noise(rng, _ROUNDS, _CALLS))
    number = len(side.processes)
    side.blocks += [
        Block(number, at, turn.astype(int).tolist(), 1e9 / turn.mean())
        for at, turn in enumerate(calls_ns)
    ]
    load_ms, first_call_ms = 100 * factor * np.exp(3 * _noise(rng, 2))
    mib = 500 * math.exp(machine.draw_offset(rng) / 4)
    sizes: dict[str, Any] = {"peak_rss_mib": mib, "steady_rss_mib": mib, "device_mem_mib": None}
    side.processes.append(
        Process(load_ms=load_ms, first_call_ms=first_call_ms, cache_hit=False, **sizes)
    )
    side.process_s.append(machine.process_s * level / factor)


def _sample(
    rule: StopRule, machine: Machine, factor: float, rng: np.random.Generator
) -> list[Measurement]:
    """Sample two cases, of which the second is slower by the factor."""
    sides = [Measurement(cast(Any, SimpleNamespace(case=_CASE)), "group") for _ in range(2)]
    while going := [side for side in sides if not side.stop_reason]:
        for side in going:
            _add_process(side, machine, factor if side is sides[1] else 1, rng)
        for side, reason in rule.finished(going).items():
            side.stop_reason = reason
    return sides


def _holds(estimate: Estimate | None, truth: float) -> bool:
    assert estimate and estimate.lo is not None and estimate.hi is not None
    return estimate.lo <= truth <= estimate.hi


def _record(side: Measurement, group: str) -> Any:
    row = SimpleNamespace(
        processes=len(side.processes), stop_reason=side.stop_reason, group=group, is_estimated=False
    )
    return SimpleNamespace(row=row, blocks=side.blocks)


def of_run(machine: Machine, trials: int) -> Hits:
    rng, hits = np.random.default_rng(1), defaultdict(list)
    true_rate = 1e9 / _CALL_NS * float(np.mean(1 / np.exp(_noise(rng, 10**5, _CALLS)).mean(axis=1)))
    for _ in range(trials):
        fast, slow = _sample(Budget(8, 0.02), machine, 2, rng)
        paired = speedup(_record(fast, "a"), _record(slow, "a")).ratio
        unpaired = speedup(_record(fast, "a"), _record(slow, "b")).ratio
        found = {
            "latency": _holds(figures_of(fast).estimate(LATENCY), _CALL_NS / 1e6),
            "throughput": _holds(figures_of(fast).estimate(THROUGHPUT), true_rate),
            "speed-up": _holds(paired, 2),
            "unpaired speed-up": _holds(unpaired, 2),
        }
        for name, holds in found.items():
            hits[name].append(holds)
            if fast.stop_reason == "precision":
                hits[f"{name}, stopped early"].append(holds)
    return hits


def of_ab(machine: Machine, trials: int) -> Hits:
    rng, hits = np.random.default_rng(2), defaultdict(list)
    rule = PairRule(Thresholds(), budget_s=40)
    for factor in itertools.islice(itertools.cycle((1, 1.02, 1.05)), trials):
        base, head = _sample(rule, machine, factor, rng)
        for metric in _sampled_metrics(rule, base, head):
            truth = {"ms": factor, "items/s": 1 / factor}.get(metric.unit, 1)
            holds = _holds(rule.evidence(base, head, metric).ratio, truth)
            hits[metric.name].append(holds)
            if head.stop_reason == "decided":
                hits[f"{metric.name}, stopped early"].append(holds)
    return hits


def _sampled_metrics(rule: PairRule, *sides: Measurement) -> Iterator[Any]:
    for metric in rule.thresholds.judged():
        if all(figures_of(side).estimate(metric) for side in sides):
            yield metric
