"""Which cases may be compared, how they compare, and which one to use."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from backbench.precisions import precision_rank
from backbench.report.constraints import Constraints
from backbench.stats.latency import Estimate, paired_ratio, unpaired_ratio
from backbench.store.records import CaseRecord, Machine, Row, Run

# One process can differ from the next by this much, so a smaller gap needs an interval.
_UNPROVEN_GAP = 1.10


@dataclass(frozen=True)
class Speedup:
    ratio: Estimate
    paired: bool
    baseline: Row


@dataclass(frozen=True)
class Entry:
    """A case that has a latency."""

    case: CaseRecord
    shape: str
    engine: str
    """What runs it: the target, with the variant and threads where they tell cases apart."""
    over_fp32: Speedup | None
    """Against fp32 on the same engine."""

    @property
    def row(self) -> Row:
        return self.case.row

    @property
    def label(self) -> str:
        return f"{self.engine} {self.row.precision}"

    @property
    def latency_ms(self) -> float:
        assert self.row.latency_ms is not None
        return self.row.latency_ms


@dataclass(frozen=True)
class Standing:
    """The cases of one model, on one machine, on the same inputs."""

    shape: str
    dims: dict[str, int]
    entries: list[Entry]
    constraints: Constraints

    @property
    def candidates(self) -> list[Entry]:
        """Fastest first. Estimates compete only where nothing was measured, and software never."""
        entries = [entry for entry in self.entries if not entry.row.is_software]
        measured = [entry for entry in entries if not entry.row.is_estimated]
        trusted = [entry for entry in measured or entries if entry.row.is_trusted]
        allowed = [entry for entry in trusted if not self.constraints.breach(entry.row)]
        return sorted(allowed, key=lambda entry: entry.latency_ms)


@dataclass(frozen=True)
class Sheet:
    """One model on one machine, at each of its shapes."""

    name: str
    machine: str
    title: str
    standings: list[Standing]
    loaded: list[list[Row]]
    """The cases under load, in groups that differ in no dimension but the batch."""
    unmeasured: list[Row]
    constraints: Constraints

    @property
    def rows(self) -> list[Row]:
        under_load = [row for rows in self.loaded for row in rows]
        return [entry.row for entry in self.entries] + under_load + self.unmeasured

    @property
    def entries(self) -> list[Entry]:
        return [entry for standing in self.standings for entry in standing.entries]


def speedup(case: CaseRecord, baseline: CaseRecord) -> Speedup:
    if not (case.blocks and baseline.blocks):  # imported without their samples
        assert case.row.latency_ms and baseline.row.latency_ms
        return Speedup(Estimate(baseline.row.latency_ms / case.row.latency_ms), False, baseline.row)
    paired = case.row.group is not None and case.row.group == baseline.row.group
    ratio = (paired_ratio if paired else unpaired_ratio)(baseline.blocks, case.blocks)
    return Speedup(ratio, paired, baseline.row)


def indistinct(fastest: Entry, rival: Entry) -> bool:
    """Whether the measurements fail to show that the rival is slower."""
    ratio = speedup(fastest.case, rival.case).ratio
    if ratio.lo is not None:
        return ratio.lo <= 1
    return ratio.value < _UNPROVEN_GAP or (rival.row.min_ms or 0) <= fastest.latency_ms


def sheets(runs: Sequence[Run], constraints: Constraints) -> list[Sheet]:
    """`runs` are oldest first. Where several have the same case, the latest counts."""
    grouped: dict[tuple[str, str, str], list[CaseRecord]] = defaultdict(list)
    for run in runs:
        for case in constraints.regated(run).cases:
            grouped[case.row.scenario, case.row.machine_id, case.source_hash].append(case)
    machines = {run.header.machine.machine_id: run.header.machine for run in runs}
    models = Counter(key[:2] for key in grouped)
    found = []
    for (scenario, machine, model), cases in grouped.items():
        name = f"{scenario} (model {model[:8]})" if models[scenario, machine] > 1 else scenario
        where, current = machine_name(machines[machine]), _current(cases)
        timed = [case for case in current if case.row.latency_ms is not None]
        found.append(
            Sheet(
                name=name,
                machine=where,
                title=f"{name} on {where}" if len(machines) > 1 else name,
                standings=_standings([c for c in timed if not c.row.requests], constraints),
                loaded=_loaded([case for case in timed if case.row.requests]),
                unmeasured=[case.row for case in current if case.row.latency_ms is None],
                constraints=constraints,
            )
        )
    return found


def machine_name(machine: Machine) -> str:
    kind = machine.cpu or machine.architecture or "an unknown machine"
    return f"{machine.name}: " * bool(machine.name) + f"{kind} ({machine.machine_id[:6]})"


def _current(cases: list[CaseRecord]) -> list[CaseRecord]:
    latest: dict[tuple[str, str], dict[int | None, CaseRecord]] = defaultdict(dict)
    for case in cases:
        by_threads = latest[case.row.case_id, case.inputs_hash]
        if case.row.latency_ms is None or any(
            c.row.latency_ms is None for c in by_threads.values()
        ):
            by_threads.clear()
        by_threads[case.row.threads] = case
    return [case for by_threads in latest.values() for case in by_threads.values()]


def _loaded(cases: list[CaseRecord]) -> list[list[Row]]:
    groups = defaultdict(list)
    for case in cases:
        others = tuple((dim, size) for dim, size in case.dims.items() if dim != case.row.batch_dim)
        groups[others].append(case.row)
    return list(groups.values())


def _standings(timed: list[CaseRecord], constraints: Constraints) -> list[Standing]:
    by_inputs: dict[tuple[str, str], list[CaseRecord]] = defaultdict(list)
    for case in sorted(timed, key=lambda case: sum(map(prod, case.input_shapes.values()))):
        by_inputs[case.row.shape, case.inputs_hash].append(case)
    repeats = Counter(shape for shape, _ in by_inputs)
    show_threads = len({c.row.threads for c in timed if not c.row.is_estimated} - {None}) > 1
    found = []
    for (shape, inputs), members in by_inputs.items():
        label = f"{shape} (inputs {inputs[:8]})" if repeats[shape] > 1 else shape
        entries = _entries(members, label, show_threads)
        found.append(Standing(label, members[0].dims, entries, constraints))
    return found


def _entries(cases: list[CaseRecord], shape: str, show_threads: bool) -> list[Entry]:
    def engine(row: Row) -> str:
        threads = (
            f"threads={row.threads}"
            if show_threads and row.threads and not row.is_estimated
            else ""
        )
        details = ",".join(filter(None, ("software" * row.is_software, row.variant, threads)))
        return f"{row.target} [{details}]" if details else row.target

    baselines = {engine(case.row): case for case in cases if case.row.precision == "fp32"}
    entries = []
    for case in cases:
        baseline = baselines.get(engine(case.row), case)
        gain = None if baseline is case else speedup(case, baseline)
        entries.append(Entry(case, shape, engine(case.row), gain))
    return sorted(
        entries, key=lambda e: (e.row.is_estimated, e.engine, precision_rank(e.row.precision))
    )
