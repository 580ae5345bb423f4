"""The axis of quality in a chart: the figure that the gate looks at, and its scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.scale import SymmetricalLogTransform

from backbench.analysis import settling
from backbench.analysis.looser_gates import NO_COSINE
from backbench.records.row import Row
from backbench.report import task_figures
from backbench.report.drawing import plain

_STRETCH = 4
_LEAST_ALLOWED, _USUALLY_ALLOWED = 1e-9, 1e-3  # of 1 minus the cosine
_MOST_LINEAR = 6
"""If no drop is more than this many times the gate, the whole axis is linear."""


@dataclass(frozen=True, kw_only=True)
class Scale:
    best: float
    worst: float
    """The values at the two ends of the axis."""
    ticks: dict[float, str]
    forward: Callable[[Any], Any] = lambda value: value
    inverse: Callable[[Any], Any] = lambda place: place
    remark: str = ""

    def height(self, value: float) -> float:
        """Give a value's place on the axis, from 0 at its worst end to 1 at its best."""
        worst, at, best = self.forward(np.array([self.worst, value, self.best]))
        return float((at - worst) / (best - worst))


@dataclass(frozen=True, kw_only=True)
class Quality:
    title: str
    of: Callable[[Row], float | None]
    gate_of: Callable[[Row], float | None]
    gate_text: Callable[[Row], str]
    fit: Callable[[list[float]], Scale]
    interval: Callable[[Row], tuple[float, float] | None] = lambda row: None

    def scale(self, rows: Sequence[Row]) -> Scale:
        """Give a scale that holds these cases, their intervals and their gates."""
        ends = [end for row in rows for end in self.interval(row) or ()]
        values = [figure(row) for row in rows for figure in (self.of, self.gate_of)]
        return self.fit([value for value in (*values, *ends) if value is not None])


def of_cases(rows: Sequence[Row], is_zoomed: bool = False) -> Quality:
    """Choose the figure that these cases' gate looks at first.

    `is_zoomed` gives more room to the values near the gate, where a search's candidates gather.
    """
    decades = 2 if is_zoomed else 3  # of error below the gate. Smaller errors lie at the end
    if gated := list(filter(settling.is_gated, rows)):
        return _task_drop(gated)
    if allowed := [error for row in rows if (error := _allowed_error(row))]:
        return _cosine(min(allowed), decades, is_zoomed)
    if gates_db := [row.min_sqnr_db for row in rows if row.min_sqnr_db is not None]:
        return _sqnr(max(gates_db) + 10 * decades)
    if scored := [row for row in rows if row.task_drop is not None]:
        return _task_drop(scored)
    return _cosine(_USUALLY_ALLOWED, decades, is_zoomed)


def _allowed_error(row: Row) -> float | None:
    if row.min_cosine is None or row.min_cosine == NO_COSINE:
        return None
    return max(1 - row.min_cosine, _LEAST_ALLOWED)


def _cosine(allowed: float, decades: int, is_zoomed: bool) -> Quality:
    """Plot 1 minus the cosine logarithmically, and label it with the cosine."""
    first = math.ceil(round(math.log10(allowed), 6)) - decades
    least = 10.0**first

    def stretched(error: Any) -> Any:
        return np.arcsinh(_STRETCH * np.log10(np.maximum(error, 1e-30) / allowed))

    def unstretched(place: Any) -> Any:
        return allowed * 10 ** (np.sinh(np.clip(place, -5, 5)) / _STRETCH)

    def fit(values: list[float]) -> Scale:
        worst = max([*values, allowed]) * 2.5
        errors = [10.0**power for power in range(first, 1)]
        if is_zoomed:
            far = (e for e in errors if e < allowed / 3 or allowed * 3 < e < allowed * 200)
            errors = sorted([allowed / 2, allowed, allowed * 2, *far])
        ticks = {error: f"{1 - error:.12g}" for error in errors if error <= min(worst, 2)}
        ticks[least] = f"≥ {1 - least:.12g}"
        return Scale(
            best=least / 1.8,
            worst=worst,
            ticks=ticks,
            forward=stretched if is_zoomed else np.log10,
            inverse=unstretched if is_zoomed else lambda place: 10**place,
            remark="stretched near the gate" if is_zoomed else "",
        )

    return Quality(
        title="cosine to the reference, worst output",
        of=lambda row: None if row.cosine is None else max(1 - row.cosine, least),
        gate_of=_allowed_error,
        gate_text=lambda row: str(row.min_cosine),
        fit=fit,
    )


