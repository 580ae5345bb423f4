"""Draws a history's tracks as Mermaid charts, for a job's summary and for an issue."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from backbench import wording
from backbench.analysis.trend import Series, Track, unshifted
from backbench.analysis.trend_facts import in_brief
from backbench.grouping import group_by
from backbench.records.facts import BY_NAME
from backbench.report import mermaid
from backbench.report.rendering import Fenced
from backbench.report.trend_chart import axis_span, is_corrected, places_of_facts
from backbench.report.trend_tables import cpu_label, track_title

MOST_RUNS = 100
"""The latest runs that a chart shows. That keeps it far below Mermaid's 50,000 characters."""
KEY = (
    f"A chart shows up to {MOST_RUNS} of the latest runs in blue, and their level in orange. Where "
    "the anchor corrects the runs, the grey line is as measured. The axes don't start at 0."
)
_MEASURED, _RUNS, _LEVEL = "#8c959f66", "#2f8fd6", "#e08a00"  # legible on white and on black
_MOST_EVENTS = 5


@dataclass(frozen=True)
class Drawing:
    source: list[Fenced]
    caption: str
    """What happened at which run. Mermaid can't mark a place on a line."""


def can_draw(track: Track) -> bool:
    """Say whether a track makes a line. Mermaid draws no dots, so one run would not show."""
    return len(track.results) > 1


def draw(case: Series, track: Track) -> Drawing:
    runs, steps = len(track.results), track.steps
    first = max(runs - MOST_RUNS, 0)
    spans = itertools.pairwise([0, *steps.starts, runs])
    levels = [level for level, span in zip(steps.levels, spans, strict=True) for _ in range(*span)]
    logs = {_MEASURED: track.logs.tolist()} if is_corrected(track) else {}
    logs |= {_LEVEL: levels, _RUNS: steps.corrected.tolist()}
    shown = {colour: values[first:] for colour, values in logs.items()}
    middle, half = axis_span(*shown.values())
    dates = " to ".join(dict.fromkeys(track.results[at].run.started[:10] for at in (first, -1)))
    source = mermaid.line_chart(
        title=track_title(track),
        lines=[
            mermaid.Line([unshifted(log, track.shift) for log in values], colour)
            for colour, values in shown.items()
        ],
        x_title=f"runs on {wording.short(cpu_label(case.machine), 70)}, {dates}",
        x_values=range(first + 1, runs + 1),
        y_range=(unshifted(middle - half, track.shift), unshifted(middle + half, track.shift)),
    )
    events = group_by(_events(case, track), lambda event: event[0])
    sentences = [
        f"Run {at + 1} ({track.results[at].run.started[:10]}): "
        f"{'; '.join(text for _, text in events[at])}."
        for at in sorted(events)[-_MOST_EVENTS:]
        if at >= first
    ]
    if case.latest.row.status != "ok":
        sentences.append(f"Latest run: {case.latest.row.status}.")
    return Drawing([Fenced(line) for line in source.splitlines()], " ".join(sentences))


def _events(case: Series, track: Track) -> Iterator[tuple[int, str]]:
    for start, change in zip(track.steps.starts, track.changes, strict=True):
        parts = track.metric.name, change.verdict, wording.change(change.ratio)
        yield start, " ".join(filter(None, parts))
    for at, row in places_of_facts(case, track):
        point = row.points[0]
        yield at, in_brief(BY_NAME[point.fact], point.before, point.after)
