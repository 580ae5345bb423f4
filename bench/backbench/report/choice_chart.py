"""Draws speed against quality, with the gate and the winner. A report opens with this picture.

Estimates and the times of software adapters get panels of their own. These share the axis of
quality with the measurements, and never the axis of speed.
"""

import itertools
from dataclasses import dataclass
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.grouping import group_by
from backbench.records.row import Row
from backbench.report import choice_frame, point_labels, quality_axes
from backbench.report.choices import Choice, Point
from backbench.report.drawing import GOOD, GREY, INK, MARKERS, RED, colour_of, label_log, plain
from backbench.report.line_breaks import folded
from backbench.report.point_labels import Label
from backbench.report.quality_axes import Quality, Scale
from backbench.wording import listing, short

_MEASURED, _ESTIMATED = "Measured", "Estimated, not measured"
_SOFTWARE = "Software, not hardware"
_MARKER_PT, _RING_PT, _FONT_PT = 9, 21, 9
_MOST_IN_FULL, _MOST_LABELLED = 9, 14
"""In a panel with more points, only the winner's label has figures; and the most labels."""
_WIDEST_LINEAR = 8  # the ratio of the longest time to the shortest
_TOP, _BOTTOM = 1.1, -0.04
"""The ends of the vertical axis, on which the scale of quality runs from 0 to 1."""
_STRIP = 0.24
"""The height of the strip below the scale, for the cases whose quality is not known."""


@dataclass(frozen=True)
class _Heights:
    """Where cases and gates lie on the vertical axis."""

    quality: Quality
    scale: Scale
    gates: dict[float, list[Row]]
    has_strip: bool
    are_all_gated: bool
    """Whether every case on the scale has a gate on it, so that none can pass below them all."""

    def of(self, row: Row) -> float:
        value = self.quality.of(row)
        return _BOTTOM - _STRIP / 2 if value is None else self.scale.height(value)


def draw(figure: Figure, choice: Choice) -> None:
    rows = [point.row for point in choice.points]
    heights, by_kind = _heights(rows), group_by(choice.points, _kind)
    kinds = [kind for kind in (_MEASURED, _ESTIMATED, _SOFTWARE) if kind in by_kind]
    markers = dict(zip(sorted({row.target for row in rows}), itertools.cycle(MARKERS)))
    is_crowded = max(map(len, by_kind.values())) > _MOST_IN_FULL
    frame = choice_frame.draw(figure, choice, markers if is_crowded else {})
    widths = [1.0] + [0.36] * (len(kinds) - 1)
    grid = figure.subplots(1, len(kinds), squeeze=False, width_ratios=widths, gridspec_kw=frame)[0]
    labelled = 0
    for axes, kind in zip(grid, kinds, strict=True):
        points, is_first = by_kind[kind], axes is grid[0]
        targets = {point.row.target for point in points}
        target = targets.pop() if len(targets) == 1 else ""  # then the labels need not repeat it
        title = [short(target, 60 if is_first else 22), kind if kinds != [_MEASURED] else ""]
        axes.set_title("\n".join(filter(None, title)), loc="left", size=_FONT_PT, color=GREY)
        _draw_speed_axis(axes, choice, points, kind, is_first)
        lines = _draw_quality_axis(axes, heights, is_first)
        if choice.limit and kind == _MEASURED:
            lines.append(axes.axvline(choice.limit, color=GREY, ls=":", lw=1.2))
        for point in points:
            lines += _draw_point(axes, point, heights, markers[point.row.target])
        labels = _labels(choice, points, heights, target, 36 if is_first else 20)
        labelled += point_labels.place(axes, labels, lines, _FONT_PT)
    _name_gates(grid[-1], heights, len(rows))
    choice_frame.add_footnote(figure, choice, len(rows) - labelled)


def _kind(point: Point) -> str:
    if point.row.is_software:
        return _SOFTWARE
    return _ESTIMATED if point.row.is_estimated else _MEASURED


def _heights(rows: list[Row]) -> _Heights:
    quality = quality_axes.of_cases(rows)
    scale, by_gate = quality.scale(rows), group_by(rows, quality.gate_of)
    gates = {scale.height(gate): some for gate, some in by_gate.items() if gate is not None}
    has_strip = any(quality.of(row) is None for row in rows)
    are_all_gated = all(quality.of(row) is None for row in by_gate.get(None, []))
    return _Heights(quality, scale, gates, has_strip, are_all_gated)


