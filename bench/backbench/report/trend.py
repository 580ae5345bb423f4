"""Describes a history in words and charts, and writes its files."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from backbench import wording
from backbench.analysis.trend import Series, Track, unshifted
from backbench.backends.catalog import installed
from backbench.files import write_json, write_text
from backbench.grouping import group_by
from backbench.records.comparisons import ChangePoint
from backbench.records.history import ShortRow
from backbench.records.metrics import FIRST_TOKEN, LATENCY, MAX_RATE, METRICS, PER_TOKEN, THROUGHPUT
from backbench.records.row import Row, caveats
from backbench.report.comparison import clip
from backbench.report.rendering import render
from backbench.stats.change_points import Values
from backbench.wording import Column, count

_METHOD = (
    "A change point is a step that lasts for three runs or more, is beyond the threshold, and "
    "stands out from the series' own noise. Times and throughput are first corrected for the "
    "machine's speed, as far as they follow the anchor workload. What else changed there is a "
    "lead, not a proof."
)
_MOST_CHARTS = 2000
_MOST_ROWS = 200
_LEAST_SPAN = math.log(1.1)  # so that a steady series looks steady
_MOST_DOTS = 500
_LABEL_WIDTH = 52


def _commits(change: ChangePoint) -> str:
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


@dataclass(frozen=True)
class Entry:
    """A row of the table: a change point, and those of lesser metrics that came with it."""

    change: ChangePoint
    followers: list[ChangePoint] = field(default_factory=list)

    @property
    def metrics(self) -> str:
        others = [f"{one.metric} {wording.change(one.ratio)}" for one in self.followers]
        return f"{self.change.metric}, with {', '.join(others)}" if others else self.change.metric


def _entries(case: Series) -> Iterator[Entry]:
    """Give each step a row, but let a lesser metric join a like step that is within one run."""
    places = {result.run.run_id: at for at, result in enumerate(case.results)}
    leaders: dict[tuple[int, str, bool], Entry] = {}
    for track in sorted(case.tracks, key=lambda track: not track.metric.is_main):
        is_speed = track.metric.follows_anchor
        for change in track.changes:
            at = places[change.run_id]
            near = (leaders.get((at + by, change.verdict, is_speed)) for by in (0, -1, 1))
            if not track.metric.is_main and (leader := next(filter(None, near), None)):
                leader.followers.append(change)
            else:
                entry = Entry(change)
                leaders.setdefault((at, change.verdict, is_speed), entry)
                yield entry
    yield from (Entry(change) for change in case.changes if change.metric == "status")


class Chart:
    """A track as coordinates for SVG. Matplotlib would take minutes for a thousand."""

    WIDTH, HEIGHT = 560, 170
    LEFT, RIGHT, TOP, BOTTOM = 56, 548, 20, 146

    def __init__(self, track: Track) -> None:
        runs, steps = len(track.logs), track.steps
        low, high = (float(end([track.logs, steps.corrected])) for end in (np.min, np.max))
        middle, half = (low + high) / 2, max(high - low, _LEAST_SPAN) * 0.55

        def x(at: float) -> float:
            return round(self.LEFT + (self.RIGHT - self.LEFT) * (at + 0.5) / runs, 1)

        def y(log: float) -> float:
            rise = (self.BOTTOM - self.TOP) / 2 * (log - middle) / half
            return round((self.TOP + self.BOTTOM) / 2 - rise, 1)

        def dots(logs: Values) -> str:
            return "".join(f"M{x(at)} {y(float(logs[at]))}h0" for at in _kept(logs))

        row, name = track.results[-1].row, track.metric.name
        label = _caveats(name, row) + _cached(track.is_cached)
        self.title = f"{name}, {track.metric.unit}{label}"
        self.colour = installed().colour_of(row.precision).replace("#000000", "var(--ink)")
        self.dates = track.results[0].run.started[:10], track.results[-1].run.started[:10]
        self.runs, self.dots = count(runs, "run"), dots(steps.corrected)
        is_corrected = not np.allclose(steps.corrected, track.logs, 0, 0.002)  # by the anchor
        self.measured = dots(track.logs) if is_corrected else None
        edges = [x(start - 0.5) for start in (0, *steps.starts, runs)]
        self.levels = "".join(
            f"M{left} {y(level)}H{right}"
            for left, right, level in zip(edges, edges[1:], steps.levels, strict=False)
        )
        ticks = middle - half / 1.1, middle, middle + half / 1.1
        self.ticks = [(y(log), wording.number(unshifted(log, track.shift))) for log in ticks]
        self.markers, labelled = [], -math.inf
        for start, change in zip(steps.starts, track.changes, strict=True):
            label = ""
            if x(start) - labelled > _LABEL_WIDTH:
                label, labelled = wording.change(change.ratio), x(start)
            self.markers.append((x(start - 0.5), label, change))


class History:
    """What every format says of some series. The latest change point comes first."""

    columns: tuple[Column[Entry], ...] = (
        Column("Case", lambda row: clip(row.change.case_id), numeric=False),
        Column("Since", lambda row: row.change.started[:10], numeric=False),
        Column("Verdict", lambda row: row.change.verdict, numeric=False),
        Column("Metric", lambda row: row.metrics, numeric=False),
        Column("Change", lambda row: wording.change(row.change.ratio)),
        Column("Level", lambda row: _levels(row.change), numeric=False),
        Column("Commits", lambda row: _commits(row.change), numeric=False),
        Column("Also changed", lambda row: "; ".join(map(clip, row.change.causes)), numeric=False),
    )

    def __init__(self, series: Sequence[Series]) -> None:
        self.series = series
        self.changes = [change for case in series for change in case.changes]
        rows = [entry for case in series if case.changes for entry in _entries(case)]
        rows.sort(key=lambda row: row.change.started, reverse=True)
        self._leading = {id(row.change) for row in rows}
        self.listed = rows[:_MOST_ROWS]
        self.by_machine = group_by(self.listed, lambda row: row.change.machine)
        total, worse = len(self.changes), sum(one.verdict == "regressed" for one in self.changes)
        lead = f"{count(total, 'change point')}, {worse} for the worse,"
        runs = count(len({result.run.run_id for case in series for result in case.results}), "run")
        cases = count(len({case.case_id for case in series}), "case")
        machines = count(len({case.machine.machine_id for case in series}), "machine")
        self.summary = f"{lead if total else 'No change point'} in {runs} of {cases} on {machines}."
        cut = f"The latest {_MOST_ROWS} of {len(rows)} rows are listed; trend.json has all."
        self.notes = [cut, _METHOD] if len(rows) > _MOST_ROWS else [_METHOD]

    def charts(self, case: Series) -> list[Chart]:
        """Chart the case's speed, and each other metric that has a row in the table."""
        return [
            Chart(track)
            for track in case.tracks
            if track.metric in (LATENCY, THROUGHPUT, MAX_RATE, FIRST_TOKEN, PER_TOKEN)
            or any(id(change) in self._leading for change in track.changes)
        ] or [Chart(track) for track in case.tracks[:1]]

    def key(self) -> str:
        """Say how to read the charts."""
        return (
            "A dot is a run, in its precision's colour, and a line is a level. Where the anchor "
            "corrects the runs, the faint dots are as measured. The axes are logarithmic, and "
            "don't start at 0. Latency, throughput and a generation's times always have a chart. "
            "Another metric has one if it has a row of its own in the table."
        )


