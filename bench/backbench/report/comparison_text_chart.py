"""Draws a comparison's latencies in characters, for terminals and for pages without images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from backbench.records.comparisons import Comparison
from backbench.report.comparison_rows import caveats_of, change_text, clip, has_useless_interval
from backbench.report.rendering import Fenced

LEGEND = "Latency: o is the ratio, [==] its interval, : the threshold, and | no change."
_HALF = 15  # the chart's characters on each side of no change
_ENDS = (1.1, 1.25, 1.5, 2.0, 4.0)
_SIGNS = {"regressed": "-", "improved": "+", "inconclusive": "!"}


@dataclass(frozen=True)
class ChartLine:
    text: str
    verdict: str | None = None

    @property
    def in_diff(self) -> Fenced:
        """The line for a `diff` block, which colours it by its first character."""
        return Fenced(f"{_SIGNS.get(self.verdict or '', ' ')} {self.text}")


def ratio_chart(comparisons: Sequence[Comparison]) -> list[ChartLine]:
    """Draw ratios on a logarithmic axis. The names come last, where their length moves nothing."""
    if not comparisons:
        return []
    farthest = max(max(row.ratio or 1, 1 / (row.ratio or 1)) for row in comparisons)
    end = next((end for end in _ENDS if end >= farthest * 1.02), _ENDS[-1])
    left, right = f"{1 / end - 1:+.0%} faster", f"slower {end - 1:+.0%}"
    labels = [change_text(row) for row in comparisons]
    width = max(map(len, labels))
    lines = [ChartLine(f"{left:<{_HALF}}|{right:>{_HALF}}")]
    for row, label in zip(comparisons, labels, strict=True):
        name = clip(row.case_id) + caveats_of(row)
        lines.append(ChartLine(f"{_bar(row, end)}  {label:<{width}}  {name}", row.verdict))
    return lines


def _bar(row: Comparison, end: float) -> str:
    def place(ratio: float) -> int:
        return _HALF + round(_HALF * math.log(ratio) / math.log(end))

    def mark(at: int, character: str) -> None:
        inside = min(max(at, 0), 2 * _HALF)
        arrow = ">" if at > 0 else "<"
        cells[inside] = character if inside == at else arrow

    cells = [" "] * (2 * _HALF + 1)
    for bound in 1 + (row.threshold or 0), 1 / (1 + (row.threshold or 0)):
        if 0 <= place(bound) <= 2 * _HALF:
            mark(place(bound), ":")
    mark(_HALF, "|")
    middle = place(row.ratio or 1)
    if row.ratio_lo and row.ratio_hi and not has_useless_interval(row):
        low, high = place(row.ratio_lo), place(row.ratio_hi)
        if row.ratio_lo < row.ratio_hi and 0 <= middle <= 2 * _HALF:
            low, high = min(low, middle - 1), max(high, middle + 1)  # or the ratio would hide one
        for at in range(max(low, 0), min(high, 2 * _HALF)):
            mark(at, "|" if at == _HALF else "=")
        mark(low, "[")
        mark(high, "]")
    mark(middle, "o")
    return "".join(cells)