def _draw_speed_axis(
    axes: Axes, choice: Choice, points: list[Point], kind: str, is_first: bool
) -> None:
    speeds = [speed for point in points for speed in (point.speed, *(point.interval or ()))]
    speeds += [choice.limit] if choice.limit and kind == _MEASURED else []
    least, most = min(speeds), max(speeds)
    is_logarithmic = is_first and most > _WIDEST_LINEAR * least > 0
    if is_logarithmic:
        margin = (most / least) ** 0.12
        axes.set(xscale="log", xlim=(least / margin, most * margin))
        label_log(axes.xaxis)
    else:
        axes.set_xlim(0, most * (1.12 if is_first else 1.7) or 1)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(8 if is_first else 3, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(plain)
    title = choice.speed_title + (", logarithmic" if is_logarithmic else "")
    if kind == _ESTIMATED:
        title = f"estimated {title}" if is_first else f"lower bound, {choice.unit}"
    elif not is_first:
        title = choice.unit
    if is_first:
        title += f" ({'right' if choice.is_more_better else 'left'} is faster)"
    axes.set_xlabel(title, size=10)
    if kind != _MEASURED:
        axes.spines[:].set(visible=True, linestyle=":", color=GREY)


def _draw_quality_axis(axes: Axes, heights: _Heights, is_first: bool) -> list[Line2D]:
    """Draw the scale and the gates, and return the lines that a label must not cross."""
    scale, lines = heights.scale, []
    ticks = {scale.height(value): text for value, text in scale.ticks.items()}
    if heights.has_strip:
        lines.append(axes.axhline(_BOTTOM, color=GREY, lw=0.8))
        ticks[_BOTTOM - _STRIP / 2] = "not known"
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(_BOTTOM - (_STRIP if heights.has_strip else 0), _TOP)
    axes.tick_params(axis="y", length=0, labelleft=is_first)
    axes.xaxis.grid(False)
    if is_first:
        remarks = "; ".join(filter(None, ("up is better", scale.remark)))
        axes.set_ylabel(f"{heights.quality.title}\n({remarks})", size=10)
    for height in heights.gates:
        lines.append(axes.axhline(height, color=RED, lw=1.2, ls=(0, (5, 3))))
    if heights.gates and heights.are_all_gated:
        axes.axhspan(_BOTTOM, min(heights.gates), color=RED, alpha=0.06, lw=0)
    return lines


def _name_gates(axes: Axes, heights: _Heights, cases: int) -> None:
    """Name each gate in the margin, where it covers no point, and below the one before it."""
    low, high = axes.get_ylim()
    per_pt, free = (high - low) / (axes.bbox.height * 72 / axes.figure.dpi), high
    for height, rows in sorted(heights.gates.items(), key=lambda gate: -gate[0]):
        whose = f" for {listing((row.precision for row in rows), 3)}"
        if len(rows) == cases:
            whose = ""
        elif 2 * len(rows) > cases == sum(map(len, heights.gates.values())):
            whose = " for the others"
        text = "\n".join([*folded(f"gate{whose}", 14), heights.quality.gate_text(rows[0])])
        size = per_pt * point_labels.size_pt(text, _FONT_PT)[1]
        top = min(height + size / 2, free)
        place: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "annotation_clip": False}
        style: dict[str, Any] = {"textcoords": "offset points", "va": "top", "size": _FONT_PT}
        axes.annotate(text, (1, top), (6, 0), color=RED, **place, **style)
        free = top - size - 3 * per_pt


def _draw_point(axes: Axes, point: Point, heights: _Heights, marker: str) -> list[Line2D]:
    """Draw a case, and return the lines of its intervals."""
    row, height, lines = point.row, heights.of(point.row), []
    colour = colour_of(row.precision)
    line: dict[str, Any] = {"color": colour, "lw": 1.5, "mew": 1.5, "ms": 5}
    if point.interval:
        lines += axes.plot(point.interval, [height] * 2, marker="|", **line)
    if ends := heights.quality.interval(row):
        reach = [heights.scale.height(end) for end in ends]
        lines += axes.plot([point.speed] * 2, reach, marker="_", **line)
    face = colour if row.status == "ok" else "white"
    shape = ">" if row.is_estimated else marker  # it says "at least"
    axes.plot(point.speed, height, shape, mfc=face, mec=colour, mew=1.6, ms=_MARKER_PT, zorder=4)
    if point.is_winner:
        axes.plot(point.speed, height, "o", mfc="none", mec=GOOD, mew=2, ms=_RING_PT, zorder=5)
    return lines


def _labels(
    choice: Choice, points: list[Point], heights: _Heights, target: str, width: int
) -> list[Label]:
    """Label the winner first, and then the others from the fastest down, without the `target`."""
    sign = -1 if choice.is_more_better else 1
    ordered = sorted(points, key=lambda point: (not point.is_winner, sign * point.speed))
    is_crowded, labels = len(points) > _MOST_IN_FULL, []
    for at, point in enumerate(ordered):
        texts = [short(point.name.removeprefix(target).lstrip(), 100)]
        if point.is_winner or point.remark or not is_crowded:
            texts += point.figures(choice.unit).split("\n")
        if _misses_off_the_axis(point.row, heights):
            texts.append("misses another gate" if heights.of(point.row) >= 0 else "misses the gate")
        text = "\n".join(line for one in texts for line in folded(one, width))
        label = Label(
            text if at < _MOST_LABELLED else "",
            point.speed,
            heights.of(point.row),
            (_RING_PT if point.is_winner else _MARKER_PT) / 2 + 1,
            is_bold=point.is_winner,
            colour=GOOD if point.is_winner else INK,
            is_optional=is_crowded and not point.is_winner,
        )
        labels.append(label)
    return labels


def _misses_off_the_axis(row: Row, heights: _Heights) -> bool:
    """Say whether a case misses, though the picture doesn't show it below its gate."""
    gate, height = heights.quality.gate_of(row), heights.of(row)
    is_below = gate is not None and _BOTTOM <= height < heights.scale.height(gate)
    return row.status != "ok" and not is_below
