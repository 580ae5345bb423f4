"""Finds the highest rate whose p99 stays in a budget.

A trial of a few seconds has too few bursts of arrivals to show a p99, and one slow spell of the
machine's can fail it at any rate. So the trials only time the calls under load. The rate comes
from a long simulation of the queue with those times, in their order.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from backbench_runners.queueing import due_times_ns, poisson_gaps, simulate
from backbench_runners.timing import RateTrial

LEAST_REQUESTS = 459
"""With fewer, even a trial without a late request leaves p99 in doubt at 99% confidence."""
MOST_UTILIZATION = 0.95
"""Nearer to its capacity, a queue takes longer to settle than a process lasts."""
_LEAST_UTILIZATION = 0.005
_LEAST_TRIAL_UTILIZATION = 0.1  # so that a trial takes at most ten times as long as its calls
_SIMULATED_REQUESTS = 40_000
_TRIALS = 3
_RESOLUTION, _TRIAL_RESOLUTION = 1.005, 1.1


def p99_ns(latencies_ns: Sequence[int]) -> float:
    return float(np.quantile(latencies_ns, 0.99))


def capacity_per_s(services_ns: Sequence[int], servers: int) -> float:
    return servers * len(services_ns) * 1e9 / max(sum(services_ns), 1)


@functools.cache
def _long_run() -> list[float]:
    """Give the same arrivals to every simulation, so that a higher rate is never easier."""
    return poisson_gaps(_SIMULATED_REQUESTS, "long run")


def simulated_rate(
    services_ns: Sequence[int], servers: int, budget_ns: float, resolution: float
) -> float | None:
    """Bisect on a simulation of the queue. Return None if even the lowest load is too late."""

    def is_in_budget(rate_per_s: float) -> bool:
        due_ns = due_times_ns(_long_run(), rate_per_s, math.inf)
        return p99_ns(simulate(due_ns, services_ns, servers)[0]) <= budget_ns

    capacity = capacity_per_s(services_ns, servers)
    low, high = _LEAST_UTILIZATION * capacity, MOST_UTILIZATION * capacity
    if not is_in_budget(low):
        return None
    while high / low > resolution:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_in_budget(middle) else (low, middle)
    return low


def search(
    run_trial: Callable[[float, int], tuple[RateTrial, list[int]]],
    services_ns: Sequence[int],
    servers: int,
    budget_ns: float,
    has_time: Callable[[], bool],
) -> tuple[float | None, list[RateTrial]]:
    """Run each trial at the rate found so far. Return the last rate, if any, and the trials.

    `run_trial` takes a rate and the trial's number, and also gives the time of each call.
    `services_ns`, which are of calls made back to back, only set the first trial's rate.
    """
    least_per_s = _LEAST_TRIAL_UTILIZATION * capacity_per_s(services_ns, servers)
    trials: list[RateTrial] = []
    under_load_ns: list[int] = []
    while not trials or (len(trials) < _TRIALS and has_time()):
        known_ns = under_load_ns or services_ns
        rate_per_s = simulated_rate(known_ns, servers, budget_ns, _TRIAL_RESOLUTION)
        trial, calls_ns = run_trial(max(rate_per_s or 0, least_per_s), len(trials))
        trials.append(trial)
        under_load_ns += calls_ns
    return simulated_rate(under_load_ns, servers, budget_ns, _RESOLUTION), trials
