"""Lays out the chart of one track for a page."""

import bisect
import itertools
import math
from collections.abc import Iterator

import numpy as np

from backbench import wording
from backbench.analysis.trend import Series, Track, unshifted
from backbench.backends.catalog import installed
from backbench.report.trend_tables import FactRow, fact_rows, track_title
from backbench.stats.change_points import Values
from backbench.wording import count

_LEAST_SPAN = math.log(1.1)  # so that a steady series looks steady
_MOST_DOTS = 500
_LABEL_WIDTH = 52
_MOST_TRIANGLES = 40


class Chart:
    """A track as coordinates for SVG. Matplotlib would take minutes for a thousand."""

    WIDTH, HEIGHT = 560, 170
    LEFT, RIGHT, TOP, BOTTOM = 56, 548, 20, 146

    def __init__(self, case: Series, track: Track) -> None:
        runs, steps = len(track.logs), track.steps
        middle, half = axis_span(track.logs, steps.corrected)

        def x(at: float) -> float:
            return round(self.LEFT + (self.RIGHT - self.LEFT) * (at + 0.5) / runs, 1)

        def y(log: float) -> float:
            rise = (self.BOTTOM - self.TOP) / 2 * (log - middle) / half
            return round((self.TOP + self.BOTTOM) / 2 - rise, 1)

        def dots(logs: Values) -> str:
            return "".join(f"M{x(at)} {y(float(logs[at]))}h0" for at in _kept(logs))

        row, self.title = track.results[-1].row, track_title(track)
        self.colour = installed().colour_of(row.precision).replace("#000000", "var(--ink)")
        self.dates = track.results[0].run.started[:10], track.results[-1].run.started[:10]
        self.runs, self.dots = count(runs, "run"), dots(steps.corrected)
        self.measured = dots(track.logs) if is_corrected(track) else None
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
        facts = sorted(places_of_facts(case, track), key=lambda place: place[1].has_amount)
        self.triangles = [(x(at), row.text) for at, row in facts[-_MOST_TRIANGLES:]]


def places_of_facts(case: Series, track: Track) -> Iterator[tuple[int, FactRow]]:
    """Pair each change of the model with its run's index in a track, if the track has that run."""
    for row in fact_rows(case):
        point = row.points[0]
        at = bisect.bisect_left(track.results, point.started, key=lambda one: one.run.started)
        if at < len(track.results) and track.results[at].run.run_id == point.run_id:
            yield at, row


def axis_span(*logs: Values | list[float]) -> tuple[float, float]:
    """Return the middle and half the length of an axis that holds these logarithms."""
    every = np.concatenate(logs)
    low, high = float(every.min()), float(every.max())
    return (low + high) / 2, max(high - low, _LEAST_SPAN) * 0.55


def is_corrected(track: Track) -> bool:
    """Say whether the anchor has moved any run far enough to be seen."""
    return not np.allclose(track.steps.corrected, track.logs, 0, 0.002)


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
