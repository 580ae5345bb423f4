"""How figures are written, the same in every format."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from backbench.report.standings import Speedup
from backbench.stats.accuracy import floored_cosine
from backbench.store.records import Row

UNKNOWN = "–"
_T = TypeVar("_T")


@dataclass(frozen=True)
class Column(Generic[_T]):
    title: str
    cell: Callable[[_T], str]
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column[Any]]
    rows: Sequence[Any]
    style: Callable[[Any], str] | None = None
    """A row's class on a page."""
    is_open: bool = False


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
    if row.is_estimated:
        return f"≥ {number(row.latency_ms)} ms (estimated)"
    return f"{number(row.latency_ms)} ms ({spread(row)})"


def speedup(gain: Speedup) -> str:
    ratio = gain.ratio
    interval = "no interval" if ratio.lo is None else f"{ratio.lo:.2f}–{ratio.hi:.2f}"
    return f"{ratio.value:.2f}× ({interval}{'' if gain.paired else ', unpaired'})"


def change(ratio: float | None, lo: float | None = None, hi: float | None = None) -> str:
    def rise(value: float) -> str:
        return f"{value - 1:+.1%}" if value < 3 else f"{number(value)}×"

    if ratio is None:
        return ""
    return rise(ratio) + (f" ({rise(lo)} to {rise(hi)})" if lo and hi and lo != hi else "")


def cosine(value: float | None) -> str:
    return UNKNOWN if value is None else floored_cosine(value)


def gate(row: Row) -> str:
    if row.status == "inaccurate":
        return "FAILS" if row.required else "misses"
    return "not judged" if row.cosine is None else "passes"


def decibels(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1f}"


def whole(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def peak_memory(row: Row) -> str:
    """An emulator's own size says nothing of the device's."""
    return f"{number(row.device_mem_mib)} (est.)" if row.is_estimated else whole(row.peak_rss_mib)


def share(value: float | None) -> str:
    return UNKNOWN if value is None else f"{math.floor(round(value * 100, 6))}%"


def split(row: Row) -> str:
    """Core ML's work on its three devices."""
    shares = row.ane_share, row.gpu_share, row.cpu_share
    return UNKNOWN if None in shares else " / ".join(map(share, shares))


def device(row: Row) -> str:
    return (row.device_name or UNKNOWN) + f" ({row.device_kind})" * bool(row.device_kind)


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'' if amount == 1 else 's'}"
