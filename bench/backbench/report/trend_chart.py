"""A history's chart, as coordinates for SVG. Matplotlib would take minutes for a thousand."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from backbench.changes.trend import Series, Track
from backbench.precisions import colour_of
from backbench.report import wording
from backbench.stats.change_points import Values, spans

WIDTH, HEIGHT = 560, 170
LEFT, RIGHT, TOP, BOTTOM = 56, 548, 20, 146
_LEAST_SPAN = math.log(1.1)  # so that a steady series looks steady
_MOST_DOTS = 500
_LABEL_WIDTH = 52


@dataclass(frozen=True)
class Marker:
    x: float
    label: str
    verdict: str
    run_id: str


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    colour: str
    dots: str
    measured: str | None
    """Where `dots` are corrected by the anchor."""
    levels: str
    markers: list[Marker]
    ticks: list[tuple[float, str]]
    dates: tuple[str, str]
    runs: str


def of_series(series: Series) -> list[Chart]:
    return [_draw(track) for track in series.tracks if track.metric == "latency" or track.changes]


def _draw(track: Track) -> Chart:
    count, corrected = len(track.logs), track.steps.corrected
    low, high = (float(end(np.concatenate([track.logs, corrected]))) for end in (np.min, np.max))
    middle, half = (low + high) / 2, max(high - low, _LEAST_SPAN) * 0.55

    def x(at: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (at + 0.5) / count, 1)

    def y(log: float) -> float:
        return round((TOP + BOTTOM) / 2 - (BOTTOM - TOP) / 2 * (log - middle) / half, 1)

    def dots(logs: Values) -> str:
        return "".join(f"M{x(at)} {y(float(logs[at]))}h0" for at in _kept(logs))

    markers, labelled = [], -math.inf
    for start, change in zip(track.steps.starts, track.changes, strict=True):
        fits = x(start) - labelled > _LABEL_WIDTH
        labelled = x(start) if fits else labelled
        label = wording.change(change.ratio) * fits
        markers.append(Marker(x(start - 0.5), label, change.verdict, change.run_id))
    row = track.entries[-1][1].row
    title = f"{track.metric}, {track.unit}"
    title += " (estimated)" * (row.timing == "estimated" and track.metric != "accuracy")
    return Chart(
        title=title + " (software adapter)" * (row.device_kind == "software"),
        colour=colour_of(row.precision).replace("#000000", "var(--ink)"),
        dots=dots(corrected),
        measured=None if np.allclose(corrected, track.logs, 0, 0.002) else dots(track.logs),
        levels="".join(
            f"M{x(span.start - 0.5)} {y(level)}H{x(span.stop - 0.5)}"
            for span, level in zip(spans(track.steps), track.steps.levels, strict=True)
        ),
        markers=markers,
        ticks=[
            (y(log), wording.number(math.exp(log)))
            for log in (middle - half / 1.1, middle, middle + half / 1.1)
        ],
        dates=(track.entries[0][0].started[:10], track.entries[-1][0].started[:10]),
        runs=wording.count(count, "run"),
    )


def _kept(logs: Values) -> list[int]:
    """Of more runs than there are pixels, each stretch's least and greatest."""
    if len(logs) <= _MOST_DOTS:
        return list(range(len(logs)))
    edges = np.linspace(0, len(logs), _MOST_DOTS // 2 + 1, dtype=int).tolist()
    return [
        start + int(pick(logs[start:stop]))
        for start, stop in itertools.pairwise(edges)
        for pick in (np.argmin, np.argmax)
    ]
