"""Works out the gate under which a search would accept a candidate that it has turned down."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from backbench.analysis import settling
from backbench.records.row import Row

NO_COSINE = -1.0
"""The gate that every cosine passes, which a scenario sets to be rid of the default."""
_HEADROOM = 1.3
"""A search uses only a part of the error that a cosine or an SQNR allows."""


@dataclass(frozen=True)
class LooserGate:
    """What to set. None leaves a gate as it is."""

    min_cosine: float | None = None
    min_sqnr_db: float | None = None
    max_drop: float | None = None


def admitting(rows: Sequence[Row]) -> LooserGate:
    """Find round gates that one case passes on each of these sets of samples."""
    first = rows[0]
    min_cosine, min_sqnr_db = first.min_cosine, first.min_sqnr_db
    if min_cosine is not None and (cosines := [r.cosine for r in rows if r.cosine is not None]):
        needed = round(1 - _rounded_up((1 - min(cosines)) * _HEADROOM), 12)
        min_cosine = max(min(min_cosine, needed), NO_COSINE)
    if min_sqnr_db is not None and (sqnrs := [r.sqnr_db for r in rows if r.sqnr_db is not None]):
        min_sqnr_db = min(min_sqnr_db, math.floor(min(sqnrs) - 10 * math.log10(_HEADROOM)))
    if (min_cosine, min_sqnr_db) == (first.min_cosine, first.min_sqnr_db):
        min_cosine = min_sqnr_db = None
    elif min_cosine == NO_COSINE and min_sqnr_db is not None:  # either flag replaces both gates
        min_cosine = None
    drop = max((row.task_drop or 0) for row in rows)
    misses_task = first.max_drop is not None and settling.exceeds(drop, first.max_drop)
    return LooserGate(min_cosine, min_sqnr_db, _rounded_up(drop) if misses_task else None)


def _rounded_up(value: float) -> float:
    """Round up to two significant digits."""
    if value <= 0:
        return 0.0
    decimals = 1 - math.floor(math.log10(value))
    return round(math.ceil(round(value * 10.0**decimals, 9)) / 10.0**decimals, decimals)
