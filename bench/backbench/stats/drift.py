"""The ratio between two runs that were not interleaved, given how such runs have differed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from backbench.stats.latency import Estimate, around

LEAST_STEPS = 2
LEAST_FOR_SLOPE = 5
STEEPEST = 2.0
"""The most that a model is taken to slow down for each part that the anchor does."""
_FREEDOM_PER_STEP = 2 / 3  # neighbouring steps share a run


@dataclass(frozen=True)
class Step:
    """From one run to another, in logarithms."""

    value: float
    anchor: float | None = None


def run_to_run(step: Step, history: Sequence[Step], own_error: float, alpha: float) -> Estimate:
    """A prediction interval. `own_error` is the standard error within the two runs themselves."""
    if len(history) < LEAST_STEPS:
        return around(step.value, math.inf)
    anchored = [(one.value, one.anchor) for one in history if one.anchor is not None]
    if step.anchor is not None and len(anchored) >= LEAST_FOR_SLOPE:
        values, anchors = np.array(anchored).T
        if leverage := float(anchors @ anchors):
            slope = float(np.clip(values @ anchors / leverage, 0, STEEPEST))
            variance = float(np.sum((values - slope * anchors) ** 2)) / (len(values) - 1)
            error = max(math.sqrt(variance * (1 + step.anchor**2 / leverage)), own_error)
            reach = _reach(error, len(values) - 1, alpha)
            return around(step.value - slope * step.anchor, reach)
    error = max(math.sqrt(float(np.mean([one.value**2 for one in history]))), own_error)
    # How far the model follows the anchor is unknown, so the interval allows all or nothing.
    shift = (step.anchor or 0) / 2
    found = around(step.value - shift, _reach(error, len(history), alpha) + abs(shift))
    return Estimate(math.exp(step.value), found.lo, found.hi)


def _reach(error: float, steps: int, alpha: float) -> float:
    return error * float(stdtrit(max(steps * _FREEDOM_PER_STEP, 1), 1 - alpha / 2))
