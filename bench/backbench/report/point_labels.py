"""Labels the points of a chart so that no label covers a point or another label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from backbench.report.drawing import GREY

_FONT_PT = 8
_DISTANCES_PT = (10, 14, 19, 25, 32, 40, 50, 62, 76)
_DIRECTIONS = 16
_BESIDE_PT = 5
"""A label that is farther than this from its marker's edge gets a line to it."""


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float
    radius_pt: float
    is_bold: bool = False


def place(axes: Axes, labels: Sequence[Label]) -> None:
    """Put each label at the nearest free spot. The figure's layout must be final."""
    pt = axes.figure.dpi / 72
    centres = [axes.transData.transform((label.x, label.y)) for label in labels]
    taken = [
        _box(x, y, label.radius_pt * pt, label.radius_pt * pt)
        for (x, y), label in zip(centres, labels, strict=True)
    ]
    angles = [2 * math.pi * step / _DIRECTIONS for step in range(_DIRECTIONS)]
    angles.sort(key=lambda angle: abs(math.sin(angle)))
    offsets = [(far * math.cos(at), far * math.sin(at)) for far in _DISTANCES_PT for at in angles]
    for (x, y), label in zip(centres, labels, strict=True):
        half_width, half_height = (0.35 * _FONT_PT * len(label.text) + 1) * pt, 0.6 * _FONT_PT * pt
        boxes = [_box(x + dx * pt, y + dy * pt, half_width, half_height) for dx, dy in offsets]
        free = (
            at
            for at, box in enumerate(boxes)
            if axes.bbox.contains(*box.p0) and axes.bbox.contains(*box.p1)
            if not box.count_overlaps(taken)
        )
        at = next(free, 0)
        taken.append(boxes[at])
        line = {"arrowstyle": "-", "color": GREY, "lw": 0.4, "shrinkA": 0}
        is_far = math.hypot(*offsets[at]) - half_width / pt > label.radius_pt + _BESIDE_PT / 2
        axes.annotate(
            label.text,
            (label.x, label.y),
            offsets[at],
            textcoords="offset points",
            ha="center",
            va="center",
            size=_FONT_PT,
            weight="bold" if label.is_bold else "normal",
            color="#222222" if label.is_bold else GREY,
            bbox={"pad": 0, "fc": "none", "ec": "none"},
            arrowprops=line | {"shrinkB": label.radius_pt} if is_far else None,
            zorder=6,
        )


def _box(x: float, y: float, half_width: float, half_height: float) -> Bbox:
    return Bbox.from_extents(x - half_width, y - half_height, x + half_width, y + half_height)
