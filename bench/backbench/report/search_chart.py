"""The chart of speed, or memory, against quality for all that a search has tried."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.analysis import settling
from backbench.analysis.looser_gates import NO_COSINE
from backbench.records.metrics import highest_peak_mib
from backbench.records.row import Row
from backbench.records.searches import Result, Search
from backbench.report import point_labels, task_figures
from backbench.report.drawing import GREY, colour_of, plain
from backbench.report.point_labels import Label
from backbench.report.search_tables import case_label, is_same, numbers
from backbench.wording import short

_INK = "#222222"
_MARKERS = "osD^vP"
_FINALIST_PT, _PROVISIONAL_PT, _WINNER_PT = 9, 5.5, 18
_HALF_A_LINE = 64  # characters
_STRETCH = 4
_PAST_THE_GATE = 2
"""How many decades of error the axis shows below the gate. Smaller errors lie at its end."""


@dataclass(frozen=True, kw_only=True)
class _Quality:
    """An axis on which less error is to the left."""

    title: str
    of: Callable[[Row], float | None]
    gate: float | None
    gate_text: str
    set_scale: Callable[[Axes], None]
    interval: Callable[[Row], tuple[float, float] | None] = lambda row: None


@dataclass(frozen=True)
class _Point:
    result: Result
    x: float
    y: float


def caption(search: Search) -> str:
    what = "Speed" if search.goal == "latency" else "Memory"
    return f"{what} against quality; the numbers are those of the tables"


def draw(figure: Figure, search: Search) -> None:
    quality, known = _quality(search.winner.case.row), numbers(search)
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
    _draw_axes(axes, quality, search)
    _draw_legends(figure, search, finalists, tried, markers)

    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # the labels are placed for this layout
    labels = []
    for points, size_pt in (finalists, _FINALIST_PT), (tried, _PROVISIONAL_PT):
        for point in points:
            is_final, text = points is finalists, str(known[point.result.case.row.case_id])
            is_winner = is_final and is_same(point.result, search.winner)
            radius_pt = (_WINNER_PT if is_winner else size_pt) / 2
            labels.append(Label(text, point.x, point.y, radius_pt, is_bold=is_final))
    point_labels.place(axes, labels, intervals)


def _points(results: list[Result], quality: _Quality, search: Search) -> list[_Point]:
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


def _draw_intervals(axes: Axes, point: _Point, quality: _Quality, search: Search) -> list[Line2D]:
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
    axes.plot(point.x, point.y, marker, mfc=colour, mec=_INK, ms=_FINALIST_PT, zorder=4)
    if is_same(result, search.winner):
        axes.plot(point.x, point.y, "o", mfc="none", mec=_INK, mew=1.5, ms=_WINNER_PT, zorder=5)


def _draw_axes(axes: Axes, quality: _Quality, search: Search) -> None:
    if quality.gate is not None:
        axes.axvline(quality.gate, color=_INK, linewidth=1, linestyle="--")
        text, place = f"gate: {quality.gate_text}", axes.get_xaxis_transform()
        axes.text(quality.gate, 1.01, text, transform=place, ha="center", va="bottom")
    axes.margins(0.07)
    quality.set_scale(axes)
    if quality.gate is not None:
        left, right = axes.get_xlim()
        axes.axvspan(quality.gate, right, color="#888888", alpha=0.1, lw=0)
        axes.set_xlim(left, right)
    row, title = search.winner.case.row, quality.title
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
    def key(text: str, marker: str, face: str, edge: str = _INK, size: float = 7) -> Line2D:
        return Line2D([], [], label=text, marker=marker, ls="", mfc=face, mec=edge, ms=size)

    precisions = dict.fromkeys(p.result.case.row.precision for p in (*tried, *finalists))
    keys = [
        key("winner", "o", "none", size=14),
        key(
            "finalist: timed afresh,\non held-out samples;\nlines: 95% interval", "o", GREY, size=9
        ),
        key("provisional: one process,\non the search's samples", "o", "none", GREY, 5.5),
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


def _quality(row: Row) -> _Quality:
    """Choose the figure that the gate looks at first."""
    if settling.is_gated(row):
        return _task_drop(row)
    if row.min_sqnr_db is not None and row.min_cosine in (None, NO_COSINE):
        return _sqnr(row.min_sqnr_db)
    return _cosine(None if row.min_cosine == NO_COSINE else row.min_cosine)


def _cosine(gate: float | None) -> _Quality:
    allowed = None if gate is None else max(1 - gate, 1e-9)
    first = math.ceil(round(math.log10(allowed or 1e-3), 6)) - _PAST_THE_GATE
    least = 10.0**first

    def set_scale(axes: Axes) -> None:
        """Stretch the decades around the gate, where a search's candidates gather."""
        middle = allowed or 1e-3
        right = max(axes.dataLim.x1, middle) * 2.5
        stretch = (
            lambda error: np.arcsinh(_STRETCH * np.log10(np.maximum(error, 1e-30) / middle)),
            lambda place: middle * 10 ** (np.sinh(np.clip(place, -5, 5)) / _STRETCH),
        )
        axes.set_xscale("function", functions=stretch)
        near = [middle / 2, middle, middle * 2]
        decades = [10.0**power for power in range(first, 1)]
        far = [
            error for error in decades if middle / 3 > error or middle * 3 < error < middle * 200
        ]
        errors = sorted(error for error in {*near, *far} if error <= min(right, 2))
        texts = [f"{1 - error:.12g}" for error in errors]
        axes.set_xticks(errors, [f"≥ {texts[0]}", *texts[1:]])
        axes.set_xlim(least / 1.8, right)
        axes.minorticks_off()

    return _Quality(
        title="cosine of the worst output, stretched near the gate",
        of=lambda row: None if row.cosine is None else max(1 - row.cosine, least),
        gate=allowed,
        gate_text=str(gate),
        set_scale=set_scale,
    )


