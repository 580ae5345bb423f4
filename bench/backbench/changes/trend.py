"""Each machine's and case's history, where it changed, and what else changed there."""

import fnmatch
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from backbench.changes.judging import relative_error
from backbench.changes.records import ChangePoint, Metric, Thresholds
from backbench.report.standings import machine_name
from backbench.stats import change_points
from backbench.stats.change_points import Steps, Values
from backbench.store import history
from backbench.store.history import Figures, Night

Entry = tuple[Night, history.Case]


@dataclass(frozen=True)
class Track:
    """One figure of one series, in the runs that have it."""

    metric: Metric
    unit: str
    entries: list[Entry]
    logs: Values
    steps: Steps
    changes: list[ChangePoint]


@dataclass(frozen=True)
class Series:
    machine_id: str
    machine: str
    case_id: str
    entries: list[Entry]
    tracks: list[Track]
    changes: list[ChangePoint]

    @property
    def latest(self) -> Figures:
        return self.entries[-1][1].row


def analyse(nights: list[Night], match: str, thresholds: Thresholds) -> list[Series]:
    grouped: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for night in nights:
        for case in night.cases:
            grouped[night.machine.machine_id, case.row.case_id].append((night, case))
    pattern = f"*{match.casefold().replace('[', '[[]')}*"
    found = [
        _series(entries, thresholds)
        for (_, case_id), entries in grouped.items()
        if fnmatch.fnmatchcase(case_id.casefold(), pattern)
        and any(case.row.status != "skipped" for _, case in entries)
    ]
    return sorted(found, key=lambda series: series.machine)


def _series(entries: list[Entry], thresholds: Thresholds) -> Series:
    night, case = entries[-1]
    tracks = list(_tracks(entries, thresholds))
    changes = [change for track in tracks for change in track.changes] + _breakage(entries)
    machine = night.machine
    return Series(
        machine.machine_id, machine_name(machine), case.row.case_id, entries, tracks, changes
    )


def _tracks(entries: list[Entry], thresholds: Thresholds) -> Iterator[Track]:
    figures: tuple[tuple[Metric, str, str], ...] = (
        ("latency", "ms", "latency_ms"),
        ("memory", "MiB", "peak_rss_mib"),
        ("memory", "MiB on the device", "device_mem_mib"),
        ("accuracy", "relative RMS error", "sqnr_db"),
    )
    for metric, unit, field in figures:
        known = [(entry, value) for entry in entries if (value := _value(entry[1].row, field))]
        if not known:
            continue
        kept, values = [entry for entry, _ in known], np.array([value for _, value in known])
        is_memory = metric == "memory"
        threshold = (
            thresholds.for_memory(values.min()) if is_memory else getattr(thresholds, metric)
        )
        logs = np.log(values)
        steps = change_points.find(logs, threshold, _anchors(kept) if metric == "latency" else None)
        changes = [
            _change(kept, start, metric, unit, (math.exp(before), math.exp(after)))
            for start, before, after in zip(
                steps.starts, steps.levels, steps.levels[1:], strict=False
            )
        ]
        yield Track(metric, unit, kept, logs, steps, changes)


def _value(row: Figures, field: str) -> float | None:
    value: float | None = getattr(row, field)
    # An emulator's own size says nothing of the device's.
    if value is None or (field == "peak_rss_mib" and row.timing == "estimated"):
        return None
    return relative_error(value) if field == "sqnr_db" else max(value, 0)


def _anchors(entries: list[Entry]) -> Values | None:
    """A run without one is taken to have had the usual speed."""
    logs = np.log([max(case.row.anchor_ms or 0, 0) or np.nan for _, case in entries])
    if np.isnan(logs).mean() > 0.5:
        return None
    return np.asarray(np.where(np.isnan(logs), np.nanmedian(logs), logs))


def _breakage(entries: list[Entry]) -> list[ChangePoint]:
    """A case that was well and no longer is. That needs no statistics."""
    well = [at for at, (_, case) in enumerate(entries) if case.row.status == "ok"]
    if not well or well[-1] == len(entries) - 1:
        return []
    row = entries[-1][1].row
    change = _change(entries, well[-1] + 1, "status", None, None)
    return [change.model_copy(update={"reason": f"{row.status}: {row.reason}"})]


def _change(
    entries: list[Entry],
    start: int,
    metric: Metric,
    unit: str | None,
    levels: tuple[float, float] | None,
) -> ChangePoint:
    (earlier, _), (night, case) = entries[start - 1 : start + 1]
    before, after = levels or (None, None)
    causes = _causes(entries, start)
    if levels:  # noise can move a step by a run
        for at, when in (start - 1, "one run earlier"), (start + 1, "one run later"):
            causes += [f"{cause} ({when})" for cause in _causes(entries, at)]
    commits = [run.git and run.git.commit for run in (earlier, night)]
    return ChangePoint(
        machine_id=night.machine.machine_id,
        machine=machine_name(night.machine),
        case_id=case.row.case_id,
        metric=metric,
        verdict="improved" if levels and levels[1] < levels[0] else "regressed",
        timing=case.row.timing,
        device_kind=case.row.device_kind,
        run_id=night.run_id,
        started=night.started,
        previous_run_id=earlier.run_id,
        commit_before=commits[0],
        commit_after=commits[1],
        before=before,
        after=after,
        ratio=levels[1] / levels[0] if levels else None,
        unit=unit,
        causes=causes,
    )


def _causes(entries: list[Entry], at: int) -> list[str]:
    if not 0 < at < len(entries):
        return []
    before, after = _facts(entries[at - 1]), _facts(entries[at])
    return [
        f"{name} {before[name]} → {after[name]}"
        for name in after
        if before.get(name, after[name]) != after[name]
    ]


def _facts(entry: Entry) -> dict[str, str]:
    night, case = entry
    row = case.row
    own = {
        "the model": row.model_hash and row.model_hash[:8],
        "the inputs": case.inputs_hash[:8],
        "the threads": row.threads,
        "the real device": row.ran_device,
        "the real precision": row.ran_precision,
        "the checkout": night.git and ("with changes" if night.git.dirty else "clean"),
    }
    if row.runtime_version not in night.conditions.values():
        own["the runtime"] = row.runtime_version
    return night.conditions | {name: str(value) for name, value in own.items() if value}
