"""Judges a change in a case's task score, from one row to another.

It is the score that is compared, and not the drop, since the reference may have changed too.
"""

import math
from collections.abc import Hashable

from backbench.records.comparisons import Comparison
from backbench.records.history import ShortRow
from backbench.records.metrics import of_task
from backbench.records.row import Row

_WITHOUT_REFERENCE = "accuracy", "perplexity"
"""The task metrics in whose score the reference's outputs have no part."""
_ROUNDING = 1e-12


def judged(found: Comparison, base: Row, head: Row, threshold: float) -> Comparison:
    """Fill in an inconclusive comparison of two rows, of which at least one has a score."""
    before, after = base.task_score, head.task_score
    if before is None or after is None:
        side, row = ("base", base) if before is None else ("head", head)
        cause = f": {row.reason}" if row.reason_code == "task_unscored" else ""
        return found.replace(reason=f"{side} has no task score{cause}")
    if basis(base) != basis(head):
        return found.replace(reason=_difference(base, head))
    found = found.replace(base=before, head=after, unit=head.task_metric, threshold=threshold)
    if min(before, after) > 0 and 0 < (ratio := after / before) < math.inf:
        found = found.replace(ratio=ratio, ratio_lo=ratio, ratio_hi=ratio)
    size = abs(after - before)
    if size <= (threshold + _ROUNDING) * min(abs(before), abs(after)):
        return found.replace(verdict="unchanged")
    if size <= min(margin(base), margin(head)):
        reason = f"with {head.task_samples} samples, a change of this size may be chance"
        return found.replace(reason=reason)
    is_worse = of_task(head).is_worse(rose=after > before)
    return found.replace(verdict="regressed" if is_worse else "improved")


def basis(row: Row | ShortRow) -> Hashable:
    """Give all that two rows must share for their scores to be compared."""
    reference = None if row.task_metric in _WITHOUT_REFERENCE else row.reference
    return row.task_metric, row.task_samples, row.task_samples_hash, reference


def margin(row: Row | ShortRow) -> float:
    """Say how far chance in the choice of samples can move the score, in the score's unit.

    That is the longer arm of the drop's interval. For an accuracy it is over three samples' worth.
    """
    drop, lo, hi = row.task_drop, row.task_drop_lo, row.task_drop_hi
    if drop is None or lo is None or hi is None:
        return 0.0
    is_relative = row.task_metric == "perplexity"
    return max(hi - drop, drop - lo) * ((row.task_reference_score or 0) if is_relative else 1)


def _difference(base: Row, head: Row) -> str:
    if base.task_metric != head.task_metric:
        return f"base was scored by {base.task_metric}, and head by {head.task_metric}"
    if (base.task_samples, base.task_samples_hash) != (head.task_samples, head.task_samples_hash):
        return "the two sides were scored on different samples"
    return "the two sides have different references"