def _sqnr(most_db: float) -> Quality:
    def fit(values: list[float]) -> Scale:
        worst = min([*values, most_db]) - 3
        clear_of_the_end = most_db - (most_db - worst) / 12
        ticks = _even_ticks(worst, clear_of_the_end) | {most_db: f"≥ {most_db:g}"}
        return Scale(best=most_db + 2, worst=worst, ticks=ticks)

    return Quality(
        title="SQNR of the worst output, dB",
        of=lambda row: None if row.sqnr_db is None else min(row.sqnr_db, most_db),
        gate_of=lambda row: row.min_sqnr_db,
        gate_text=lambda row: f"{row.min_sqnr_db:g} dB",
        fit=fit,
    )


def _task_drop(rows: list[Row]) -> Quality:
    """Plot the drop in the first case's metric. A case with another metric has no place on it."""
    unit, metric = task_figures.unit_of(rows[0]), rows[0].task_metric
    loosest = max(row.max_drop or 0 for row in rows if row.task_metric == metric)
    linear = (2 * loosest or 0.01) * unit.drop_scale

    def scaled(row: Row, value: float | None) -> float | None:
        return None if value is None or row.task_metric != metric else value * unit.drop_scale

    def interval(row: Row) -> tuple[float, float] | None:
        lo, hi = scaled(row, row.task_drop_lo), scaled(row, row.task_drop_hi)
        return None if lo is None or hi is None or settling.matches_reference(row) else (lo, hi)

    def fit(values: list[float]) -> Scale:
        best, worst = min([*values, 0]), max([*values, linear / 2])
        if max(-best, worst) <= _MOST_LINEAR * linear / 2:
            best, worst = best - (worst - best) / 12, worst + (worst - best) / 12
            return Scale(best=best, worst=worst, ticks=_even_ticks(best, worst))
        # It goes on logarithmically, so that a ruined model squeezes no other.
        best, worst = best * 1.25 - linear / 8, worst * 1.25 + linear / 8
        steps = (1,) if worst > 1000 * linear else (1, 2.5, 5)
        far = [linear * step * 10**power for power in range(12) for step in steps]
        ticks = [0, *(sign * tick for tick in (linear / 2, *far) for sign in (-1, 1))]
        transform = SymmetricalLogTransform(10, linear, 0.8)
        return Scale(
            best=best,
            worst=worst,
            ticks={tick: plain(tick) for tick in sorted(ticks) if best <= tick <= worst},
            forward=transform.transform_non_affine,
            inverse=transform.inverted().transform_non_affine,
            remark=f"logarithmic past {plain(linear)}",
        )

    in_unit = f", {unit.drop_unit.strip()}" if unit.drop_unit else ""
    return Quality(
        title=f"{unit.drop_noun} in {unit.name}{in_unit}",
        of=lambda row: scaled(row, row.task_drop),
        gate_of=lambda row: scaled(row, row.max_drop),
        gate_text=task_figures.gate,
        fit=fit,
        interval=interval,
    )


def _even_ticks(low: float, high: float) -> dict[float, str]:
    found = ticker.MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high)
    ticks = (round(float(tick), 12) + 0.0 for tick in found)  # adding 0 takes the sign from -0
    return {tick: plain(tick) for tick in ticks if low <= tick <= high}
