"""Judges how far a case's change between two stored runs can be trusted, from its history."""

import itertools
import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from backbench.analysis.verdicts import Evidence
from backbench.grouping import group_by
from backbench.records.history import METHOD_NAME, SAMPLING_NAME, PastResult
from backbench.records.metrics import ENERGY, LATENCY, Metric, Summary
from backbench.records.schema import CaseRecord
from backbench.stats.intervals import Estimate, process_logs, share_of_time, standard_error
from backbench.stats.run_to_run import NO_NOISE, Change, Noise, combine, from_anchor, run_to_run

_LEAST_CHANGES = 2
_MOST_CHANGES = 30
_ANCHOR = replace(LATENCY, field="anchor_ms", follows_anchor=False)

_Step = tuple[PastResult, PastResult]


def evidence(
    sides: _Step,
    records: tuple[CaseRecord, CaseRecord],
    past: list[PastResult],
    alpha: float,
    metric: Metric,
) -> Evidence:
    """Estimate head over base. `past` has the case's other results, oldest first."""
    base, head = sides
    change = _change(base, head, metric, head.anchor)
    plain = Estimate(math.exp(change.value))
    if unlike := _why_unlike(sides, records, metric):
        return Evidence(plain, unlike)
    within = _within(records, metric)
    apart = _runs_apart(sides, past)
    is_like_anchor = metric.is_main and metric.follows_anchor  # tails and loads have more noise
    if len(steps := _steps(sides, past, metric)) >= _LEAST_CHANGES:
        history = [_change(old, new, metric, head.anchor) for old, new in steps]
        ratio = run_to_run(change, history, within or NO_NOISE, alpha, apart)
        source = "this case's history"
    # One process can differ from the next in ways that the anchor doesn't show.
    elif within and is_like_anchor and len(steps := _steps(sides, past, _ANCHOR)) >= _LEAST_CHANGES:
        history = [_change(old, new, _ANCHOR, None) for old, new in steps]
        ratio, source = from_anchor(change, history, within, alpha, apart), "the anchor"
    else:
        where = "this machine" if _is_one_machine(sides) else "such machines"
        return Evidence(plain, f"too little history on {where} to know its noise; use `ab`")
    return Evidence(ratio, "; ".join([f"noise is from {source}", *_caveats(sides, metric)]))


def _why_unlike(sides: _Step, records: tuple[CaseRecord, CaseRecord], metric: Metric) -> str | None:
    base, head = sides
    same_device = records[0].row.device_name == records[1].row.device_name
    if base.run.machine.hardware_id != head.run.machine.hardware_id or not same_device:
        return "the two runs are of different hardware"
    if metric is ENERGY and records[0].row.energy_source != records[1].row.energy_source:
        return "the two runs read different energy counters"
    if (cached := metric.is_cached(base.row)) != metric.is_cached(head.row):
        hit, miss = ("base", "head") if cached else ("head", "base")
        return f"{hit} loaded a cached model, and {miss} compiled it"
    return None


def _caveats(sides: _Step, metric: Metric) -> Iterable[str]:
    base, head = sides
    if base.run.conditions.get(METHOD_NAME) != head.run.conditions.get(METHOD_NAME):
        yield f"{METHOD_NAME} differs"
    elif metric.follows_anchor and base.anchor and head.anchor and base.anchor != head.anchor:
        yield "the anchors differ, so the machine's speed is not corrected for"


def _within(records: tuple[CaseRecord, CaseRecord], metric: Metric) -> Noise | None:
    """Return the noise that the two runs' processes show, if each has enough of them."""
    parts = []
    for record in records:
        logs = _process_logs(record, metric)
        if (error := standard_error(logs)) is None:
            return None
        parts.append(Noise(error**2, len(logs) - 1))
    return combine(*parts)


def _process_logs(record: CaseRecord, metric: Metric) -> list[float]:
    if metric.summary is Summary.MEDIAN:
        return process_logs(metric.turns(record.blocks, record.row))
    if metric.summary is Summary.OF_CYCLES:
        return []  # only one process has it
    turns = group_by(record.blocks, lambda block: block.process).values()
    figures: list[Any]
    if metric.summary is Summary.RATE:
        figures = [np.mean([block.calls_per_s or 0 for block in own]) for own in turns]
    elif metric.summary is Summary.SHARE:
        figures = [share_of_time(metric.turns(own, record.row), own) for own in turns]
    elif metric.summary is Summary.PERCENTILE:
        calls = ([ns for block in own for ns in block.samples_ns] for own in turns)
        figures = [np.quantile(own, metric.percentile) for own in calls if own]
    else:
        details = record.process_details
        alike = (process for process in details if process.cache_hit == details[-1].cache_hit)
        figures = [getattr(process, metric.field) for process in alike]
    return [math.log(figure) for figure in figures if figure and figure > 0]


def _is_one_machine(step: _Step) -> bool:
    return step[0].run.machine.machine_id == step[1].run.machine.machine_id


def _runs_apart(sides: _Step, past: list[PastResult]) -> int:
    """Count the changes from base to head. Drift adds up only on one machine."""
    if not _is_one_machine(sides):
        return 1
    first, last = sorted(side.run.started for side in sides)
    return 1 + len({result.run.run_id for result in past if first < result.run.started < last})


def _likeness(result: PastResult, metric: Metric) -> Hashable:
    """Return the key that two results share if their figures differ only by noise."""
    if metric is _ANCHOR:
        return result.anchor
    row, conditions = result.row, result.run.conditions
    model = row.case_id, row.model_hash, row.runtime_version, row.threads, result.inputs_hash
    return model, conditions[SAMPLING_NAME], conditions.get(METHOD_NAME)


def _steps(sides: _Step, past: list[PastResult], metric: Metric) -> list[_Step]:
    """Return the latest pairs of neighbouring results that are alike.

    A pair with head's run between its two is left out, since it holds the change that is judged.
    """
    cached = metric.is_cached(sides[1].row)
    known = [
        result
        for result in past
        if (metric.value(result.row) or 0) > 0
        and metric.is_cached(result.row) == cached
        and metric.kind_of_memory(result.row) == metric.kind_of_memory(sides[1].row)
    ]
    judged, same_machine = sides[1].run.started, _is_one_machine(sides)
    steps = [
        (old, new)
        for alike in group_by(known, lambda result: _likeness(result, metric)).values()
        for old, new in itertools.pairwise(alike)
        if _is_one_machine((old, new)) == same_machine
        and old.run is not new.run
        and not old.run.started < judged < new.run.started
    ]
    return sorted(steps, key=lambda step: step[1].run.started)[-_MOST_CHANGES:]


def _change(old: PastResult, new: PastResult, metric: Metric, anchor: Hashable) -> Change:
    """Describe a change, with the anchor's if both results have this kind of anchor."""
    before, after = metric.value(old.row), metric.value(new.row)
    assert before and after
    times = old.row.anchor_ms or 0, new.row.anchor_ms or 0
    if metric.follows_anchor and anchor and old.anchor == new.anchor == anchor:
        return Change(math.log(after / before), metric.anchor_sign * math.log(times[1] / times[0]))
    return Change(math.log(after / before))
