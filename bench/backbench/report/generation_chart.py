"""Draws a generation's two times, and its cache's memory, against the prompt's length."""

import itertools
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backbench.analysis.rankings import RankedCase
from backbench.grouping import group_by
from backbench.records.metrics import FIRST_TOKEN, KV_CACHE, PER_TOKEN, Metric
from backbench.records.row import Row, caveats
from backbench.report.drawing import LINES, MARKERS, colour_of, legend_keys, plain
from backbench.wording import count, is_too_wide

_PANELS = {
    FIRST_TOKEN: "Time to the first token",
    PER_TOKEN: "Time per token after it",
    KV_CACHE: "Cache after the last token",
}
_MOST_TICKS = 8
_SPREAD = 0.06
"""The share of the axis over which one length's points are spread, so that none hides another."""


def caption(cases: list[RankedCase]) -> str:
    tokens = count(cases[0].row.new_tokens or 0, "new token")
    timed = [(m, case.row) for m in (FIRST_TOKEN, PER_TOKEN) for case in cases if m.value(case.row)]
    whiskers = "whiskers: 95% interval"
    if not all(any(_reach(*point)) for point in timed):
        whiskers += "; a time without them has too few samples"
    return f"Generating {tokens}, against the length of the prompt ({whiskers})"


def draw(figure: Figure, cases: list[RankedCase]) -> None:
    """Draw cases that have the same number of new tokens."""
    metrics = [one for one in _PANELS if any(one.value(case.row) for case in cases)]
    lengths = sorted({case.row.prompt_tokens or 1 for case in cases})
    span = max(lengths[-1] / lengths[0], 2)
    targets = sorted(set(map(_target, cases)))
    markers = dict(zip(targets, itertools.cycle(MARKERS)))
    lines = dict(zip(targets, itertools.cycle(LINES)))
    for case in (case for case in cases if case.row.is_estimated):
        markers[_target(case)], lines[_target(case)] = ">", ":"  # the marker says "at least"
    series = list(group_by(cases, lambda case: case.label).values())
    grid = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(grid, metrics, strict=True):
        for at, own in enumerate(series):
            shift = span ** (_SPREAD * ((at + 0.5) / len(series) - 0.5))
            style = {"marker": markers[_target(own[0])], "ls": lines[_target(own[0])]}
            _draw_series(axes, metric, [case.row for case in own], shift, style)
        axes.set_title(_PANELS[metric], loc="left")
        axes.set(xscale="log", xlabel="tokens in the prompt", ylabel=metric.unit)
        axes.set_xlim(lengths[0] / span**0.1, lengths[-1] * span**0.1)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        ticks = lengths[:: -(-len(lengths) // _MOST_TICKS)]
        axes.set_xticks(ticks, map(plain, ticks))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter(plain)
    precisions = dict.fromkeys(case.row.precision for case in cases)
    keys = legend_keys(precisions, markers, any(case.row.status != "ok" for case in cases))
    figure.set_figheight(max(3.5, 0.5 + 0.2 * len(keys)))
    figure.legend(handles=keys, loc="outside right upper")


def _target(case: RankedCase) -> str:
    return case.target + caveats(case.row.timing)


def _draw_series(
    axes: Axes, metric: Metric, rows: list[Row], shift: float, style: dict[str, Any]
) -> None:
    known = sorted((row for row in rows if metric.value(row)), key=lambda r: r.prompt_tokens or 1)
    if not known:
        return
    colour = colour_of(known[0].precision)
    places = [(row.prompt_tokens or 1) * shift for row in known]
    values = [metric.value(row) or 0 for row in known]
    reaches = list(zip(*(_reach(metric, row) for row in known), strict=True))
    axes.errorbar(places, values, reaches, color=colour, lw=1.2, ls=style["ls"])
    faces = [colour if row.status == "ok" else "white" for row in known]
    axes.scatter(places, values, 26, faces, marker=style["marker"], edgecolors=colour, zorder=3)


def _reach(metric: Metric, row: Row) -> tuple[float, float]:
    """Give the lengths of a figure's whiskers, which are 0 where the tables show no interval."""
    lo, hi = (getattr(row, field) for field in metric.interval) if metric.interval else (None, None)
    if lo is None or hi is None or is_too_wide(lo, hi):
        return 0, 0
    value = metric.value(row) or 0
    return max(value - lo, 0), max(hi - value, 0)
