"""Writes a task's score, drop and gate in the unit that is usual for its metric."""

import math
from dataclasses import dataclass

from backbench.analysis import settling
from backbench.records.row import Row
from backbench.wording import TOO_FEW, UNKNOWN, short

_MOST_DECIMALS = 12


@dataclass(frozen=True, kw_only=True)
class Unit:
    """How one metric's figures are written."""

    name: str
    title: str
    score_decimals: int | None = None
    """None for a user's own metric, whose scale is not known. So is `drop_decimals`."""
    drop_decimals: int | None = None
    score_scale: int = 1
    drop_scale: int = 1
    drop_unit: str = ""
    drop_noun: str = "drop"
    is_similarity: bool = False
    """Whether it scores likeness to the reference, whose own score is then always the highest."""

    @property
    def drop_title(self) -> str:
        unit = self.drop_unit.strip()
        return self.drop_noun.capitalize() + (f" {unit}" if unit else "")


def _share(name: str, title: str, is_similarity: bool) -> Unit:
    return Unit(
        name=name,
        title=title,
        score_decimals=1,
        drop_decimals=1,
        score_scale=100,
        drop_scale=100,
        drop_unit=" points",
        is_similarity=is_similarity,
    )


_UNITS = {
    "accuracy": _share("accuracy", "Accuracy", is_similarity=False),
    "agreement": _share("agreement", "Agreement", is_similarity=True),
    "neighbour_overlap": _share("neighbour overlap", "Neighbour overlap", is_similarity=True),
    "ssim": Unit(name="SSIM", title="SSIM", score_decimals=4, drop_decimals=4, is_similarity=True),
    "perplexity": Unit(
        name="perplexity",
        title="Perplexity",
        score_decimals=2,
        drop_decimals=2,
        drop_scale=100,
        drop_unit="%",
        drop_noun="rise",
    ),
}


def unit_of(row: Row) -> Unit:
    metric = row.task_metric or "score"
    return _UNITS.get(metric) or Unit(name=short(metric), title="Score")


def score(row: Row) -> str:
    return _score(row, row.task_score)


def reference_score(row: Row) -> str:
    return _score(row, row.task_reference_score)


def percent(share: float | None) -> str:
    """Write a share, with as many decimals as it takes to tell it from all."""
    return UNKNOWN if share is None else _fixed(100 * share, _below(100 * share, 100, 1)) + "%"


def drop(row: Row) -> str:
    """Write the drop without its unit. Below 0, the case is better than the reference."""
    return UNKNOWN if row.task_drop is None else _drop(row, row.task_drop)


def drop_with_unit(row: Row) -> str:
    return drop(row) + unit_of(row).drop_unit


def ends(row: Row) -> list[str]:
    """Write both ends of the drop's interval, or none."""
    if row.task_drop_lo is None or row.task_drop_hi is None:
        return []
    return [_drop(row, row.task_drop_lo), _drop(row, row.task_drop_hi)]


def interval(row: Row) -> str:
    return " to ".join(ends(row)) or TOO_FEW


def drop_cell(row: Row) -> str:
    if row.task_drop is None:
        return UNKNOWN
    return "0" if settling.matches_reference(row) else f"{drop(row)} ({interval(row)})"


def gate(row: Row) -> str:
    """Write the most that the drop may be, with its unit and as the user gave it."""
    assert row.max_drop is not None
    unit = unit_of(row)
    text = f"{row.max_drop * unit.drop_scale:.10g}{unit.drop_unit}"
    return "1 point" if text == "1 points" else text


def _score(row: Row, value: float | None) -> str:
    if value is None:
        return UNKNOWN
    unit = unit_of(row)
    scaled, decimals = value * unit.score_scale, unit.score_decimals
    if decimals is None:
        decimals = _decimals_for(4, row.task_score, row.task_reference_score)
    elif unit.is_similarity and not settling.matches_reference(row):
        decimals = _below(scaled, unit.score_scale, _drop_decimals(row))
    return _fixed(scaled, decimals) + ("%" if unit.score_scale == 100 else "")


def _drop(row: Row, value: float) -> str:
    return _fixed(value * unit_of(row).drop_scale, _drop_decimals(row))


def _drop_decimals(row: Row) -> int:
    """Choose enough decimals that rounding moves no figure across the gate, nor the drop to 0."""
    unit = unit_of(row)
    values = [v for v in (row.task_drop, row.task_drop_lo, row.task_drop_hi) if v is not None]
    least = _decimals_for(2, *values) if unit.drop_decimals is None else unit.drop_decimals

    def is_faithful(decimals: int) -> bool:
        shown = [round(value * unit.drop_scale, decimals) / unit.drop_scale for value in values]
        if row.task_drop and round(row.task_drop, 6) and not shown[0]:
            return False
        return (limit := row.max_drop) is None or all(
            settling.exceeds(rounded, limit) == settling.exceeds(value, limit)
            for rounded, value in zip(shown, values, strict=True)
        )

    return next(filter(is_faithful, range(least, _MOST_DECIMALS)), _MOST_DECIMALS)


def _below(value: float, most: float, decimals: int) -> int:
    """Add decimals, two at most, while a value that is below `most` would be rounded up to it."""
    enough = (n for n in range(decimals, decimals + 3) if round(value, n) < most)
    return next(enough, decimals)


def _decimals_for(digits: int, *values: float | None) -> int:
    """Count the decimals that give the largest of some values this many significant digits."""
    largest = max((abs(value) for value in values if value), default=1)
    return min(max(0, digits - 1 - math.floor(math.log10(largest))), _MOST_DECIMALS)


def _fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}" if abs(value) < 1e9 else f"{value:.3g}"
