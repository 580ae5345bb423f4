"""Judges a stored case by another gate than the one that it ran with."""

from backbench.measure.outputs import missed_gate
from backbench.measure.tasks.gate import missed_drop
from backbench.records.row import Row
from backbench.scenario.schema import Gate
from backbench.stats.accuracy import Error


def regated(row: Row, gate: Gate, max_drop: float | None) -> Row:
    """Put `gate` in place of the recorded cosine and SQNR, and `max_drop` in place of its own.

    A recorded `max_drop` holds until another is given. An empty `gate` lifts the recorded one only
    where a task was scored on real inputs. Only the recorded gate can fail a run.
    """
    if row.cosine is None or row.sqnr_db is None or row.latency_ms is None:
        return row
    error = Error(row.cosine, row.sqnr_db, row.max_abs_err or 0)
    if gate == Gate() and (row.task_drop is None or row.inputs == "synthetic"):
        gate = Gate(min_cosine=row.min_cosine, min_sqnr_db=row.min_sqnr_db)
    row = row.replace(**gate.model_dump() | {"required": row.fails_run})
    if max_drop is not None:
        row = row.replace(max_drop=max_drop)
    misses = list(filter(None, (missed_drop(row, row.max_drop), missed_gate(error, gate))))
    doubts = row.doubt.split("; ") if row.doubt else []
    remarks = [remark for remark in _remarks(row) if remark not in doubts]
    if misses:
        reason = "; ".join(misses + remarks + doubts)
        return row.replace(status="inaccurate", reason_code="below_gate", reason=reason)
    if row.lacks_task_score and not any("not scored" in remark for remark in remarks):
        remarks.insert(0, "task was not scored")
    elif row.status != "inaccurate":
        return row
    code = None
    if row.unjudged_outputs:
        code = "unjudged_outputs"
        remarks.insert(0, f"accuracy leaves out {row.unjudged_outputs}")
    elif remarks:
        code = "task_unscored" if row.task_drop is None else "task_caveat"
    passed = row.replace(status="ok", reason_code=code, reason="; ".join(remarks) or None)
    is_unplaced = row.runtime_warning or (row.device_share is None and row.ran_device != "cpu")
    return passed.with_remark(
        "placement_unknown" if is_unplaced else "precision_unknown", row.doubt
    )


def _remarks(row: Row) -> list[str]:
    """Return what a task's reason says besides the verdict, such as a doubt of the labels."""
    if not row.reason or (row.task_drop is None and row.max_drop is None):
        return []
    return [part for part in row.reason.split("; ") if " the gate" not in part]
