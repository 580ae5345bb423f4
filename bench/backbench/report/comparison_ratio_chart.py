"""Draws an outcome's ratios on a logarithmic axis, on which worse is always to the right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from backbench.records.comparisons import Comparison
from backbench.report.comparison_canvas import MARGIN, SMALL, Canvas, Theme, png, width_of
from backbench.report.comparison_pictures import WIDTH, RatioPicture
from backbench.report.comparison_rows import (
    caveats_of,
    clip,
    has_useless_interval,
    is_better_higher,
    worsening,
)
from backbench.wording import TOO_FEW, change

_TOP, _ROW, _FOOT = 56, 36, 34
_MOST_NAME_WIDTH, _LEAST_NAME_WIDTH = 300, 150
_RIGHT = WIDTH - 200
"""Where the axis ends, and the column of figures begins."""
_GAP = 16
_FAR, _FARTHEST = math.log(10), math.log(1000)
"""Where the axis ends at the latest: if a smaller change needs the room, and if none does."""
_TICKS = (10, 100, 1000, 2, 5, 30, 1.5, 3, 1.1, 1.2, 1.05, 1.3, 1.15, 1.02, 1.01)
"""The factors that may label the axis. Where two would collide, the earlier one stays."""
_TICK_GAP = 44
_SHAPES = {"regressed": "D", "inconclusive": "o", "improved": "s", "unchanged": "o"}


@dataclass(frozen=True)
class Axis:
    """Places the logarithms that `worsening` gives."""

    low: float
    high: float
    left: float

    @classmethod
    def around(cls, rows: Sequence[Comparison], left: float) -> "Axis":
        reaches = [math.log(1.03), -math.log(1.03)]
        for row in rows:
            band = min(_band(row), math.log(2))
            ends = () if has_useless_interval(row) else _interval(row) or ()
            reaches += [band, -band, worsening(row, row.ratio), *ends]
        sizes = (abs(worsening(row, row.ratio)) for row in rows if row.verdict != "unchanged")
        limit = _FAR if any(size < math.log(2) for size in sizes) else _FARTHEST
        kept = [at if abs(at) <= limit else math.copysign(math.log(2), at) for at in reaches]
        span = max(kept) - min(kept)
        # Each side keeps enough room for its heading.
        low, high = min(*kept, -span / 4), max(*kept, span / 4)
        return cls(low - span / 16, high + span / 16, left)

    def holds(self, at: float) -> bool:
        return self.low <= at <= self.high

    def x(self, at: float) -> float:
        share = (min(max(at, self.low), self.high) - self.low) / (self.high - self.low)
        return self.left + share * (_RIGHT - self.left)

    def ticks(self) -> dict[float, str]:
        found = {self.x(0): "same"}
        for factor in _TICKS:
            for at in filter(self.holds, (math.log(factor), -math.log(factor))):
                if all(abs(self.x(at) - other) >= _TICK_GAP for other in found):
                    found[self.x(at)] = f"{factor:g}×"
        return found


def draw(picture: RatioPicture, theme: Theme) -> bytes:
    return png(_TOP + _ROW * len(picture.rows) + _FOOT, theme, partial(_paint, picture))


def _paint(picture: RatioPicture, canvas: Canvas) -> None:
    rows, theme = picture.rows, canvas.theme
    shared, names = _names(rows)
    metrics = [_metric_text(row) for row in rows]
    widths = [*map(width_of, names), *(width_of(text, SMALL) for text in metrics)]
    room = min(max(*widths, _LEAST_NAME_WIDTH) + 1, _MOST_NAME_WIDTH)
    axis, bottom = Axis.around(rows, MARGIN + room + _GAP), _TOP + _ROW * len(rows)

    is_cut = picture.total > len(rows)
    title = f"{len(rows)} of {picture.total}, worst first" if is_cut else "Head against base"
    canvas.text(MARGIN, 22, title, bold=True)
    if shared:
        canvas.text(MARGIN, _TOP - 13, shared, room=room)
    canvas.text(axis.x(0) - 10, 22, "← better", align="right")
    canvas.text(axis.x(0) + 10, 22, "worse →")
    for x, label in axis.ticks().items():
        canvas.line([x, x], [_TOP, bottom], theme.grid)
        canvas.text(x, _TOP - 13, label, theme.muted, size=SMALL, align="center")
    for edge in range(_TOP, bottom + 1, _ROW):
        canvas.line([MARGIN, WIDTH - MARGIN], [edge, edge], theme.grid)

    middles = [_TOP + _ROW * (place + 0.5) for place in range(len(rows))]
    for row, y in zip(rows, middles, strict=True):
        canvas.box(axis.x(-_band(row)), axis.x(_band(row)), y, _ROW - 1, theme.band)
    canvas.line([axis.x(0)] * 2, [_TOP, bottom], theme.muted)
    for row, name, metric, y in zip(rows, names, metrics, middles, strict=True):
        canvas.text(MARGIN, y - 7, name, room=room)
        canvas.text(MARGIN, y + 8, metric, theme.muted, size=SMALL, room=room)
        _paint_ratio(canvas, axis, row, y)
        _paint_figures(canvas, row, y)
    _paint_key(canvas, bottom + _FOOT / 2)


def _paint_ratio(canvas: Canvas, axis: Axis, row: Comparison, y: float) -> None:
    colour = canvas.theme.colour_of(row.verdict)
    if ends := _interval(row):
        style = ":" if has_useless_interval(row) else "-"
        canvas.line([axis.x(end) for end in ends], [y, y], colour, lw=2, ls=style)
        for end in filter(axis.holds, ends):
            canvas.line([axis.x(end)] * 2, [y - 5, y + 5], colour, lw=1.5)
    at = worsening(row, row.ratio)
    shape, size = (_SHAPES[row.verdict], 7) if axis.holds(at) else (">" if at > 0 else "<", 11)
    canvas.marker(axis.x(at), y, shape, colour, size, hollow=row.verdict == "inconclusive")


def _paint_figures(canvas: Canvas, row: Comparison, y: float) -> None:
    theme, left, right = canvas.theme, _RIGHT + _GAP, WIDTH - MARGIN
    colour, is_bold = theme.colour_of(row.verdict), row.verdict == "regressed"
    interval = _interval_text(row)
    line = y - 7 if interval else y
    canvas.text(left, line, change(row.ratio), bold=True, room=82)
    canvas.text(right, line, row.verdict, colour, bold=is_bold, align="right")
    canvas.text(left, y + 8, interval, theme.muted, size=SMALL, room=right - left)


def _paint_key(canvas: Canvas, y: float) -> None:
    theme = canvas.theme
    say = partial(canvas.text, colour=theme.muted, size=SMALL)
    canvas.line([MARGIN, MARGIN + 28], [y, y], theme.muted, lw=2, marker="|", ms=10, mew=1.5)
    canvas.marker(MARGIN + 14, y, "o", theme.muted, 7)
    say(MARGIN + 36, y, "the change and its interval")
    canvas.box(230, 252, y, 14, theme.band)
    say(260, y, "within the row's threshold")
    say(WIDTH - MARGIN, y, "The axis is logarithmic.", align="right")


def _band(row: Comparison) -> float:
    return math.log1p(row.threshold or 0)


def _interval(row: Comparison) -> tuple[float, float] | None:
    if not (row.ratio_lo and row.ratio_hi and row.ratio_lo < row.ratio_hi):
        return None
    return worsening(row, row.ratio_lo), worsening(row, row.ratio_hi)


def _interval_text(row: Comparison) -> str:
    if has_useless_interval(row):
        return TOO_FEW
    if _interval(row):
        return f"{change(row.ratio_lo)} to {change(row.ratio_hi)}"
    return "" if row.ratio_lo and row.ratio_hi else "no interval"


def _metric_text(row: Comparison) -> str:
    name = "accuracy: the error" if row.metric == "accuracy" else row.metric
    return name + caveats_of(row) + (", higher is better" if is_better_higher(row) else "")


def _names(rows: Sequence[Comparison]) -> tuple[str, list[str]]:
    """Return a heading and the rows' names. If they are too long, the heading has what is alike."""
    names = [clip(row.case_id) for row in rows]
    if max(map(width_of, names)) <= _MOST_NAME_WIDTH:
        return "", names
    split = [name.split("/") for name in names]
    alike = {at for at, parts in enumerate(zip(*split, strict=False)) if len(set(parts)) == 1}
    if len(set(names)) == 1:
        alike = {0}  # the scenario
    own = ["/".join(part for at, part in enumerate(parts) if at not in alike) for parts in split]
    if not (alike and all(own)):
        return "", names
    return "/".join(split[0][at] for at in sorted(alike)), own
