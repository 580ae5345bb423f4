"""Finds where each case's history on each machine changed, and what else changed there."""

import fnmatch
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from backbench.analysis import task_changes, trend_facts
from backbench.analysis.trend_facts import FactPoint
from backbench.grouping import group_by
from backbench.records import facts
from backbench.records.comparisons import ChangePoint
from backbench.records.history import PastResult, differ_in_padding
from backbench.records.metrics import Metric, Summary, Thresholds, is_overloaded, of_task
from backbench.records.schema import Machine
from backbench.stats import change_points
from backbench.stats.change_points import Segments, Values


@dataclass(frozen=True)
class Track:
    """One metric of one series, in the runs that have it."""

    metric: Metric
    is_cached: bool
    """Whether these runs loaded a cached model. Those that compiled it have their own track."""
    results: list[PastResult]
    logs: Values
    steps: Segments
    changes: list[ChangePoint]
    shift: float = 0.0
    """What was added to the values before their logarithms were taken."""


@dataclass(frozen=True)
class Series:
    """One case on one machine, over all runs."""

    machine: Machine
    case_id: str
    results: list[PastResult]
    tracks: list[Track]
    changes: list[ChangePoint]
    facts: list[FactPoint] = field(default_factory=list)
    """The changes of the model that these runs were the first of the machine's name to see."""

    @property
    def latest(self) -> PastResult:
        return self.results[-1]


def analyse(past: list[PastResult], match: str, thresholds: Thresholds) -> list[Series]:
    """Find the change points of each case whose id holds `match`, which may have `*` and `?`."""
    grouped = group_by(past, lambda result: (result.run.machine.machine_id, result.row.case_id))
    pattern = f"*{match.casefold().replace('[', '[[]')}*"
    found = [
        _series(results, thresholds)
        for (_, case_id), results in grouped.items()
        if fnmatch.fnmatchcase(case_id.casefold(), pattern)
        and any(result.row.status != "skipped" for result in results)
    ]
    for alike in group_by(found, lambda one: (machine_key(one.machine), one.case_id)).values():
        _add_facts(alike)
    return sorted(found, key=lambda series: series.machine.label)


def machine_key(machine: Machine) -> tuple[str | None, str | None]:
    """Identify a machine as its user does. One name may have a history on each of several CPUs."""
    return (machine.name, None) if machine.name else (None, machine.machine_id)


def _add_facts(alike: list[Series]) -> None:
    by_machine = {series.machine.machine_id: series for series in alike}
    results = (result for series in alike for result in series.results)
    for point in trend_facts.find(sorted(results, key=lambda result: result.run.started)):
        by_machine[point.machine_id].facts.append(point)


def _series(results: list[PastResult], thresholds: Thresholds) -> Series:
    anchors, every = _Anchors(results), thresholds.judged()
    has_task = any(metric.summary is Summary.OF_TASK for metric in every)
    judged = [metric for metric in every if metric.summary is not Summary.OF_TASK]
    if not any(result.row.new_tokens for result in results):
        judged = [metric for metric in judged if not metric.least_new_tokens]
    # Reading all of a row at once is much faster than a pass over a long history for each metric.
    rows = [result.row for result in results]
    values = np.array([[metric.value(row) or 0 for metric in judged] for row in rows], float)
    hits = [at for at, row in enumerate(rows) if row.cache_hit]
    leaves_out_padding = any(row.padding_left_out for row in rows)
    timings = dict.fromkeys(row.timing for row in reversed(rows) if row.timing)
    with_kind = next((row for row in reversed(rows) if row.memory_kind), None)
    tracks: list[Track] = []
    for metric, own in zip(judged, values.T, strict=True):
        if leaves_out_padding and metric.summary is Summary.WORST_SAMPLE:
            own[[row.padding_left_out is None for row in rows]] = 0  # they judged the padding too
        if rows[-1].service_ms is not None:
            own[[not metric.is_comparable(row) for row in rows]] = 0
        if len(timings) > 1 and not metric.follows_outputs:  # a stage moved to or from an emulator
            own[[row.timing != next(iter(timings)) for row in rows]] = 0
        if with_kind and (kind := metric.kind_of_memory(with_kind)):  # a Mac's used to be RSS
            own[[metric.kind_of_memory(row) != kind for row in rows]] = 0
        cached = np.zeros(len(rows), bool)
        cached[hits] = [metric.is_cached(rows[at]) for at in hits]
        tracks += _tracks(results, own, cached, anchors, metric, thresholds)
    if has_task:
        scored = (result for result in results if result.row.task_score is not None)
        alike = group_by(scored, lambda result: task_changes.basis(result.row))
        tracks += [_task_track(own, thresholds) for own in alike.values()]
    changes = [change for track in tracks for change in track.changes] + _breakage(results)
    return Series(results[-1].run.machine, results[-1].row.case_id, results, tracks, changes)


