"""Measures a search's finalists under the scenario's `[throughput]`, and compares them there."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from backbench.analysis.rankings import speedup
from backbench.backends.catalog import installed
from backbench.grouping import group_by
from backbench.measure.preparation import Preparer
from backbench.measure.processes import measure_each
from backbench.measure.recording import to_record
from backbench.measure.stop_rules import Once
from backbench.records.row import NO_RUN, Row, Status
from backbench.records.schema import CaseRecord, Selection
from backbench.records.searches import Figure
from backbench.scenario.cases import Case
from backbench.scenario.workloads import Throughput
from backbench.stats.intervals import Estimate, mean_ratio
from backbench.stats.looks import ALPHA
from backbench.stats.pairs import of_percentile

# About what one process of each workload takes. See backbench_runners.arrivals.
_LEAST_PROCESS_S, _LEAST_RATE_SEARCH_S, _LONGEST_AT_A_RATE_S = 2.0, 8.0, 16.0
_REQUESTS_AT_A_RATE, _REQUESTS_OF_A_RATE_SEARCH = 440, 1700
_USUAL_UTILIZATION = 0.5


@dataclass(frozen=True)
class Load:
    table: Throughput
    """It has one rate at most."""
    selection: Selection

    @staticmethod
    def of(table: Throughput, selection: Selection) -> "Load":
        """Keep the rate that asks most: "max", or else the highest."""
        if rates := table.rate_per_s:
            hardest = max(rates, key=lambda rate: math.inf if rate == "max" else rate)
            table = table.replace(rate_per_s=[hardest])
        return Load(table, selection)

    def settings(self, case: Case) -> list[Case]:
        """Put a case under each of the table's combinations of requests, threads and streams."""
        return self.table.cases(case, installed().backend(case.target), self.selection)

    def process_s(self, call_ms: float) -> float:
        """Estimate how long the load keeps one process, if a single call takes this long."""
        rate = self.table.rate_per_s[0] if self.table.rate_per_s else None
        if rate is None:
            return _LEAST_PROCESS_S
        if rate == "max":
            busy_s = _REQUESTS_OF_A_RATE_SEARCH * call_ms / 1e3
            return max(busy_s / _USUAL_UTILIZATION, _LEAST_RATE_SEARCH_S)
        return min(max(_REQUESTS_AT_A_RATE / rate, _LEAST_PROCESS_S), _LONGEST_AT_A_RATE_S)

    def figure(self, rows: Sequence[Row]) -> Figure:
        """Name the figure that compares these rows. Too few requests carry no p99."""
        if not self.table.rate_per_s:
            return "throughput_per_s"
        if self.table.rate_per_s == ["max"]:
            return "max_rate_per_s"
        return "p99_ms" if all(row.p99_ms for row in rows if row.latency_ms) else "latency_ms"

    def breach(self, row: Row) -> str | None:
        """Say why a measured case fails the load, if it does."""
        if row.latency_ms is None:
            return row.reason or "it did not keep up"
        budget_ms = self.table.max_latency_ms
        if budget_ms and not row.max_rate_per_s and row.tail_ms > budget_ms:
            tail = "p99" if row.p99_ms else "slowest call"
            return f"its {tail} is {row.tail_ms:.3g} ms, and `max_latency_ms` is {budget_ms:g}"
        return None

    def best(self, rows: Sequence[Row]) -> int:
        """Give the place of the best row. One that fails the load loses to all that don't."""
        figure = self.figure(rows)
        ranks = [(bool(self.breach(row)), cost(row, figure)) for row in rows]
        return ranks.index(min(ranks))

    def screened(self, cases: Sequence[Case], preparer: Preparer) -> int:
        """Time the cases in one process each, and give the place of the best."""
        if len(cases) == 1:
            return 0
        each = (preparer.prepare(replace(case, samples=case.samples[:1])) for case in cases)
        unchecked = [
            replace(one, parts=(*one.parts, Status(status="ok")), is_checked=False) for one in each
        ]
        ends = measure_each(unchecked, Once(), preparer.probe.workspace)
        return self.best([to_record(end, NO_RUN).row for end in ends])

    def at_best_settings(
        self, cases: Sequence[Case], preparer: Preparer, has_time: Callable[[], bool]
    ) -> list[Case]:
        """Give each case its best setting. Without time, it takes the last found on its target."""
        found, places = [], dict[str, int]()
        for case in cases:
            settings = self.settings(case)
            if case.target not in places or (len(settings) > 1 and has_time()):
                places[case.target] = self.screened(settings, preparer)
            found.append(settings[places[case.target]])
        return found


def cost(row: Row, figure: Figure) -> float:
    """Give a figure in such a form that less is better. An unknown one loses to all others."""
    if not (value := getattr(row, figure)):
        return math.inf
    return float(1 / value if figure.endswith("_per_s") else value)


def gain(record: CaseRecord, baseline: CaseRecord, figure: Figure) -> Estimate | None:
    """Say how many times better a case is than the baseline, if both have the figure."""
    if math.inf in (cost(record.row, figure), cost(baseline.row, figure)):
        return None
    if figure == "latency_ms":
        return speedup(record, baseline).ratio
    if figure == "p99_ms":
        # Every turn counts, as in the rows' own p99, so that a stall can't hide.
        own, theirs = ([replace(b, disturbance=None) for b in r.blocks] for r in (record, baseline))
        return of_percentile(own, theirs, 0.99, ALPHA).ratio
    rates, base_rates = _rates(record), _rates(baseline)
    return mean_ratio([math.log(rates[at] / base_rates[at]) for at in rates if at in base_rates])


def _rates(record: CaseRecord) -> dict[int, float]:
    by_process = group_by(record.blocks, lambda block: block.process)
    return {at: statistics.fmean(b.calls_per_s or 0 for b in own) for at, own in by_process.items()}
