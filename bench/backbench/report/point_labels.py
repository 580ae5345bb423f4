"""Labels the points of a chart so that no label covers a point, an interval or another label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from backbench.report.drawing import GREY

_FONT_PT = 8
_GAPS_PT = (2, 9, 14, 20, 27, 35, 45, 57, 72)
"""How far a label may be from its marker. At any but the first, a line joins them."""
_CROWDED_PT = 22
"""If another point is this near, a label without a line might be taken for that one's."""
_DIRECTIONS = 16


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float
    radius_pt: float
    is_bold: bool = False


def place(axes: Axes, labels: Sequence[Label], intervals: Sequence[Line2D]) -> None:
    """Put each label at the nearest free spot. The figure's layout must be final."""
    pt = axes.figure.dpi / 72
    centres = [axes.transData.transform((label.x, label.y)) for label in labels]
    taken = [
        _box(x, y, label.radius_pt * pt, label.radius_pt * pt)
        for (x, y), label in zip(centres, labels, strict=True)
    ]
    taken += [line.get_window_extent().padded(pt) for line in intervals]
    angles = [2 * math.pi * step / _DIRECTIONS for step in range(_DIRECTIONS)]
    angles.sort(key=lambda angle: round(abs(math.cos(2 * angle)), 3))  # diagonals miss intervals
    for (x, y), label in zip(centres, labels, strict=True):
        half_width, half_height = (0.35 * _FONT_PT * len(label.text) + 1) * pt, 0.6 * _FONT_PT * pt
        is_crowded = sum(math.dist((x, y), other) < _CROWDED_PT * pt for other in centres) > 1
        gaps = _GAPS_PT[1:] if is_crowded and not label.is_bold else _GAPS_PT
        offsets = [
            (
                (label.radius_pt + gap + half_width / pt) * math.cos(angle),
                (label.radius_pt + gap + half_height / pt) * math.sin(angle),
            )
            for gap in gaps
            for angle in angles
        ]
        boxes = [_box(x + dx * pt, y + dy * pt, half_width, half_height) for dx, dy in offsets]
        free = (
            at
            for at, box in enumerate(boxes)
            if axes.bbox.contains(*box.p0) and axes.bbox.contains(*box.p1)
            if not box.count_overlaps(taken)
        )
        at = next(free, 0)
        taken.append(boxes[at])
        line = {"arrowstyle": "-", "color": GREY, "lw": 0.4, "shrinkA": 1}
        is_far = gaps[at // _DIRECTIONS] > _GAPS_PT[0]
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
            bbox={"pad": 0, "fc": "white", "alpha": 0.7, "ec": "none"},
            arrowprops=line | {"shrinkB": label.radius_pt} if is_far else None,
            zorder=6,
        )


def _box(x: float, y: float, half_width: float, half_height: float) -> Bbox:
    return Bbox.from_extents(x - half_width, y - half_height, x + half_width, y + half_height)
