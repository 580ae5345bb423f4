"""How figures are written, the same in every format."""

import math
from collections.abc import Iterable

from backbench.report.standings import Speedup
from backbench.store.records import Row

UNKNOWN = "–"


def number(value: float | None) -> str:
    """Three significant digits, or the whole part."""
    if value is None:
        return UNKNOWN
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def spread(row: Row) -> str:
    if row.latency_lo_ms is not None:
        return f"{number(row.latency_lo_ms)}–{number(row.latency_hi_ms)}"
    if row.samples == 1:
        return "1 sample"
    return f"range {number(row.min_ms)}–{number(row.max_ms)}"


def latency(row: Row) -> str:
    return f"{number(row.latency_ms)} ms ({spread(row)})"


def speedup(gain: Speedup) -> str:
    ratio = gain.ratio
    interval = "no interval" if ratio.lo is None else f"{ratio.lo:.2f}–{ratio.hi:.2f}"
    return f"{ratio.value:.2f}× ({interval}{'' if gain.paired else ', unpaired'})"


def cosine(value: float | None) -> str:
    """Rounded down, so that a miss never reads as the gate."""
    return UNKNOWN if value is None else f"{math.floor(round(value * 1e6, 4)) / 1e6:.6f}"


def decibels(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1f}"


def mebibytes(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def share(value: float | None) -> str:
    return UNKNOWN if value is None else f"{math.floor(round(value * 100, 6))}%"


def listing(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - most
    return ", ".join(distinct[:most]) + (f" and {rest} more" if rest > 0 else "")


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'' if amount == 1 else 's'}"
