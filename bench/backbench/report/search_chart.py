"""The chart of speed, or memory, against quality for all that a search has tried."""

import itertools
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.records.metrics import highest_peak_mib
from backbench.records.searches import Result, Search
from backbench.report import point_labels, quality_axes
from backbench.report.drawing import GREY, INK, colour_of, plain
from backbench.report.point_labels import Label
from backbench.report.quality_axes import Quality
from backbench.report.search_tables import (
    case_label,
    is_same,
    is_under_load,
    numbers,
    screened_tokens,
)
from backbench.wording import short

_MARKERS = "osD^vP"
_FINALIST_PT, _PROVISIONAL_PT, _WINNER_PT = 9, 5.5, 18
_HALF_A_LINE = 64  # characters


@dataclass(frozen=True)
class _Point:
    result: Result
    x: float
    y: float


def caption(search: Search) -> str:
    what = "Speed" if search.goal == "latency" else "Memory"
    return f"{what} against quality; the numbers are those of the tables"


def draw(figure: Figure, search: Search) -> None:
    quality = quality_axes.of_cases([search.winner.case.row], is_zoomed=True)
    known = numbers(search)
    tried, finalists = (_points(r, quality, search) for r in (search.tried, search.finalists))
    targets = dict.fromkeys(point.result.case.row.target for point in (*finalists, *tried))
    markers = dict(zip(targets, itertools.cycle(_MARKERS)))
    figure.set_figheight(5.6 + 0.1 * len(finalists))
    axes = figure.subplots()

    for point in tried:
        row = point.result.case.row
        style = {"mec": colour_of(row.precision), "mfc": "none", "ms": _PROVISIONAL_PT}
        axes.plot(point.x, point.y, markers[row.target], zorder=3, **style)  # type: ignore[arg-type]
    front = _points(search.front, quality, search)
    axes.plot([p.x for p in front], [p.y for p in front], color=GREY, lw=1, zorder=2)
    intervals = []
    for point in finalists:
        intervals += _draw_intervals(axes, point, quality, search)
        _draw_finalist(axes, point, search, markers[point.result.case.row.target])
    _draw_axes(axes, quality, search, [*tried, *finalists])
    _draw_legends(figure, search, finalists, tried, markers)

    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # the labels are placed for this layout
    labels = []
    for points, size_pt in (finalists, _FINALIST_PT), (tried, _PROVISIONAL_PT):
        for point in points:
            is_final, text = points is finalists, str(known[point.result.case.row.case_id])
            is_winner = is_final and is_same(point.result, search.winner)
            radius_pt = (_WINNER_PT if is_winner else size_pt) / 2
            colour = INK if is_final else GREY
            labels.append(
                Label(text, point.x, point.y, radius_pt, is_final, colour, is_backed=True)
            )
    point_labels.place(axes, labels, intervals)


def _points(results: list[Result], quality: Quality, search: Search) -> list[_Point]:
    found = []
    for result in results:
        row = result.case.row
        x, y = (
            quality.of(row),
            result.speedup if search.goal == "latency" else highest_peak_mib(row),
        )
        if x is not None and y and result.outcome != "unusable" and not row.is_software:
            found.append(_Point(result, x, y))
    return found


def _draw_intervals(axes: Axes, point: _Point, quality: Quality, search: Search) -> list[Line2D]:
    result, colour = point.result, colour_of(point.result.case.row.precision)
    lines = []
    if search.goal == "latency" and result.speedup_lo and result.speedup_hi:
        heights = [result.speedup_lo, result.speedup_hi]
        lines += axes.plot([point.x] * 2, heights, color=colour, lw=1.5)
    if ends := quality.interval(result.case.row):
        lines += axes.plot(ends, [point.y] * 2, color=colour, lw=1.5)
    return lines


def _draw_finalist(axes: Axes, point: _Point, search: Search, marker: str) -> None:
    result, colour = point.result, colour_of(point.result.case.row.precision)
    axes.plot(point.x, point.y, marker, mfc=colour, mec=INK, ms=_FINALIST_PT, zorder=4)
    if is_same(result, search.winner):
        axes.plot(point.x, point.y, "o", mfc="none", mec=INK, mew=1.5, ms=_WINNER_PT, zorder=5)


def _draw_axes(axes: Axes, quality: Quality, search: Search, points: list[_Point]) -> None:
    row = search.winner.case.row
    scale = quality.scale([row, *(point.result.case.row for point in points)])
    if (gate := quality.gate_of(row)) is not None:
        axes.axvline(gate, color=INK, linewidth=1, linestyle="--")
        axes.axvspan(gate, scale.worst, color="#888888", alpha=0.1, lw=0)
        text, place = f"gate: {quality.gate_text(row)}", axes.get_xaxis_transform()
        axes.text(gate, 1.01, text, transform=place, ha="center", va="bottom")
    axes.margins(0.07)
    axes.set_xscale("function", functions=(scale.forward, scale.inverse))
    axes.set_xticks(list(scale.ticks), list(scale.ticks.values()))
    axes.set_xlim(scale.best, scale.worst)
    axes.minorticks_off()
    title = "; ".join(filter(None, (quality.title, scale.remark)))
    is_synthetic = "synthetic" in (row.inputs, row.weights)
    axes.set_xlabel(title + ("; only indicative" if is_synthetic else "") + " (left is better)")
    if search.goal == "latency":
        axes.axhline(1, color=GREY, linewidth=0.8)
        fp32 = search.baseline.case.row.precision
        axes.set_ylabel(f"speed-up over the fastest {fp32} case (higher is better)")
    else:
        axes.set_ylabel("peak memory, MiB (lower is better)")
    axes.yaxis.set_major_formatter(plain)


def _draw_legends(
    figure: Figure,
    search: Search,
    finalists: list[_Point],
    tried: list[_Point],
    markers: dict[str, str],
) -> None:
    def key(text: str, marker: str, face: str, edge: str = INK, size: float = 7) -> Line2D:
        return Line2D([], [], label=text, marker=marker, ls="", mfc=face, mec=edge, ms=size)

    precisions = dict.fromkeys(p.result.case.row.precision for p in (*tried, *finalists))
    provisional = "provisional: one process,\non the search's samples"
    if search.goal == "latency" and (tokens := screened_tokens(search)):
        provisional += f";\nspeed-up estimated\nfrom {tokens} new tokens"
    elif is_under_load(search):
        provisional += ";\ntimed in single calls"
    keys = [
        key("winner", "o", "none", size=14),
        key(
            "finalist: timed afresh,\non held-out samples;\nlines: 95% interval", "o", GREY, size=9
        ),
        key(provisional, "o", "none", GREY, 5.5),
        Line2D([], [], label="front", color=GREY, lw=1),
        *(key(short(target, 28), marker, "none") for target, marker in markers.items()),
        *(Line2D([], [], label=name, color=colour_of(name), lw=6) for name in precisions),
    ]
    figure.legend(handles=keys, loc="outside right upper", labelspacing=0.8)
    known, named = numbers(search), []
    for result in (point.result for point in finalists):
        row = result.case.row
        verdict = ": winner" if is_same(result, search.winner) else ""
        verdict += ": misses" if result.outcome == "missed" else ""
        text = f"{known[row.case_id]}  {short(case_label(row), 110)}{verdict}"
        named.append(key(text, markers[row.target], colour_of(row.precision)))
    if named:
        is_wide = max(len(str(one.get_label())) for one in named) > _HALF_A_LINE
        figure.legend(handles=named, loc="outside lower left", ncols=1 if is_wide else 2)
