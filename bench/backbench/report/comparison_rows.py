"""Ranks and words the rows of a comparison, in the same way for its table and its charts."""

import math
from types import SimpleNamespace
from typing import get_args

from backbench.records.comparisons import Comparison, Outcome, Verdict
from backbench.records.metrics import METRICS, TASK_SCORE, Metric, of_task
from backbench.records.row import SOFTWARE_KINDS, caveats
from backbench.wording import TOO_FEW, change, is_too_wide

_MOST_CHARACTERS = 240
_VERDICTS = get_args(Verdict)


def clip(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}…{text[-half:]}"


def metric_of(row: Comparison) -> Metric | None:
    """Find a row's metric in the table. Where several share a name, the unit tells them apart."""
    if row.metric == TASK_SCORE.name:
        return of_task(SimpleNamespace(task_metric=row.unit))
    named = [metric for metric in METRICS if metric.name == row.metric]
    return min(named, key=lambda metric: metric.unit != row.unit, default=None)


def is_better_higher(row: Comparison) -> bool:
    metric = metric_of(row)
    return metric is not None and metric.better == "higher"


def worsening(row: Comparison, ratio: float | None) -> float:
    """Give the logarithm of one of a row's ratios, signed so that above 0 is always worse."""
    size = math.log(ratio or 1)
    return -size if is_better_higher(row) else size


def rank(row: Comparison) -> tuple[int, float]:
    """Give the key that sorts rows by their verdict, and then puts the largest change first."""
    size = math.inf if row.metric == "status" else worsening(row, row.ratio)
    if row.verdict in ("regressed", "improved"):
        size = abs(size)
    return _VERDICTS.index(row.verdict), -size


def priority(row: Comparison) -> tuple[int, bool, float]:
    """Give the key that decides which rows stay when space is short.

    Tails and load times come after the main metrics, since they mostly repeat what latency shows.
    """
    metric, (verdict, size) = metric_of(row), rank(row)
    return verdict, not (metric and metric.is_main), size


def has_useless_interval(row: Comparison) -> bool:
    return row.verdict == "inconclusive" and is_too_wide(row.ratio_lo, row.ratio_hi)


def change_text(row: Comparison) -> str:
    if has_useless_interval(row):
        return f"{change(row.ratio)} ({TOO_FEW})"
    return change(row.ratio, row.ratio_lo, row.ratio_hi)


def caveats_of(row: Comparison) -> str:
    """Label a row that was not measured on real hardware. Only its reason names such a device."""
    kinds = (kind for kind, label in SOFTWARE_KINDS.items() if label in clip(row.reason or ""))
    return caveats(row.timing, next(kinds, None))


def sides_text(outcome: Outcome) -> str:
    base, head = (
        clip(side.label) + (f" ({side.commit[:10]})" if side.commit else "")
        for side in (outcome.base, outcome.head)
    )
    return f"{head} against {base}, on {clip(outcome.machine)}"
