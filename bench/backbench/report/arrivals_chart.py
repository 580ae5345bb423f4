"""Draws latency against the rate of arriving requests, for one shape."""

import itertools
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.grouping import group_by
from backbench.report.arrivals import ArrivalCase
from backbench.report.drawing import GREY, LINES, MARKERS, colour_of, label_log, legend_keys, plain
from backbench.wording import number, short

_Style = dict[str, Any]
_WIDEST_LINEAR = 10
"""If the highest rate is more than this many times the lowest, their axis is logarithmic."""


def draw(figure: Figure, cases: list[ArrivalCase]) -> None:
    """Put the median beside the p99. Overloaded rates have no latency, so they get a strip."""
    series = group_by(cases, lambda case: case.label)
    overloaded = [label for label, own in series.items() if any(c.is_overloaded for c in own)]
    strip_in = 0.15 + 0.17 * len(overloaded)
    heights = [strip_in, 3.2] if overloaded else [3.2]
    grid = figure.subplots(
        len(heights), 2, sharex=True, sharey="row", squeeze=False, height_ratios=heights
    )
    median, tail = grid[-1]
    targets = sorted({case.target for case in cases})
    markers = dict(zip(targets, itertools.cycle(MARKERS)))
    lines = dict(zip(targets, itertools.cycle(LINES)))
    for label, own in series.items():
        colour = colour_of(own[0].row.precision)
        face = colour if all(case.row.status == "ok" for case in own) else "white"
        style = {"color": colour, "mfc": face, "marker": markers[own[0].target], "ms": 5, "lw": 1.2}
        _draw_line(median, own, "latency_ms", style | {"ls": lines[own[0].target]})
        _draw_line(tail, own, "p99_ms", style | {"ls": lines[own[0].target]})
        if rates := [case.row.rate_per_s for case in own if case.is_overloaded]:
            for strip in grid[0]:
                strip.plot(rates, [overloaded.index(label)] * len(rates), ls="none", **style)

    precisions = dict.fromkeys(case.row.precision for case in cases)
    keys = legend_keys(precisions, markers, any(case.row.status != "ok" for case in cases))
    for budget_ms in sorted(filter(None, {case.ranking.budget_ms for case in cases})):
        label = f"budget: {budget_ms:,g} ms"
        keys.append(tail.axhline(budget_ms, color=GREY, ls="--", lw=0.8, label=label))
    keys += _draw_searches(tail, [case for case in cases if case.is_search], markers)
    if any(case.row.latency_ms and case.row.p99_ms is None for case in cases):
        keys.append(Line2D([], [], ls="none", label="no p99 under 299 requests"))

    if overloaded:
        for strip in grid[0]:
            strip.set(ylim=(len(overloaded) - 0.3, -0.7), facecolor="#e6e6e6")
            strip.set_yticks([(len(overloaded) - 1) / 2], ["overloaded"])
            strip.tick_params(which="both", length=0)
            strip.grid(False)
            strip.spines[:].set_visible(False)
    for top, axes, title in zip(grid[0], grid[-1], ("Median", "p99"), strict=True):
        top.set_title(title, loc="left")
        axes.set_xlabel("arriving requests per second")
    _scale(median, tail, [rate for case in cases if (rate := case.row.rate_per_s)])
    figure.set_figheight(max(sum(heights) + 0.8, 0.5 + 0.2 * len(keys)))
    figure.legend(handles=keys, loc="outside right upper")


def _draw_line(axes: Axes, cases: list[ArrivalCase], field: str, style: _Style) -> None:
    points = ((case.row.rate_per_s, getattr(case.row, field)) for case in cases)
    if known := sorted((rate, ms) for rate, ms in points if rate and ms):
        axes.plot(*zip(*known, strict=True), **style)


def _draw_searches(axes: Axes, cases: list[ArrivalCase], markers: dict[str, str]) -> list[Line2D]:
    """Draw the rates that were tried and each highest rate, and return the legend's keys."""
    keys = {}
    for case in cases:
        colour, rate = colour_of(case.row.precision), case.row.max_rate_per_s
        if tried := [(p.rate_per_s, p.p99_ms) for p in case.record.load_points if p.p99_ms]:
            axes.plot(
                *zip(*tried, strict=True), markers[case.target], color=colour, ms=2, alpha=0.5
            )
            keys["tried by a search"] = Line2D([], [], color=GREY, ls="none", marker=".", ms=3)
        if rate:
            axes.axvline(rate, color=colour, ls=":", lw=1)
            keys["a case's highest rate"] = Line2D([], [], color=GREY, ls=":", lw=1)
        if rate and case.is_best:
            label = f"highest rate: {number(rate)} per second\n{short(case.label, 34)}"
            place = rate, case.row.p99_ms or case.ranking.budget_ms or 0
            (keys[label],) = axes.plot(*place, "o", mfc="none", mec="black", ms=15)
    for label, key in keys.items():
        key.set_label(label)
    return list(keys.values())


def _scale(median: Axes, tail: Axes, rates: list[float]) -> None:
    median.set_ylabel("latency from when a request was due, ms")
    if median.lines or tail.lines:
        median.set_yscale("log")
        median.margins(y=0.08)
        label_log(median.yaxis)
    else:
        median.set_yticks([])
    if rates and max(rates) > _WIDEST_LINEAR * min(rates):
        median.set_xscale("log")
        label_log(median.xaxis)
    else:
        median.set_xlim(0, 1.03 * median.get_xlim()[1])
        median.xaxis.set_major_formatter(plain)
