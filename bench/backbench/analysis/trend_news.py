"""Decides which change points are news: those that are recent, and that nobody has been told of.

A change point has no lasting identity, since its estimated run may move as runs are added. So a
`Mark` records where it was when it was told, and is matched to the nearest like point later on.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from backbench.analysis.trend import Series
from backbench.analysis.trend_entries import Entry, entries
from backbench.files import content_key
from backbench.grouping import group_by
from backbench.records.comparisons import ChangePoint
from backbench.records.history import PastResult

SETTLING_RUNS = 10
"""A small step takes several runs to be found, so its age counts from this run at its level."""
RECENT_DAYS = 14
_SUBJECT_LENGTH = 10


class Mark(NamedTuple):
    """The record that a change point has been told."""

    subject: str
    """A hash of the machine, the case, the metric and the direction of the change."""
    started: str
    """When the first run at the new level started."""
    seen_until: str
    """When the latest run of that metric started, at the time of telling."""


@dataclass(frozen=True)
class News:
    entry: Entry
    marks: list[Mark]
    """What to record once the entry has been told."""


@dataclass(frozen=True)
class _Point:
    """A change point among the runs in which it was looked for."""

    change: ChangePoint
    results: list[PastResult]
    subject: str
    is_main: bool

    def index_of(self, started: str) -> int:
        return bisect.bisect_left(self.results, started, key=lambda result: result.run.started)

    @property
    def mark(self) -> Mark:
        return Mark(self.subject, self.change.started, self.results[-1].run.started)

    @property
    def settled(self) -> str:
        last = self.index_of(self.change.started) + SETTLING_RUNS - 1
        return self.results[min(last, len(self.results) - 1)].run.started


def find(series: Sequence[Series], marks: Iterable[Mark], now: datetime) -> list[News]:
    """Return the news, with regressions first and otherwise the latest first."""
    by_subject = group_by(sorted(set(marks)), lambda mark: mark.subject)
    horizon = _horizon(max(case.latest.run.started for case in series), now)
    found = [news for case in series for news in _of_series(case, by_subject, horizon)]
    found.sort(key=lambda news: news.entry.change.started, reverse=True)
    return sorted(found, key=lambda news: news.entry.change.verdict != "regressed")


def _horizon(newest: str, now: datetime) -> str:
    """Return the time before which a change is old. A clock that ran ahead doesn't move it."""
    try:
        latest = datetime.fromisoformat(newest).astimezone(UTC)
    except ValueError:
        return ""
    return (min(latest, now) - timedelta(days=RECENT_DAYS)).isoformat()


def _of_series(case: Series, marks: dict[str, list[Mark]], horizon: str) -> Iterator[News]:
    points = {id(point.change): point for point in _points(case)}
    told: set[int] = set()
    for subject, alike in group_by(points.values(), lambda point: point.subject).items():
        told.update(id(point.change) for point in _told(alike, marks.get(subject, [])))
    for entry in entries(case):
        leader, changes = points[id(entry.change)], [entry.change, *entry.followers]
        # A main metric is news even if a tail, which now shares its row, was told before.
        deciding = [entry.change] if leader.is_main else changes
        if leader.settled >= horizon and not any(id(change) in told for change in deciding):
            untold = (points[id(change)] for change in changes if id(change) not in told)
            yield News(entry, [point.mark for point in untold])


def _points(case: Series) -> Iterator[_Point]:
    def subject(change: ChangePoint, column: str) -> str:
        parts = change.machine_id, change.case_id, column, change.cache_hit, change.verdict
        return content_key(*parts)[:_SUBJECT_LENGTH]

    for track in case.tracks:
        for change in track.changes:
            metric = track.metric
            yield _Point(change, track.results, subject(change, metric.field), metric.is_main)
    for change in case.changes:
        if change.metric == "status":
            yield _Point(change, case.results, subject(change, "status"), is_main=True)


def _told(points: list[_Point], marks: list[Mark]) -> Iterable[_Point]:
    """Pair each mark with at most one point, the nearest pairs first, and return those points.

    A mark never stands for a point that began after it was made.
    """
    pairs = sorted(
        (abs(point.index_of(point.change.started) - point.index_of(mark.started)), at, mark.started)
        for at, point in enumerate(points)
        for mark in marks
        if point.change.started <= mark.seen_until
    )
    paired: dict[int, str] = {}
    for _, at, marked in pairs:
        if at not in paired and marked not in paired.values():
            paired[at] = marked
    return [points[at] for at in paired]
