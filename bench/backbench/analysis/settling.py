"""Says whether the interval of a task's drop settles the gate, and how many samples would."""

from backbench.measure.tasks.gate import missed_drop
from backbench.records.row import Row, TaskScore
from backbench.stats import task_drops

# Two runtimes' fp32 outputs differ by less than this, from the order of their additions alone.
_FP32_ROUNDING_DB = 80


def is_gated(row: Row) -> bool:
    """Say whether the case's task was scored, and its drop is held to a gate."""
    return row.task_drop is not None and row.max_drop is not None


def exceeds(drop: float, max_drop: float) -> bool:
    """Hold any figure, such as an end of the interval, to the gate as a run holds the drop."""
    return missed_drop(TaskScore(task_drop=drop), max_drop) is not None


def matches_reference(row: Row) -> bool:
    """Say whether the case computes what the reference does, but for fp32's rounding."""
    if row.task_drop is None or round(row.task_drop, 6):
        return False
    only_rounds = row.precision == "fp32" and (row.sqnr_db or 0) >= _FP32_ROUNDING_DB
    return only_rounds or row.max_abs_err == 0


def is_settled(row: Row) -> bool | None:
    """Say whether the whole interval is on the drop's side of the gate. None without a gate."""
    if row.task_drop is None or row.max_drop is None:
        return None
    if matches_reference(row):
        return True
    if row.task_drop_lo is None or row.task_drop_hi is None:
        return False
    return exceeds(row.task_drop_lo, row.max_drop) == exceeds(row.task_drop_hi, row.max_drop)


def misses_other_gate(row: Row) -> bool:
    """Say whether the case misses a gate on its cosine or SQNR, whatever its task's drop."""
    pairs = (row.cosine, row.min_cosine), (row.sqnr_db, row.min_sqnr_db)
    return any(value is not None and least is not None and value < least for value, least in pairs)


def is_in_doubt(row: Row) -> bool:
    """Say whether more samples could turn the case's pass into a miss, or its miss into a pass."""
    return is_settled(row) is False and not misses_other_gate(row)


def samples_to_settle(row: Row) -> int | None:
    """Estimate how many samples in all would end the doubt, where that can be said."""
    drop, gate, samples = row.task_drop, row.max_drop, row.task_samples
    if drop is None or gate is None or samples is None or not is_in_doubt(row):
        return None
    if not round(drop - gate, 12):
        return None
    return task_drops.samples_to_settle(drop, row.task_drop_lo, row.task_drop_hi, samples, gate)