def markdown(series: Sequence[Series]) -> str:
    return render("trend.md", history=History(series))


def as_json(series: Sequence[Series]) -> dict[str, object]:
    outlines = [
        {
            "machine_id": case.machine.machine_id,
            "machine": case.machine.label,
            "case_id": case.case_id,
            "runs": len(case.results),
            "run_id": case.latest.run.run_id,
            "status": case.latest.row.status,
            "timing": case.latest.row.timing,
            "latency_ms": case.latest.row.latency_ms,
        }
        for case in series
    ]
    changes = [change.model_dump() for case in series for change in case.changes]
    return {"series": outlines, "change_points": changes}


def write(series: Sequence[Series], folder: Path) -> Path:
    """Write the page, the Markdown and the JSON, and return the page's path."""
    shown = sorted(series, key=lambda case: not case.changes)[:_MOST_CHARTS]
    machines, left_out = group_by(shown, lambda case: case.machine.label), len(series) - len(shown)
    page = render("trend.html", history=History(series), machines=machines, left_out=left_out)
    write_text(folder / "index.html", page)
    write_text(folder / "trend.md", markdown(series))
    write_json(folder / "trend.json", as_json(series))
    return folder / "index.html"


def _kept(logs: Values) -> list[int]:
    """Pick the runs to draw. If there are more than pixels, keep each stretch's extremes."""
    if len(logs) <= _MOST_DOTS:
        return list(range(len(logs)))
    edges = np.linspace(0, len(logs), _MOST_DOTS // 2 + 1, dtype=int).tolist()
    return [
        start + int(pick(logs[start:stop]))
        for start, stop in itertools.pairwise(edges)
        for pick in (np.argmin, np.argmax)
    ]
