"""Says which cases may be compared, how they compare, and which one to use."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, prod

from backbench.analysis.arrival_rankings import ArrivalRanking, rank_arrivals
from backbench.analysis.baselines import baseline_of
from backbench.analysis.case_labels import place_in_table, target_label
from backbench.analysis.constraints import Constraints as Constraints
from backbench.grouping import group_by
from backbench.records.row import Row
from backbench.records.schema import CaseRecord, Run
from backbench.scenario.expressions import computable
from backbench.stats.intervals import Estimate, mean_ratio, unpaired_ratio
from backbench.stats.looks import run_alpha
from backbench.stats.pairs import paired_logs
from backbench_runners.workloads import CallsInFlight

# One process can differ from the next by this much, so a smaller gap needs an interval.
_UNPROVEN_GAP = 1.10


@dataclass(frozen=True)
class Speedup:
    ratio: Estimate
    paired: bool
    baseline: Row


class LabelledCase:
    """A case as a report names it. A subclass has these two fields."""

    record: CaseRecord
    target: str

    @property
    def row(self) -> Row:
        return self.record.row

    @property
    def label(self) -> str:
        return f"{self.target} {self.row.precision_label}"


@dataclass(frozen=True)
class RankedCase(LabelledCase):
    """A case that has a latency."""

    record: CaseRecord
    shape: str
    target: str
    """Its target, with the file, the variant and the threads where they tell cases apart."""
    over_baseline: Speedup | None
    """Its speed-up over fp32, or over the reference file, on that target."""

    @property
    def latency_ms(self) -> float:
        assert self.row.latency_ms is not None
        return self.row.latency_ms


@dataclass(frozen=True)
class Ranking:
    """The cases of one model, machine and workload that had the same inputs, by latency."""

    workload: str | None
    shape: str
    """The shape, with the workload and the inputs where they tell rankings apart."""
    dims: dict[str, int]
    cases: list[RankedCase]
    constraints: Constraints

    @property
    def candidates(self) -> list[RankedCase]:
        """The cases that may be recommended, fastest first.

        Estimates compete only if nothing was measured, and software adapters never do.
        """
        real = [case for case in self.cases if not case.row.is_software]
        measured = [case for case in real if not case.row.is_estimated]
        trusted = [case for case in measured or real if case.row.is_trusted]
        allowed = [case for case in trusted if not self.constraints.breach(case.row)]
        return sorted(allowed, key=lambda case: case.latency_ms)

    @property
    def best(self) -> RankedCase | None:
        return next(iter(self.candidates), None)


@dataclass(frozen=True)
class ThroughputRanking:
    """The cases of one workload that differ in no dimension but the batch, by throughput."""

    workload: str
    rows: list[Row]
    constraints: Constraints

    @property
    def budget_ms(self) -> float | None:
        return self.constraints.max_latency_ms or self.rows[-1].latency_budget_ms

    @property
    def candidates(self) -> list[Row]:
        """The cases that may be recommended, the most items per second first."""
        trusted = [row for row in self.rows if row.is_trusted and not row.is_software]
        in_time = [row for row in trusted if row.tail_ms <= (self.budget_ms or inf)]
        allowed = [row for row in in_time if not self.constraints.memory_breach(row)]
        return sorted(allowed, key=lambda row: -(row.throughput_per_s or 0))

    @property
    def best(self) -> Row | None:
        return next(iter(self.candidates), None)


@dataclass(frozen=True)
class ModelResults:
    """All the results of one model on one machine."""

    name: str
    machine: str
    title: str
    rankings: list[Ranking]
    by_throughput: list[ThroughputRanking]
    unmeasured: list[Row]
    by_arrivals: list[ArrivalRanking] = field(default_factory=list)
    """The cases with arrivals that ran, overloaded ones included. No other list has them."""

    @property
    def ranked_cases(self) -> list[RankedCase]:
        return [case for ranking in self.rankings for case in ranking.cases]

    @property
    def timed_rows(self) -> list[Row]:
        under_load = [row for ranking in self.by_throughput for row in ranking.rows]
        with_arrivals = [row for ranking in self.by_arrivals for row in ranking.rows]
        return [case.row for case in self.ranked_cases] + under_load + with_arrivals

    @property
    def rows(self) -> list[Row]:
        return self.timed_rows + self.unmeasured


def speedup(case: CaseRecord, baseline: CaseRecord) -> Speedup:
    if case.row.is_estimated or not (case.blocks and baseline.blocks):  # some imports lack them
        assert case.row.latency_ms and baseline.row.latency_ms
        return Speedup(Estimate(baseline.row.latency_ms / case.row.latency_ms), False, baseline.row)
    first_done = min(case.row, baseline.row, key=lambda row: row.processes or 0)
    alpha = run_alpha(first_done.processes or 0, first_done.stop_reason == "precision")
    if case.row.group is None or case.row.group != baseline.row.group:
        return Speedup(unpaired_ratio(baseline.blocks, case.blocks, alpha), False, baseline.row)
    return Speedup(mean_ratio(paired_logs(baseline.blocks, case.blocks), alpha), True, baseline.row)


def indistinct(fastest: RankedCase, rival: RankedCase) -> bool:
    """Say whether the measurements fail to show that the rival is slower."""
    ratio = speedup(fastest.record, rival.record).ratio
    if ratio.lo is not None:
        return ratio.lo <= 1
    return ratio.value < _UNPROVEN_GAP or (rival.row.min_ms or 0) <= fastest.latency_ms


def by_model(runs: Sequence[Run], constraints: Constraints) -> list[ModelResults]:
    """Rank the cases of runs that are given oldest first. Of a repeated case, the latest counts."""
    every = (case for run in runs for case in run.cases)
    grouped = group_by(every, lambda c: (c.row.scenario, c.row.machine_id, c.source_hash))
    machines = {run.header.machine.machine_id: run.header.machine.label for run in runs}
    models = Counter(key[:2] for key in grouped)
    found = []
    for (scenario, machine, model), cases in grouped.items():
        name = f"{scenario} (model {model[:8]})" if models[scenario, machine] > 1 else scenario
        current = constraints.regate(_current(cases))
        by_arrivals = rank_arrivals([c for c in current if c.row.has_arrivals], constraints)
        current = [case for case in current if not case.row.has_arrivals]
        timed = [case for case in current if case.row.latency_ms is not None]
        title = f"{name} on {machines[machine]}" if len(machines) > 1 else name
        by_latency = _by_latency([case for case in timed if not _has_rate(case)], constraints)
        by_rate = _by_throughput(list(filter(_has_rate, timed)), constraints)
        unmeasured = [case.row for case in current if case.row.latency_ms is None]
        lists = by_latency, by_rate, unmeasured, by_arrivals
        found.append(ModelResults(name, machines[machine], title, *lists))
    return found


def _workload(case: CaseRecord) -> str:
    """Name a case's workload. Older records show calls in flight only by `requests`."""
    return case.workload or (CallsInFlight.name if case.row.requests else None) or ""


