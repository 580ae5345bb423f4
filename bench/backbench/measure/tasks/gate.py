"""Says whether a task's drop is past the gate."""

import math

from backbench.records.row import TaskScore

_SHARES = ("accuracy", "agreement", "neighbour_overlap")


def missed_drop(score: TaskScore, max_drop: float | None) -> str | None:
    """Say how a score, or a whole Row, misses `max_drop`, in words that follow "its".

    Returns None if it passes, and also if there is no drop or no gate.
    """
    drop, metric = score.task_drop, score.task_metric
    if drop is None or max_drop is None or drop <= max_drop:
        return None
    if math.isclose(drop, max_drop, rel_tol=1e-9, abs_tol=1e-12):  # 0.99 - 0.98 is over 0.01
        return None
    if metric == "perplexity":
        rise, gate = _apart(100 * drop, 100 * max_drop)
        return f"perplexity rises by {rise}%, past the gate of {gate}%"
    if metric in _SHARES:
        points, gate = _apart(100 * drop, 100 * max_drop)
        unit = "point" if points == "1" else "points"
        return f"{metric.replace('_', ' ')} drops by {points} {unit}, past the gate of {gate}"
    amount, gate = _apart(drop, max_drop)
    name = "SSIM" if metric == "ssim" else f"score from {metric}"
    return f"{name} drops by {amount}, past the gate of {gate}"


def _apart(drop: float, gate: float) -> tuple[str, str]:
    """Write both, with enough digits that the miss never reads as the gate or as less."""
    least = max(2, len(f"{drop:.0f}"))
    texts = (f"{drop:.{digits}g}" for digits in range(least, 17))
    return next(
        (text for text in texts if float(text) > gate * (1 + 1e-12)), f"{drop}"
    ), f"{gate:g}"
