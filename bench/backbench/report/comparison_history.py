"""Picks the past runs that a comparison shows under a regression."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from backbench.analysis import task_changes
from backbench.errors import BackbenchError
from backbench.records import history as records
from backbench.records.comparisons import Comparison, Outcome
from backbench.records.history import PastResult
from backbench.records.metrics import Metric, Summary
from backbench.records.row import caveats
from backbench.report.comparison_rows import clip, metric_of
from backbench.wording import count, number

History = Sequence[PastResult]
"""The results of earlier runs, oldest first. It may be empty."""
_MOST_RUNS = 30
_LEAST_RUNS = 2
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecentRuns:
    """One metric of one case, in the latest runs of one machine."""

    values: list[float]
    unit: str
    caveats: str
    first_day: str
    last_day: str
    machine: str
    is_same_machine: bool
    """Whether that machine also ran the comparison. If not, their figures don't compare."""

    @property
    def place(self) -> str:
        return f"{'the same' if self.is_same_machine else 'another'} machine"

    @property
    def sentence(self) -> str:
        low, high, latest = map(number, (min(self.values), max(self.values), self.values[-1]))
        return (
            f"In the last {count(len(self.values), 'run')} on {self.place}, {self.machine}, it was "
            f"between {low} and {high} {self.unit}{self.caveats}, and {latest} on {self.last_day}."
        )


def read(folders: Iterable[Path]) -> History:
    """Read folders of run records. A verdict matters more, so a damaged one is only a warning."""
    try:
        return records.read(folders, skip_newer=True)
    except (BackbenchError, OSError) as error:
        _log.warning("%s; the charts leave the history out", error)
        return []


def recent_runs(outcome: Outcome, row: Comparison, history: History) -> RecentRuns | None:
    """Return the latest runs of a row's case that can share one axis, if there are enough.

    They come from the comparison's machine if it has any. Otherwise they come from one machine
    with the same CPU, or else from the machine that ran the case last.
    """
    if not (metric := metric_of(row)):
        return None
    by_machine: dict[str, list[PastResult]] = {}
    for result in history:
        if result.run.run_id == outcome.head.run_id:
            break  # `compare` names a stored run, and what came after it is not its history
        if _has_figure_like(result, row, metric):
            by_machine.setdefault(result.run.machine.machine_id, []).append(result)
    alike = (_like_the_latest(results, metric) for results in by_machine.values())
    if not (candidates := [results for results in alike if len(results) >= _LEAST_RUNS]):
        return None

    def preference(results: list[PastResult]) -> tuple[bool, bool, str]:
        machine = results[-1].run.machine
        has_same_cpu = bool(machine.cpu and f"{machine.cpu} (" in outcome.machine)
        return machine.machine_id == row.machine_id, has_same_cpu, results[-1].run.started

    shown = max(candidates, key=preference)[-_MOST_RUNS:]
    latest = shown[-1]
    labels = "" if metric.follows_outputs else caveats(latest.row.timing, latest.row.device_kind)
    cached = " (cached)" if metric.is_cached(latest.row) else ""
    return RecentRuns(
        values=[metric.value(result.row) or 0 for result in shown],
        unit=clip(metric.unit),
        caveats=labels + metric.caveat(latest.row) + cached,
        first_day=shown[0].run.started[:10],
        last_day=latest.run.started[:10],
        machine=clip(latest.run.machine.label),
        is_same_machine=latest.run.machine.machine_id == row.machine_id,
    )


def _has_figure_like(result: PastResult, row: Comparison, metric: Metric) -> bool:
    """Say whether a result has the row's metric, and is an estimate only if the row is one."""
    past = result.row
    if past.case_id != row.case_id or metric.value(past) is None or not metric.is_comparable(past):
        return False
    if metric.summary is Summary.OF_TASK:
        return past.task_metric == row.unit
    return metric.follows_outputs or (past.timing == "estimated") == (row.timing == "estimated")


def _like_the_latest(results: list[PastResult], metric: Metric) -> list[PastResult]:
    """Keep the results whose figure means the same as the latest one's."""

    def meaning(result: PastResult) -> Hashable:
        row = result.row
        if metric.summary is Summary.OF_TASK:
            return task_changes.basis(row)
        if metric.follows_outputs:
            return row.padding_left_out is None
        kinds = row.device_kind, metric.kind_of_memory(row), metric.caveat(row)
        return result.run.machine.hardware_id, metric.is_cached(row), kinds

    return [result for result in results if meaning(result) == meaning(results[-1])]
