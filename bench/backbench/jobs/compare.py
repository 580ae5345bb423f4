"""Compares two stored runs. They took no turns, so only the history can say what is noise."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path

from backbench.analysis import verdicts
from backbench.analysis.verdicts import Evidence, Pair
from backbench.errors import BackbenchError
from backbench.grouping import group_by
from backbench.records import history, store
from backbench.records.comparisons import Comparison, Outcome
from backbench.records.history import PastResult, ShortRow
from backbench.records.metrics import LATENCY, Metric, Thresholds
from backbench.records.row import Row
from backbench.records.schema import Machine, Run
from backbench.stats import intervals
from backbench.stats.intervals import ALPHA, Change, Estimate, process_logs, standard_error
from backbench.wording import count

_LEAST_CHANGES = 2
_MOST_CHANGES = 30
_ANCHOR = replace(LATENCY, field="anchor_ms", follows_anchor=False)


def compare(base_name: str, head_name: str, results: Path, thresholds: Thresholds) -> Outcome:
    base, head = _find(base_name, results), _find(head_name, results)
    before, after = base.header.machine, head.header.machine
    same_machine = before.machine_id == after.machine_id
    alike = [
        result
        for result in history.read([results, base.path.parent, head.path.parent], skip_newer=True)
        if result.run.run_id != head.header.run_id
        and result.run.machine.hardware_id == after.hardware_id
        and (result.run.machine.machine_id == after.machine_id or not same_machine)
    ]
    past = group_by(alike, lambda result: result.row.case_id)

    cases = {id(case.row): case for case in base.cases + head.cases}
    matches, _ = verdicts.match(base.rows, head.rows)
    pairs = [Pair(cases[id(old)], cases[id(new)]) for old, new in matches if old]
    judged = [pair for pair in pairs if not pair.is_skipped]
    comparisons: list[Comparison] = []
    for pair in judged:
        ids = dict.fromkeys((pair.base.row.case_id, pair.head.row.case_id))
        own = [result for case_id in ids for result in past.get(case_id, [])]
        evidence = partial(_evidence, pair, own, [before, after], ALPHA / len(judged))
        comparisons += verdicts.compare(pair, evidence, thresholds, like_machines=same_machine)

    labels = base.header.run_id, head.header.run_id
    outcome = verdicts.conclude("compare", (base, head), labels, pairs, comparisons)
    warnings = list(outcome.warnings)
    for side, run in ("base", base), ("head", head):
        if run.missing:
            warnings.append(f"{side} is unfinished, and lacks {count(len(run.missing), 'case')}")
        if not (run.header.machine.cpu or run.header.machine.name):
            warnings.append(f"{side} doesn't say which machine it ran on")
    return outcome.replace(warnings=warnings)


def _find(name: str, results: Path) -> Run:
    runs = store.find_runs([name], results)
    if len(runs) > 1:
        raise BackbenchError(f"{name}: the folder has {len(runs)} runs; name one of them")
    return runs[0]


def _evidence(
    pair: Pair, past: list[PastResult], machines: list[Machine], alpha: float, metric: Metric
) -> Evidence:
    base, head = pair.base.row, pair.head.row
    change = _change(base, head, metric)
    assert change
    plain = Estimate(math.exp(change.value))
    if machines[0].hardware_id != machines[1].hardware_id or base.device_name != head.device_name:
        return Evidence(plain, "the two runs are of different hardware")
    same_machine = machines[0].machine_id == machines[1].machine_id
    history = _changes(past, metric, same_machine)
    source, error = "this case's history", 0.0
    if metric is LATENCY:
        errors = [standard_error(process_logs(case.blocks)) for case in (pair.base, pair.head)]
        error = math.hypot(*filter(None, errors))
        # One process can differ from the next in ways that the anchor doesn't show.
        if len(history) < _LEAST_CHANGES and None not in errors:
            history, source = _changes(past, _ANCHOR, same_machine), "the anchor"
    if len(history) < _LEAST_CHANGES:
        where = "this machine" if same_machine else "such machines"
        return Evidence(plain, f"too little history on {where} to know its noise; use `ab`")
    return Evidence(intervals.run_to_run(change, history, error, alpha), f"noise is from {source}")


def _likeness(result: PastResult) -> Hashable:
    """Return the key that two results share if their figures differ only by noise."""
    row, inputs, sampling = result.row, result.inputs_hash, result.run.conditions["the sampling"]
    return row.case_id, row.model_hash, row.runtime_version, row.threads, inputs, sampling


def _changes(past: list[PastResult], metric: Metric, same_machine: bool) -> list[Change]:
    """Return the latest changes between comparable results. All anchors are comparable."""
    known = [result for result in past if metric.value(result.row)]
    dated = [
        (new.run.started, change)
        for alike in ([known] if metric is _ANCHOR else group_by(known, _likeness).values())
        for old, new in itertools.pairwise(alike)
        if (old.run.machine.machine_id == new.run.machine.machine_id) == same_machine
        and old.run is not new.run
        and (change := _change(old.row, new.row, metric))
    ]
    return [change for _, change in sorted(dated, key=lambda pair: pair[0])[-_MOST_CHANGES:]]


def _change(old: Row | ShortRow, new: Row | ShortRow, metric: Metric) -> Change | None:
    before, after = metric.value(old) or 0, metric.value(new) or 0
    if min(before, after) <= 0:
        return None
    anchor = _change(old, new, _ANCHOR) if metric.follows_anchor else None
    return Change(math.log(after / before), anchor.value if anchor else None)