def _has_rate(case: CaseRecord) -> bool:
    return bool(_workload(case)) and case.row.throughput_per_s is not None


def _current(cases: list[CaseRecord]) -> list[CaseRecord]:
    """Keep each case's latest result. Results with different threads stand side by side."""
    latest: dict[tuple[str, str], dict[int | None, CaseRecord]] = defaultdict(dict)
    for case in cases:
        by_threads = latest[case.row.case_id, case.timed_hash]
        if any(other.row.latency_ms is None for other in (case, *by_threads.values())):
            by_threads.clear()
        by_threads[case.row.threads] = case
    return [case for by_threads in latest.values() for case in by_threads.values()]


def _by_throughput(cases: list[CaseRecord], constraints: Constraints) -> list[ThroughputRanking]:
    def key(case: CaseRecord) -> tuple[str, tuple[tuple[str, int], ...]]:
        following = {case.row.batch_dim, *computable(case.dims)}
        others = tuple((dim, size) for dim, size in case.dims.items() if dim not in following)
        return _workload(case), others

    return [
        ThroughputRanking(workload, [case.row for case in members], constraints)
        for (workload, _), members in group_by(cases, key).items()
    ]


def _by_latency(cases: list[CaseRecord], constraints: Constraints) -> list[Ranking]:
    by_size = sorted(cases, key=lambda c: (_workload(c), sum(map(prod, c.input_shapes.values()))))
    groups = group_by(by_size, lambda case: (_workload(case), case.row.shape, case.timed_hash))
    repeats = Counter(key[:2] for key in groups)
    show_threads = len({c.row.threads for c in cases if not c.row.is_estimated} - {None}) > 1
    found = []
    for (workload, shape, inputs), members in groups.items():
        label = f"{shape}, {workload}" if workload else shape
        if repeats[workload, shape] > 1:
            label += f" (inputs {inputs[:8]})"
        ranked = _ranked_cases(members, label, show_threads)
        found.append(Ranking(workload or None, label, members[0].dims, ranked, constraints))
    return found


def _ranked_cases(cases: list[CaseRecord], shape: str, show_threads: bool) -> list[RankedCase]:
    def runtime(case: CaseRecord) -> tuple[str, bool]:
        return target_label(case.row, "", show_threads), case.row.is_estimated

    # A measurement is never set against an estimate.
    ranked = []
    for peers in group_by(cases, runtime).values():
        for case in peers:
            baseline = baseline_of(case, peers)
            gain = speedup(case, baseline) if baseline else None
            target = target_label(case.row, case.row.variant_label, show_threads)
            ranked.append(RankedCase(case, shape, target, gain))
    return sorted(ranked, key=lambda case: place_in_table(case.row, case.target))