class _Anchors:
    """The logarithm of the anchor's time in each run of a series, and a number for its kind."""

    def __init__(self, results: list[PastResult]) -> None:
        times = [result.row.anchor_ms if result.anchor else None for result in results]
        self._logs = np.log(np.array(times, float))
        numbers = {kind: at for at, kind in enumerate({result.anchor for result in results})}
        self._kinds = np.array([numbers[result.anchor] for result in results])

    def of(self, kept: NDArray[np.bool_], sign: int) -> tuple[Values | None, list[int]]:
        """Return the logarithms in some runs, and the index of each change of kind.

        A run without an anchor is taken to have had the usual speed of those around it.
        """
        logs = sign * self._logs[kept]
        known = np.flatnonzero(~np.isnan(logs))
        if not sign or 2 * len(known) < len(logs):
            return None, []
        breaks = known[1:][np.diff(self._kinds[kept][known]) != 0].tolist()
        if len(known) < len(logs):
            for stretch in np.split(logs, breaks):
                stretch[np.isnan(stretch)] = np.nanmedian(stretch)
        return logs, breaks


def _tracks(
    results: list[PastResult],
    values: Values,
    cached: NDArray[np.bool_],
    anchors: _Anchors,
    metric: Metric,
    thresholds: Thresholds,
) -> Iterator[Track]:
    """Yield a metric's track in the runs that compiled the model, and in those that didn't."""
    for is_cached in False, True:
        if not (kept := (values > 0) & (cached == is_cached)).any():
            continue
        own, logs = list(itertools.compress(results, kept.tolist())), np.log(values[kept])
        steps = change_points.find(
            logs,
            thresholds.of(metric),
            *anchors.of(kept, metric.anchor_sign),
            floor=thresholds.floor_of(metric),
            alpha=change_points.ALPHA * thresholds.share_of_alpha(metric, own[-1].row),
        )
        yield Track(metric, is_cached, own, logs, steps, _steps(own, steps, metric))


def _task_track(results: list[PastResult], thresholds: Thresholds) -> Track:
    """Follow a task's score through runs that have the same metric and samples."""
    metric = of_task(results[0].row)
    values = np.array([result.row.task_score for result in results], float)
    threshold = thresholds.of(metric)
    floor = min(task_changes.margin(result.row) for result in results)
    shift = 0.0
    if values.min() <= 0:  # such a score has no logarithm, so the threshold becomes a floor
        shift = float((np.abs(values).max() or 1) - values.min())
        threshold, floor = 0.0, max(floor, threshold * float(np.median(np.abs(values))))
    logs = np.log(values + shift)
    steps = change_points.find(logs, threshold, floor=floor)
    return Track(metric, False, results, logs, steps, _steps(results, steps, metric, shift), shift)


def _steps(
    results: list[PastResult], steps: Segments, metric: Metric, shift: float = 0.0
) -> list[ChangePoint]:
    levels = [unshifted(level, shift) for level in steps.levels]
    return [
        _step(results, start, metric, before, after)
        for start, before, after in zip(steps.starts, levels, levels[1:], strict=False)
    ]


