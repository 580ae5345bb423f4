"""The energy of a call above idle, from cycles of calls and rest."""

import math
import statistics
from collections.abc import Sequence

from backbench.stats.intervals import Estimate
from backbench_runners.sensors.energy import Cycle

LEAST_CYCLES = 3


def idle_power_w(cycles: Sequence[Cycle]) -> float:
    return sum(c.idle.energy_mj for c in cycles) / sum(c.idle.duration_s for c in cycles) / 1e3


def above_idle_mj(cycles: Sequence[Cycle]) -> Estimate | None:
    """Give the mean over the cycles with its 95% interval, or None if that includes zero.

    Each cycle is set against its own rest, so that a slow drift of the idle power cancels.
    """
    from scipy.special import stdtrit  # a slow import, which a run without counters doesn't need

    each_mj = [
        (c.busy.energy_mj - c.idle.energy_mj * c.busy.duration_s / c.idle.duration_s) / c.calls
        for c in cycles
    ]
    mean_mj, count = statistics.fmean(each_mj), len(each_mj)
    margin_mj = float(stdtrit(count - 1, 0.975)) * statistics.stdev(each_mj) / math.sqrt(count)
    if mean_mj <= margin_mj:
        return None
    return Estimate(mean_mj, mean_mj - margin_mj, mean_mj + margin_mj)