def _sqnr(gate_db: float) -> _Quality:
    most_db = gate_db + 10 * _PAST_THE_GATE

    def tick(value: float, _: object) -> str:
        return "" if value > most_db else plain(value)

    def set_scale(axes: Axes) -> None:
        axes.set_xlim(most_db + 2, min(axes.dataLim.x0, gate_db) - 3)
        axes.xaxis.set_major_formatter(tick)

    return _Quality(
        title=f"SQNR of the worst output, dB; more than {most_db:g} is drawn there",
        of=lambda row: None if row.sqnr_db is None else min(row.sqnr_db, most_db),
        gate=gate_db,
        gate_text=f"{gate_db:g} dB",
        set_scale=set_scale,
    )


def _task_drop(winner: Row) -> _Quality:
    unit = task_figures.unit_of(winner)
    gate = (winner.max_drop or 0) * unit.drop_scale
    linear = 2 * gate or 0.01 * unit.drop_scale

    def interval(row: Row) -> tuple[float, float] | None:
        if settling.matches_reference(row) or row.task_drop_lo is None or row.task_drop_hi is None:
            return None
        return row.task_drop_lo * unit.drop_scale, row.task_drop_hi * unit.drop_scale

    def set_scale(axes: Axes) -> None:
        """Go on logarithmically past twice the gate, so that a ruined model squeezes no other."""
        axes.set_xscale("symlog", linthresh=linear, linscale=0.8)
        left, right = min(axes.dataLim.x0, 0), max(axes.dataLim.x1, gate)
        left, right = left * 1.25 - linear / 8, right * 1.25 + linear / 8
        steps = (1,) if right > 1000 * linear else (1, 2.5, 5)
        far = [linear * step * 10**power for power in range(12) for step in steps]
        ticks = [0, *(sign * tick for tick in (linear / 2, *far) for sign in (-1, 1))]
        axes.set_xticks(sorted(tick for tick in ticks if left <= tick <= right))
        axes.set_xlim(left, right)
        axes.xaxis.set_major_formatter(plain)
        axes.minorticks_off()

    in_unit = f", {unit.drop_unit.strip()}" if unit.drop_unit else ""
    return _Quality(
        title=f"{unit.drop_noun} in {unit.name}{in_unit}; logarithmic past {plain(linear)}",
        of=lambda row: None if row.task_drop is None else row.task_drop * unit.drop_scale,
        gate=gate,
        gate_text=task_figures.gate(winner),
        set_scale=set_scale,
        interval=interval,
    )