def unshifted(log: float, shift: float) -> float:
    """Turn one of a track's logarithms back into a value. A score of 0 comes back as just that."""
    return 0.0 if math.isclose(math.exp(log), shift) else math.exp(log) - shift


def _breakage(results: list[PastResult]) -> list[ChangePoint]:
    """Find the run from which a case that used to be ok no longer is."""
    rows = (result.row for result in results)
    well = [at for at, row in enumerate(rows) if row.status == "ok" and not is_overloaded(row)]
    if not well or well[-1] == len(results) - 1:
        return []
    row, before, after = results[-1].row, results[well[-1]].row, results[well[-1] + 1].row
    is_judged_anew = differ_in_padding(before, after) and before.model_hash == after.model_hash
    if is_judged_anew and after.status == row.status == "inaccurate":
        return []
    reason = row.reason if row.status == "ok" else f"{row.status}: {row.reason}"
    return [_change(results, well[-1] + 1).replace(reason=reason)]


def _step(
    results: list[PastResult], start: int, metric: Metric, before: float, after: float
) -> ChangePoint:
    causes = _causes(results, start, metric)
    for at, when in (start - 1, "earlier"), (start + 1, "later"):  # noise can move a step by a run
        causes += [f"{cause} (one run {when})" for cause in _causes(results, at, metric)]
    return _change(results, start).replace(
        metric=metric.name,
        verdict="regressed" if metric.is_worse(rose=after >= before) else "improved",
        before=before,
        after=after,
        ratio=after / before if min(before, after) > 0 else None,
        unit=metric.unit,
        cache_hit=metric.is_cached(results[start].row),
        causes=causes,
    )


def _change(results: list[PastResult], start: int) -> ChangePoint:
    """Describe a regression in status, from one result to the next."""
    earlier, run, row = results[start - 1].run, results[start].run, results[start].row
    return ChangePoint(
        machine_id=run.machine.machine_id,
        machine=run.machine.label,
        case_id=row.case_id,
        metric="status",
        verdict="regressed",
        timing=row.timing,
        device_kind=row.device_kind,
        energy_is_modelled=row.energy_is_modelled,
        run_id=run.run_id,
        started=run.started,
        previous_run_id=earlier.run_id,
        commit_before=earlier.git.commit if earlier.git else None,
        commit_after=run.git.commit if run.git else None,
        causes=_causes(results, start),
    )


def _causes(results: list[PastResult], at: int, metric: Metric | None = None) -> list[str]:
    if not 0 < at < len(results):
        return []
    earlier, later = results[at - 1], results[at]
    before, after = _circumstances(earlier, metric), _circumstances(later, metric)
    changed = (name for name in after if name in before and before[name] != after[name])
    of_model = facts.changes(earlier.row, later.row, earlier.inputs_hash == later.inputs_hash)
    amounts = [trend_facts.in_brief(one, *both) for one, both in of_model.items() if one.is_amount]
    return [f"{name} {before[name]} → {after[name]}" for name in changed] + amounts[:1]


def _circumstances(result: PastResult, metric: Metric | None) -> dict[str, str]:
    run, row = result.run, result.row
    own = {
        "the model": row.model_hash and row.model_hash[:8],
        "the inputs": result.inputs_hash[:8],
        "the threads": row.threads,
        "the real device": row.ran_device,
        "the real precision": row.ran_precision,
        "the checkout": run.git and ("with changes" if run.git.dirty else "clean"),
    }
    if not metric or metric.follows_outputs:
        own["the samples"] = result.samples_hash and result.samples_hash[:8]
    elif metric.follows_anchor:
        own["the anchor"] = result.anchor and result.anchor.workload
        own["the timed region"] = None if metric.is_of_cold_start else row.timed_region
    elif metric.summary is Summary.OF_CYCLES:
        own["the energy counters"] = row.energy_source
    if row.runtime_version not in run.conditions.values():
        own["the runtime"] = row.runtime_version
    return run.conditions | {name: str(value) for name, value in own.items() if value}
