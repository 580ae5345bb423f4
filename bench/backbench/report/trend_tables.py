"""The tables of a history, and the labels that its charts share with them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from backbench import wording
from backbench.analysis.trend import Series, Track, machine_key
from backbench.analysis.trend_entries import Entry
from backbench.analysis.trend_facts import FactPoint
from backbench.grouping import group_by
from backbench.records.comparisons import ChangePoint
from backbench.records.facts import BY_NAME
from backbench.records.history import ShortRow
from backbench.records.metrics import METRICS
from backbench.records.row import Row, caveats
from backbench.records.schema import Machine
from backbench.report.comparison_rows import clip
from backbench.wording import Column, count

_MOST_CAUSES = 20


@dataclass(frozen=True)
class FactRow:
    """The facts of one case that changed at one run."""

    series: Series
    points: list[FactPoint]

    @property
    def has_amount(self) -> bool:
        return any(BY_NAME[point.fact].is_amount for point in self.points)

    @property
    def text(self) -> str:
        return "; ".join(
            f"{BY_NAME[one.fact].title} {BY_NAME[one.fact].change_text(one.before, one.after)}"
            for one in self.points
        )


def fact_rows(case: Series) -> list[FactRow]:
    by_run = group_by(case.facts, lambda point: point.run_id)
    return [FactRow(case, points) for points in by_run.values()]


class Machines:
    """Names the machines of some series. Those that share a name are shown as one."""

    def __init__(self, series: Iterable[Series]) -> None:
        distinct = {case.machine.machine_id: case.machine for case in series}
        self._by_key = group_by(distinct.values(), machine_key)

    def __str__(self) -> str:
        machines, histories = len(self._by_key), sum(map(len, self._by_key.values()))
        split = f" ({histories} CPU models)" if histories > machines else ""
        return count(machines, "machine") + split

    def is_split(self, case: Series) -> bool:
        return len(self._by_key[machine_key(case.machine)]) > 1

    def title(self, case: Series) -> str:
        alike = self._by_key[machine_key(case.machine)]
        if len(alike) == 1:
            return clip(alike[0].label)
        return f"{clip(case.machine.name or '')}: {len(alike)} CPU models"

    def columns(self, rows: Sequence[Entry]) -> tuple[Column[Entry], ...]:
        """Return the columns for one machine's change points. Each CPU has points of its own."""
        if not any(self.is_split(row.series) for row in rows):
            return CHANGE_COLUMNS
        return CHANGE_COLUMNS[0], _CPU, *CHANGE_COLUMNS[1:]


def cpu_label(machine: Machine) -> str:
    """Return a machine's label without the name that its other CPU models have too."""
    return clip(machine.replace(name=None).label)


def track_title(track: Track) -> str:
    name, row = track.metric.name, track.results[-1].row
    return f"{name}, {track.metric.unit}{_caveats(name, row)}{_cached(track.is_cached)}"


def sentences(row: Entry) -> str:
    """Say what a row of the table says of its case. An issue is too narrow for the table."""
    change = row.change
    what = " ".join(filter(None, (change.metric, change.verdict, wording.change(change.ratio))))
    parts = [f"{what} on {change.started[:10]}: {_levels(change).rstrip('.')}"]
    if row.followers:
        parts.append(f"With it: {_followers(row)}")
    if change.commit_before and change.commit_after:
        parts.append(f"Commits: {_commits(change)}")
    if change.causes:
        parts.append(f"Also changed: {_causes(change)}")
    return ". ".join(parts) + "."


def _commits(change: ChangePoint | FactPoint) -> str:
    before, after = change.commit_before, change.commit_after
    if not (before and after):
        return wording.UNKNOWN
    return f"none: both at {after[:10]}" if before == after else f"{before[:10]}..{after[:10]}"


def _caveats(metric_name: str, of: ChangePoint | ShortRow | Row) -> str:
    """Label a metric's figures. Those that follow from the outputs are never estimates."""
    named = [metric for metric in METRICS if metric.name == metric_name]
    timing = None if any(metric.follows_outputs for metric in named) else of.timing
    return caveats(timing, of.device_kind) + "".join(metric.caveat(of) for metric in named)


def _levels(change: ChangePoint) -> str:
    if change.reason:
        return clip(change.reason)
    label = _caveats(change.metric, change) + _cached(change.cache_hit)
    return f"{wording.number(change.before)} → {wording.number(change.after)} {change.unit}{label}"


def _cached(is_cached: bool) -> str:
    return " (cached)" if is_cached else ""


def _metrics(row: Entry) -> str:
    return f"{row.change.metric}, with {_followers(row)}" if row.followers else row.change.metric


def _followers(row: Entry) -> str:
    return ", ".join(f"{one.metric} {wording.change(one.ratio)}" for one in row.followers)


def _causes(change: ChangePoint) -> str:
    rest = len(change.causes) - _MOST_CAUSES
    more = f"; and {rest} more" if rest > 0 else ""
    return "; ".join(map(clip, change.causes[:_MOST_CAUSES])) + more


_CPU: Column[Entry] = Column("CPU", lambda row: cpu_label(row.series.machine), numeric=False)
CHANGE_COLUMNS: tuple[Column[Entry], ...] = (
    Column("Case", lambda row: clip(row.change.case_id), numeric=False),
    Column("Since", lambda row: row.change.started[:10], numeric=False),
    Column("Verdict", lambda row: row.change.verdict, numeric=False),
    Column("Metric", _metrics, numeric=False),
    Column("Change", lambda row: wording.change(row.change.ratio)),
    Column("Level", lambda row: _levels(row.change), numeric=False),
    Column("Commits", lambda row: _commits(row.change), numeric=False),
    Column("Also changed", lambda row: _causes(row.change), numeric=False),
)
FACT_COLUMNS: tuple[Column[FactRow], ...] = (
    Column("Case", lambda row: clip(row.series.case_id), numeric=False),
    Column("Since", lambda row: row.points[0].started[:10], numeric=False),
    Column("Commits", lambda row: _commits(row.points[0]), numeric=False),
    Column("Changed", lambda row: row.text, numeric=False),
)
