"""Draws what lies behind one regression: the operators that slowed down, and the case's history."""

from functools import partial

from matplotlib.ticker import MaxNLocator

from backbench.records.comparisons import Comparison
from backbench.records.profiles import Difference
from backbench.report.comparison_canvas import MARGIN, SMALL, Canvas, Theme, png
from backbench.report.comparison_history import RecentRuns
from backbench.report.comparison_pictures import WIDTH, RegressionPicture, operator_name
from backbench.report.comparison_rows import caveats_of, clip
from backbench.wording import number

_TOP, _ROW, _FOOT = 56, 36, 30
_HEIGHT_WITH_HISTORY = 220
_GAP = 28
_LEAST_SPAN = 0.1
"""The history spans at least this share of its values, so that a steady case looks steady."""
_LARGEST = 1e15


def draw(picture: RegressionPicture, theme: Theme) -> bytes:
    height = _TOP + _ROW * len(picture.operators) + _FOOT
    if picture.recent:
        height = max(height, _HEIGHT_WITH_HISTORY)
    return png(height, theme, partial(_paint, picture, height))


def _paint(picture: RegressionPicture, height: int, canvas: Canvas) -> None:
    left, right = MARGIN, WIDTH - MARGIN
    if picture.operators:
        end = (WIDTH - _GAP) // 2 if picture.recent else right
        _paint_operators(canvas, picture, left, end)
        left = end + _GAP
    if picture.recent:
        _paint_history(canvas, picture.row, picture.recent, (left, right), height - _FOOT)


def _paint_operators(canvas: Canvas, picture: RegressionPicture, left: int, right: int) -> None:
    theme, width = canvas.theme, right - left
    say = partial(canvas.text, colour=theme.muted, size=SMALL)
    title = f"Operators that slowed down{caveats_of(picture.row)}"
    canvas.text(left, 20, title, bold=True, room=width)
    say(left, 38, "From a separate profile of each side")
    bars = [_bar(operator) for operator in picture.operators]
    longest = max(map(sum, bars)) or 1
    for place, (operator, (before, added)) in enumerate(zip(picture.operators, bars, strict=True)):
        y = _TOP + _ROW * place + 10
        name, kind = clip(operator_name(operator)), clip(operator.op_type)
        canvas.text(left, y, name if kind in name else f"{name} ({kind})", room=width - 104)
        canvas.text(right, y, f"+{number(operator.delta_ms)} ms", bold=True, align="right", room=96)
        sides = f"{number(operator.base_ms)} → {number(operator.head_ms)}"
        say(right, y + 15, "new" if operator.base_ms is None else sides, align="right", room=96)
        middle, end = (left + (width - 104) * (ms / longest) for ms in (before, before + added))
        canvas.box(left, middle, y + 15, 4, theme.muted)
        canvas.box(middle, end, y + 15, 10, theme.regressed)
    y = _TOP + _ROW * len(bars) + _FOOT // 2
    canvas.box(left, left + 20, y, 4, theme.muted)
    say(left + 27, y, "time in base")
    canvas.box(left + 116, left + 136, y, 10, theme.regressed)
    say(left + 143, y, "added in head")


def _bar(operator: Difference) -> tuple[float, float]:
    """Give an operator's time in base and its rise, as lengths that can be drawn."""
    before, added = (min(max(0, ms), _LARGEST) for ms in (operator.base_ms or 0, operator.delta_ms))
    return before, added


def _paint_history(
    canvas: Canvas, row: Comparison, recent: RecentRuns, span: tuple[int, int], bottom: int
) -> None:
    theme, (left, right) = canvas.theme, span
    say = partial(canvas.text, colour=theme.muted, size=SMALL)
    title = f"Last {len(recent.values)} runs, on {recent.place}"
    canvas.text(left, 20, title, bold=True, room=right - left)
    say(left, 38, recent.machine, room=right - left)
    say(left, 54, f"{row.metric}, {recent.unit}{recent.caveats}", room=right - left)

    sides = _sides(row) if recent.is_same_machine else []
    values = [min(max(value, -_LARGEST), _LARGEST) for value in recent.values]
    low, high = min(values + sides), max(values + sides)
    half = max(high - low, _LEAST_SPAN * max(abs(low), abs(high)), 1e-12) * 0.58
    low, high = (low + high) / 2 - half, (low + high) / 2 + half
    start, end, top = left + 56, right - (96 if sides else 6), _TOP + 14

    def y_of(value: float) -> float:
        return bottom - (bottom - top) * (value - low) / (high - low)

    for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high):
        if low <= tick <= high:
            canvas.line([start - 4, right], [y_of(tick)] * 2, theme.grid)
            say(start - 8, y_of(tick), f"{tick:,.6g}", align="right", room=50)
    xs = [start + (end - start) * at / (len(values) - 1) for at in range(len(values))]
    canvas.line(xs, list(map(y_of, values)), theme.muted, marker="o", ms=3.5)
    say(start - 4, bottom + 14, recent.first_day)
    say(end + 4, bottom + 14, recent.last_day, align="right")
    if sides:
        # Base and head were measured in another way than the history, so no line joins them to it.
        canvas.line([end + 12] * 2, [top, bottom + 20], theme.muted, ls=":")
        marks = ("base", "o", theme.ink, end + 34), ("head", "D", theme.regressed, end + 74)
        for value, (name, shape, colour, x) in zip(sides, marks, strict=True):
            canvas.marker(x, y_of(value), shape, colour, 7, hollow=name == "base")
            canvas.text(x, bottom + 14, name, colour, size=SMALL, align="center")


def _sides(row: Comparison) -> list[float]:
    """Give base's figure and head's, unless one is missing or absurd."""
    known = [side for side in (row.base, row.head) if side is not None and abs(side) < _LARGEST]
    return known if len(known) == 2 else []
