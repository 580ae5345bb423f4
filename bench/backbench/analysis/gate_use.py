"""Puts a case's error on one scale, whichever gate it has."""

import math

from backbench.records.row import Row

_LEAST_ALLOWED = 1e-12


def gate_use(row: Row, with_task: bool = True) -> float:
    """Give the error as a multiple of what the tightest of its gates allows.

    A cosine's and an SQNR's are powers of noise, so small errors of separate layers add up.
    """
    uses = [0.0]
    if row.min_cosine is not None:
        allowed = max(1 - row.min_cosine, _LEAST_ALLOWED)
        uses.append(math.inf if row.cosine is None else (1 - row.cosine) / allowed)
    if row.min_sqnr_db is not None:
        uses.append(
            math.inf if row.sqnr_db is None else 10 ** ((row.min_sqnr_db - row.sqnr_db) / 10)
        )
    if with_task and row.max_drop is not None:
        allowed = max(row.max_drop, _LEAST_ALLOWED)
        uses.append(math.inf if row.task_drop is None else row.task_drop / allowed)
    return max(uses)


def loss(row: Row) -> float:
    """Give the figure of quality that its gate looks at first, where lower is better."""
    if row.max_drop is not None:
        return math.inf if row.task_drop is None else max(row.task_drop, 0)
    return math.inf if row.cosine is None else 1 - row.cosine
