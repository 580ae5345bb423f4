"""Ratios and their intervals, drawn in ASCII: a comment on GitHub can't hold an image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backbench.changes.records import Comparison
from backbench.report import wording
from backbench.report.rendering import Fenced

LEGEND = "Latency: o is the ratio, [==] its interval, : the threshold, and | no change."
_HALF = 15
_ENDS = (1.1, 1.25, 1.5, 2.0, 4.0)
_SIGNS = {"regressed": "-", "improved": "+", "inconclusive": "!"}


@dataclass(frozen=True)
class Line:
    text: str
    verdict: str | None = None

    @property
    def in_diff(self) -> Fenced:
        """A `diff` block colours a line by its first character."""
        return Fenced(f"{_SIGNS.get(self.verdict or '', ' ')} {self.text}")


def draw(comparisons: Sequence[Comparison], clip: Callable[[str], str]) -> list[Line]:
    """On a logarithmic axis. The names come last, where their length moves nothing."""
    if not comparisons:
        return []
    farthest = max(max(one.ratio or 1, 1 / (one.ratio or 1)) for one in comparisons)
    end = next((end for end in _ENDS if end >= farthest * 1.02), _ENDS[-1])
    left, right = f"{1 / end - 1:+.0%} faster", f"slower {end - 1:+.0%}"
    labels = [wording.change(one.ratio, one.ratio_lo, one.ratio_hi) for one in comparisons]
    width = max(map(len, labels))
    lines = [Line(f"{left:<{_HALF}}|{right:>{_HALF}}")]
    for one, label in zip(comparisons, labels, strict=True):
        name = clip(one.case_id) + " (estimated)" * (one.timing == "estimated")
        lines.append(Line(f"{_bar(one, end)}  {label:<{width}}  {name}", one.verdict))
    return lines


def _bar(one: Comparison, end: float) -> str:
    def place(ratio: float) -> int:
        return _HALF + round(_HALF * math.log(ratio) / math.log(end))

    def mark(at: int, character: str) -> None:
        inside = min(max(at, 0), 2 * _HALF)
        cells[inside] = character if inside == at else "<>"[at > 0]

    cells = [" "] * (2 * _HALF + 1)
    for bound in 1 + (one.threshold or 0), 1 / (1 + (one.threshold or 0)):
        if 0 <= place(bound) <= 2 * _HALF:
            mark(place(bound), ":")
    if one.ratio_lo and one.ratio_hi:
        low, high = place(one.ratio_lo), place(one.ratio_hi)
        for at in range(max(low, 0), min(high, 2 * _HALF)):
            mark(at, "=")
        mark(_HALF, "|")
        mark(low, "[")
        mark(high, "]")
    else:
        mark(_HALF, "|")
    mark(place(one.ratio or 1), "o")
    return "".join(cells)
