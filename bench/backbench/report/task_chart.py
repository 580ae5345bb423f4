"""The chart of each case's drop in its task's score, with its interval and the gate."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backbench.analysis import settling
from backbench.analysis.rankings import RankedCase, Ranking
from backbench.records.row import caveats
from backbench.report import task_figures as figures
from backbench.report.drawing import GREY, colour_of, plain
from backbench.wording import number, short

CAPTION = "The task's score against the gate"
_PANELS = 3
_FARTHEST = 12  # times the gate, or the best case's interval: more would squeeze the rest together


def has_gate(rankings: list[Ranking]) -> bool:
    return any(map(_gated, rankings))


def draw(figure: Figure, rankings: list[Ranking]) -> None:
    panels = list(filter(_gated, rankings))
    if len(panels) > _PANELS:
        panels = [panels[0], panels[len(panels) // 2], panels[-1]]
    heights = [len(_gated(ranking)) + 1 for ranking in panels]
    figure.set_figheight(sum(0.85 + 0.3 * height for height in heights))
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, ranking in zip(grid[:, 0], panels, strict=True):
        _panel(axes, ranking)


def _gated(ranking: Ranking) -> list[RankedCase]:
    """Pick the gated cases that share the first one's metric, and so an axis."""
    cases = [case for case in ranking.cases if settling.is_gated(case.row)]
    return [case for case in cases if case.row.task_metric == cases[0].row.task_metric]


def _panel(axes: Axes, ranking: Ranking) -> None:
    cases = _gated(ranking)
    unit = figures.unit_of(cases[0].row)
    spans = [[end * unit.drop_scale for end in _span(case)] for case in cases]
    gates = {(case.row.max_drop or 0) * unit.drop_scale: case.row for case in cases}
    widths = [hi - lo for lo, _, hi in spans if hi > lo]
    limit = _FARTHEST * max(*gates, min(widths, default=0) / 2) or float("inf")
    left, right = min(0, *(s[0] for s in spans)), max(*gates, *(min(s[2], limit) for s in spans))
    margin = 0.05 * (right - left) or 1

    for place, (case, (lo, drop, hi)) in enumerate(zip(cases, spans, strict=True)):
        colour = colour_of(case.row.precision)
        face = colour if case.row.status == "ok" else "white"
        axes.plot([min(lo, right), min(hi, right + margin)], [place] * 2, color=colour, lw=2)
        marker = ">" if drop > right else "o"
        axes.plot(min(drop, right), place, marker, color=colour, mfc=face, ms=7, zorder=3)
        is_best = case is ranking.best
        text = _remark(case, is_best)
        weight = "bold" if is_best else "normal"
        axes.text(
            1.01, place, text, transform=axes.get_yaxis_transform(), va="center", weight=weight
        )
    axes.axvline(0, color=GREY, linewidth=0.8)
    for level, row in gates.items():
        axes.axvline(level, color="#222222", linewidth=1, linestyle="--")
        side = "right" if level > left + 0.8 * (right - left) else "left"
        axes.text(level, -0.9, f" gate: {figures.gate(row)} ", ha=side, va="center")
    labels = [short(case.label + caveats(case.row.timing), 64) for case in cases]
    axes.set_yticks(range(len(cases)), labels)
    axes.set(xlim=(left - margin, right + margin), ylim=(len(cases) - 0.4, -1.4))
    in_unit = f", {unit.drop_unit.strip()}" if unit.drop_unit else ""
    axes.set_xlabel(
        f"{unit.drop_noun} in {unit.name}{in_unit} (left is better; lines: 95% interval)"
    )
    axes.set_title(short(ranking.shape, 80), loc="left")
    axes.xaxis.set_major_formatter(plain)
    axes.yaxis.grid(False)


def _span(case: RankedCase) -> tuple[float, float, float]:
    """Return the drop between the ends of its interval. The reference's own has no spread."""
    row, drop = case.row, case.row.task_drop or 0
    if settling.matches_reference(row) or row.task_drop_lo is None or row.task_drop_hi is None:
        return drop, drop, drop
    return row.task_drop_lo, drop, row.task_drop_hi


def _remark(case: RankedCase, is_best: bool) -> str:
    row = case.row
    parts = [figures.score(row), f"{'≥ ' if row.is_estimated else ''}{number(case.latency_ms)} ms"]
    if row.status != "ok":
        parts.append("misses the gate")
    if is_best:
        parts.append("use this")
    return ", ".join(parts) + (" (unsure)" if settling.is_in_doubt(row) else "")
