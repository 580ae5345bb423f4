"""Two stored runs. They took no turns, so only the history can say what is noise."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from pathlib import Path

from backbench.changes import judging
from backbench.changes.judging import Evidence, Pair
from backbench.changes.records import Comparison, Outcome, Thresholds
from backbench.errors import BackbenchError
from backbench.report.wording import count
from backbench.stats import drift
from backbench.stats.drift import Step
from backbench.stats.latency import Estimate, standard_error
from backbench.stats.verdict import ALPHA
from backbench.store import history, reader
from backbench.store.history import Figures, Night
from backbench.store.records import Row, Run

_MOST_STEPS = 30

_Past = list[tuple[Night, history.Case]]


def compare(base_name: str, head_name: str, results: Path, thresholds: Thresholds) -> Outcome:
    base, head = _find(base_name, results), _find(head_name, results)
    before, after = base.header.machine, head.header.machine
    same_machine = before.machine_id == after.machine_id
    like = before.hardware_id == after.hardware_id
    past: dict[str, _Past] = defaultdict(list)
    for night in history.read([results, base.path.parent, head.path.parent], skip_newer=True):
        ours = night.machine.machine_id == after.machine_id or not same_machine
        if ours and night.machine.hardware_id == after.hardware_id:
            for case in night.cases if night.run_id != head.header.run_id else []:
                past[case.row.case_id].append((night, case))

    rows = ({at: case.row for at, case in enumerate(run.cases)} for run in (base, head))
    matches, _ = judging.match(next(rows), next(rows))
    pairs = [Pair(base.cases[old], head.cases[new]) for old, new in matches if old is not None]
    judged = [pair for pair in pairs if not pair.is_skipped]
    comparisons: list[Comparison] = []
    for pair in judged:
        ids = dict.fromkeys((pair.base.row.case_id, pair.head.row.case_id))
        own = [entry for case_id in ids for entry in past[case_id]]
        evidence = partial(_evidence, pair, own, like, same_machine, ALPHA / len(judged))
        comparisons += judging.compare(pair, evidence, thresholds, like_machines=same_machine)

    warnings = judging.differences(base, head, pairs)
    for side, run in ("base", base), ("head", head):
        if run.missing:
            warnings.append(f"{side} is unfinished, and lacks {count(len(run.missing), 'case')}")
        if not (run.header.machine.cpu or run.header.machine.name):
            warnings.append(f"{side} doesn't say which machine it ran on")
    labels = base.header.run_id, head.header.run_id
    return judging.conclude("compare", (base, head), labels, pairs, comparisons, warnings)


def _find(name: str, results: Path) -> Run:
    runs = reader.find_runs([name], results)
    if len(runs) > 1:
        raise BackbenchError(f"{name}: the folder has {len(runs)} runs; name one of them")
    return runs[0]


def _evidence(
    pair: Pair, past: _Past, like: bool, same_machine: bool, alpha: float, field: str
) -> Evidence:
    base, head = pair.base.row, pair.head.row
    step = _step(base, head, field)
    assert step
    plain = Estimate(math.exp(step.value))
    if not like or base.device_name != head.device_name:
        return Evidence(plain, "the two runs are of different hardware")
    errors = [standard_error(case.blocks) for case in (pair.base, pair.head)]
    own_error = math.hypot(*filter(None, errors)) if field == "latency_ms" else 0.0
    steps, source = _steps(past, field, _likeness, same_machine), "this case's history"
    # One process can differ from the next in ways that the anchor doesn't show.
    if len(steps) < drift.LEAST_STEPS and field == "latency_ms" and None not in errors:
        steps, source = _steps(past, "anchor_ms", lambda *_: None, same_machine), "the anchor"
    if len(steps) < drift.LEAST_STEPS:
        where = "this machine" if same_machine else "such machines"
        return Evidence(plain, f"too little history on {where} to know its noise; use `ab`")
    return Evidence(drift.run_to_run(step, steps, own_error, alpha), f"noise is from {source}")


def _likeness(night: Night, case: history.Case) -> Hashable:
    """Runs that agree in all this should have given the same figures."""
    row, sampling = case.row, night.conditions["the sampling"]
    return row.case_id, row.model_hash, row.runtime_version, row.threads, case.inputs_hash, sampling


def _steps(
    past: _Past,
    field: str,
    likeness: Callable[[Night, history.Case], Hashable],
    same_machine: bool,
) -> list[Step]:
    alike: dict[Hashable, _Past] = defaultdict(list)
    for night, case in past:
        if getattr(case.row, field):
            alike[likeness(night, case)].append((night, case))
    dated = [
        (later.started, step)
        for (earlier, old), (later, new) in _neighbours(alike.values())
        if (earlier.machine.machine_id == later.machine.machine_id) == same_machine
        and earlier is not later
        and (step := _step(old.row, new.row, field))
    ]
    return [step for _, step in sorted(dated, key=lambda one: one[0])[-_MOST_STEPS:]]


def _neighbours(
    groups: Iterable[_Past],
) -> Iterable[tuple[tuple[Night, history.Case], tuple[Night, history.Case]]]:
    return itertools.chain.from_iterable(map(itertools.pairwise, groups))


def _step(old: Row | Figures, new: Row | Figures, field: str) -> Step | None:
    def rise(name: str) -> float | None:
        before, after = getattr(old, name) or 0, getattr(new, name) or 0
        return math.log(after / before) if min(before, after) > 0 else None

    value = rise(field)
    return (
        None if value is None else Step(value, rise("anchor_ms") if field == "latency_ms" else None)
    )
