"""Finds where each case's history on each machine changed, and what else changed there."""

import fnmatch
import math
from dataclasses import dataclass

import numpy as np

from backbench.grouping import group_by
from backbench.records.comparisons import ChangePoint
from backbench.records.history import PastResult
from backbench.records.metrics import Metric, Thresholds, judged_metrics
from backbench.records.schema import Machine
from backbench.stats import change_points
from backbench.stats.change_points import Segments, Values


@dataclass(frozen=True)
class Track:
    """One metric of one series, in the runs that have it."""

    metric: Metric
    results: list[PastResult]
    logs: Values
    steps: Segments
    changes: list[ChangePoint]


@dataclass(frozen=True)
class Series:
    """One case on one machine, over all runs."""

    machine: Machine
    case_id: str
    results: list[PastResult]
    tracks: list[Track]
    changes: list[ChangePoint]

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
    return sorted(found, key=lambda series: series.machine.label)


def _series(results: list[PastResult], thresholds: Thresholds) -> Series:
    tracks = list(filter(None, (_track(results, m, thresholds) for m in judged_metrics())))
    changes = [change for track in tracks for change in track.changes] + _breakage(results)
    return Series(results[-1].run.machine, results[-1].row.case_id, results, tracks, changes)


def _track(results: list[PastResult], metric: Metric, thresholds: Thresholds) -> Track | None:
    values = np.array([metric.value(result.row) or 0 for result in results])
    if not (kept := [result for result, value in zip(results, values, strict=True) if value > 0]):
        return None
    values = values[values > 0]
    logs, anchors = np.log(values), _anchors(kept) if metric.follows_anchor else None
    steps = change_points.find(logs, thresholds.of(metric, float(values.min())), anchors)
    levels = [math.exp(level) for level in steps.levels]
    changes = [
        _step(kept, start, metric, before, after)
        for start, before, after in zip(steps.starts, levels, levels[1:], strict=False)
    ]
    return Track(metric, kept, logs, steps, changes)


def _anchors(results: list[PastResult]) -> Values | None:
    """Return the anchor's logarithms. A run without one is taken to have had the usual speed."""
    logs = np.log([max(result.row.anchor_ms or 0, 0) or np.nan for result in results])
    if np.isnan(logs).mean() > 0.5:
        return None
    return np.asarray(np.where(np.isnan(logs), np.nanmedian(logs), logs))


def _breakage(results: list[PastResult]) -> list[ChangePoint]:
    """Find the run from which a case that used to be ok no longer is."""
    well = [at for at, result in enumerate(results) if result.row.status == "ok"]
    if not well or well[-1] == len(results) - 1:
        return []
    row = results[-1].row
    return [_change(results, well[-1] + 1).replace(reason=f"{row.status}: {row.reason}")]


def _step(
    results: list[PastResult], start: int, metric: Metric, before: float, after: float
) -> ChangePoint:
    causes = _causes(results, start)
    for at, when in (start - 1, "earlier"), (start + 1, "later"):  # noise can move a step by a run
        causes += [f"{cause} (one run {when})" for cause in _causes(results, at)]
    return _change(results, start).replace(
        metric=metric.name,
        verdict="regressed" if metric.is_worse(rose=after >= before) else "improved",
        before=before,
        after=after,
        ratio=after / before,
        unit=metric.unit,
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
        run_id=run.run_id,
        started=run.started,
        previous_run_id=earlier.run_id,
        commit_before=earlier.git.commit if earlier.git else None,
        commit_after=run.git.commit if run.git else None,
        causes=_causes(results, start),
    )


def _causes(results: list[PastResult], at: int) -> list[str]:
    if not 0 < at < len(results):
        return []
    before, after = _facts(results[at - 1]), _facts(results[at])
    changed = (name for name in after if name in before and before[name] != after[name])
    return [f"{name} {before[name]} → {after[name]}" for name in changed]


def _facts(result: PastResult) -> dict[str, str]:
    run, row = result.run, result.row
    own = {
        "the model": row.model_hash and row.model_hash[:8],
        "the inputs": result.inputs_hash[:8],
        "the threads": row.threads,
        "the real device": row.ran_device,
        "the real precision": row.ran_precision,
        "the checkout": run.git and ("with changes" if run.git.dirty else "clean"),
    }
    if row.runtime_version not in run.conditions.values():
        own["the runtime"] = row.runtime_version
    return run.conditions | {name: str(value) for name, value in own.items() if value}
