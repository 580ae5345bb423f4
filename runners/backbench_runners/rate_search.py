"""Finds the highest rate whose p99 stays in a budget, by running rates and bisecting."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from backbench_runners.queueing import due_times_ns, poisson_gaps, simulate
from backbench_runners.timing import RateTrial

LEAST_REQUESTS = 459
"""With fewer, even a trial without a late request leaves p99 in doubt at 99% confidence."""
MOST_UTILIZATION = 0.95
"""Nearer to its capacity, a queue takes longer to settle than a trial lasts."""
_LEAST_UTILIZATION = 0.005
_SIMULATED_REQUESTS = 20_000
_STRETCHES = 25
_FIRST_STEP, _LONGEST_STEP = 1.06, 4.0
_RESOLUTION = 1.035


def p99_ns(latencies_ns: Sequence[int]) -> float:
    return float(np.quantile(latencies_ns, 0.99))


def capacity_per_s(services_ns: Sequence[int], servers: int) -> float:
    return servers * len(services_ns) * 1e9 / max(sum(services_ns), 1)


def _simulated_p99_ns(
    gaps: Sequence[float], rate_per_s: float, services_ns: Sequence[int], servers: int
) -> float:
    return p99_ns(simulate(due_times_ns(gaps, rate_per_s, math.inf), services_ns, servers)[0])


def guess_rate(services_ns: Sequence[int], servers: int, budget_ns: float) -> float:
    """Bisect on a long simulation of the queue."""
    gaps, capacity = (
        poisson_gaps(_SIMULATED_REQUESTS, "guess"),
        capacity_per_s(services_ns, servers),
    )
    low, high = 0.1 * capacity, MOST_UTILIZATION * capacity
    while high / low > 1.01:
        middle = math.sqrt(low * high)
        if _simulated_p99_ns(gaps, middle, services_ns, servers) <= budget_ns:
            low = middle
        else:
            high = middle
    return low


def typical_gaps(
    count: int, rate_per_s: float, services_ns: Sequence[int], servers: int, *seed: object
) -> list[float]:
    """Choose the stretch of Poisson arrivals whose simulated p99 is nearest to the long run's.

    Most short stretches miss the rare bursts that decide p99, and would give too high a rate.
    """

    def tail_ns(gaps: Sequence[float]) -> float:
        return _simulated_p99_ns(gaps, rate_per_s, services_ns, servers)

    long_run_ns = tail_ns(poisson_gaps(_SIMULATED_REQUESTS, "guess"))
    stretches = (poisson_gaps(count, *seed, number) for number in range(_STRETCHES))
    return min(stretches, key=lambda gaps: abs(tail_ns(gaps) - long_run_ns))


def search(
    run_trial: Callable[[float], RateTrial],
    guess_per_s: float,
    capacity: float,
    has_time: Callable[[], bool],
) -> tuple[float | None, list[RateTrial]]:
    """Step away from the guess until one rate passes and one fails, and then bisect.

    A rate may pass in a lucky spell of the machine's, so the highest must pass twice, and is
    lowered until it does. Return that rate, if there is one, and all trials.
    """
    passed, failed = 0.0, math.inf
    rate, step, trials = guess_per_s, _FIRST_STEP, []
    while rate >= _LEAST_UTILIZATION * capacity:
        trials.append(run_trial(rate))
        passed, failed = (rate, failed) if trials[-1].is_in_budget else (passed, rate)
        if failed <= passed * _RESOLUTION or not has_time():
            break
        if passed and failed < math.inf:
            rate = math.sqrt(passed * failed)
        else:
            rate = rate * step if passed else rate / step
            step = min(step**2, _LONGEST_STEP)
    step = _RESOLUTION
    while passed >= _LEAST_UTILIZATION * capacity and has_time():
        trials.append(run_trial(passed))
        if trials[-1].is_in_budget:
            break
        passed, step = passed / step, min(step**2, _LONGEST_STEP)
    in_budget = (trial.rate_per_s for trial in trials if trial.is_in_budget)
    return max((rate for rate in in_budget if rate <= passed), default=None), trials
