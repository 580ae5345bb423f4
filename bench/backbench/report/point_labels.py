"""Labels the points of a chart so that no label covers a point, a line or another label."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

from backbench.report.drawing import GREY

_GAPS_PT = (3, 9, 14, 20, 27, 35, 45, 57, 72, 90, 115)
"""How far a label may be from its marker. At any but the first, a line joins them."""
_OPTIONAL_GAPS_PT = _GAPS_PT[:5]
_CLEAR_PT = 16
"""If another point is this near to a label without a line, it might be taken for that one's."""
_DIRECTIONS = 16
_LINE_SPACING = 1.25
# What each fault of a spot costs. Its line costs 1 more at each step that lies on something else.
_OUTSIDE, _COVERS, _CROSSES_LABEL = 10_000, 1000, 100
_Array = NDArray[np.float64]
"""A place in points from the figure's corner, or boxes as rows of left, bottom, right and top."""


@dataclass(frozen=True)
class Label:
    text: str
    """An empty one only keeps the others off its point."""
    x: float
    y: float
    radius_pt: float
    is_bold: bool = False
    colour: str = GREY
    is_backed: bool = False
    """Whether to fade what is behind it, such as a slanting line that it can't avoid."""
    is_optional: bool = False
    """Whether to leave it out if there is no free spot."""


@dataclass(frozen=True)
class _Spot:
    offset: _Array
    box: _Array
    leader: _Array
    """Small boxes along the line from the point to the label. It is empty without a line."""


def place(axes: Axes, labels: Sequence[Label], lines: Sequence[Line2D], font_pt: float = 8) -> int:
    """Put each label at the nearest free spot, in order, and return how many were placed.

    The figure's layout must be final. The lines are horizontal or vertical.
    """
    pt = axes.figure.dpi / 72
    frame = np.array(axes.bbox.extents) / pt
    centres = axes.transData.transform(np.reshape([(one.x, one.y) for one in labels], (-1, 2))) / pt
    markers = _boxes(centres, np.reshape([label.radius_pt for label in labels], (-1, 1)))
    extents = (np.array(line.get_window_extent().padded(pt).extents) / pt for line in lines)
    taken, placed = np.vstack([markers, *extents]), np.empty((0, 4))
    for at, label in enumerate(labels):
        if not label.text:
            continue
        near_others, tried = _boxes(np.delete(centres, at, axis=0), _CLEAR_PT), []
        for spot in _spots(label, centres[at], font_pt):
            if not len(spot.leader) and _overlapping(spot.box, near_others):
                continue
            is_inside = (spot.box[0, :2] >= frame[:2]).all() & (spot.box[0, 2:] <= frame[2:]).all()
            cost = (0 if is_inside else _OUTSIDE) + _COVERS * _overlapping(taken, spot.box)
            cost += _CROSSES_LABEL * _overlapping(placed, spot.leader)
            cost += _overlapping(spot.leader, np.delete(taken, at, axis=0))
            tried.append((cost, spot))
            if not cost:
                break
        cost, spot = min(tried, key=lambda pair: pair[0])
        if not (cost and label.is_optional):
            placed, taken = np.vstack([placed, spot.box]), np.vstack([taken, spot.box, spot.leader])
            _write(axes, label, spot, font_pt)
    return len(placed)


def size_pt(text: str, font_pt: float, is_bold: bool = False) -> tuple[float, float]:
    """Measure a text's width and height, without drawing it."""
    font = FontProperties(size=font_pt, weight="bold" if is_bold else "normal")
    lines = text.split("\n")
    widths = (text_to_path.get_text_width_height_descent(one, font, False)[0] for one in lines)
    return 1.04 * max(widths), _LINE_SPACING * font_pt * len(lines)


def _spots(label: Label, centre: _Array, font_pt: float) -> Iterator[_Spot]:
    """List the places around a point, the nearest first."""
    half_size = np.array(size_pt(label.text, font_pt, label.is_bold)) / 2 + 1
    angles = [2 * math.pi * step / _DIRECTIONS for step in range(_DIRECTIONS)]
    if half_size[0] > 2 * font_pt:  # a name reads best straight above, below or beside its point
        angles.sort(key=lambda a: (round(abs(math.sin(2 * a)), 3), round(abs(math.cos(a)), 3)))
    else:  # a number on a diagonal misses the intervals
        angles.sort(key=lambda angle: round(abs(math.cos(2 * angle)), 3))
    for gap in _OPTIONAL_GAPS_PT if label.is_optional else _GAPS_PT:
        steps = label.radius_pt + np.arange(0, gap if gap > _GAPS_PT[0] else 0, 3)
        for angle in angles:
            way = np.array([math.cos(angle), math.sin(angle)])
            offset = (label.radius_pt + gap) * way + np.clip(1.5 * way, -1, 1) * half_size
            leader = _boxes(centre + np.outer(steps, way), 1)
            yield _Spot(offset, _boxes(centre + offset, half_size), leader)


def _write(axes: Axes, label: Label, spot: _Spot, font_pt: float) -> None:
    line = None
    if len(spot.leader):  # it ends at the label's nearest edge
        low, high = spot.box.reshape(2, 2)
        end = np.clip((spot.leader[-1, :2] + 1 - low) / (high - low), 0, 1)
        line = {"arrowstyle": "-", "color": GREY, "lw": 0.5, "relpos": tuple(end)}
        line |= {"shrinkA": 0, "shrinkB": label.radius_pt}
    axes.annotate(
        label.text,
        (label.x, label.y),
        tuple(spot.offset),
        textcoords="offset points",
        ha="center",
        va="center",
        size=font_pt,
        linespacing=_LINE_SPACING,
        weight="bold" if label.is_bold else "normal",
        color=label.colour,
        bbox={"pad": 1, "fc": "white" if label.is_backed else "none", "ec": "none", "alpha": 0.7},
        arrowprops=line,
        zorder=6,
    )


def _boxes(centres: _Array, half_size: _Array | float) -> _Array:
    return np.hstack([centres - half_size, centres + half_size]).reshape(-1, 4)


def _overlapping(boxes: _Array, others: _Array) -> int:
    """Count the boxes that overlap any of the others."""
    meet = (boxes[:, None, :2] < others[:, 2:]) & (boxes[:, None, 2:] > others[:, :2])
    return int(np.count_nonzero(np.any(np.all(meet, axis=2), axis=1)))
