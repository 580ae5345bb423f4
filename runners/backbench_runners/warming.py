"""Calls a model until its calls have stopped getting faster."""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns

from backbench_runners.timing import UNLIMITED_CALLS, time_calls

_WINDOWS = 4  # in the shortest warm-up
_GAIN = 0.05
_STEADY_GAIN = 0.01  # noise seldom makes several windows in a row each faster than the last
_FIRST_GAIN = 0.10  # the first call also has costs that it alone pays, such as page faults
_STALL = 2
_SLOW_START = 5  # a runtime that was slow to start is often slow to settle too
_MOST_FOR_SLOW_START_NS = 3 * 10**9
_PATIENCE_NS = 10 * 10**9
_PATIENCE_WINDOWS = 6


@dataclass(frozen=True)
class WarmUp:
    call_ns: int
    """The median of the last calls."""
    elapsed_ns: int
    is_steady: bool
    is_sample: bool
    """Whether the last calls were as warm as those that follow will be."""


def warm_up(
    call: Callable[[], object], first_call_ns: int, known_cold_calls: int, least_ns: int
) -> WarmUp:
    """Time windows of calls until they have settled, or there is no hope of that.

    `known_cold_calls` are those after the first that the runtime is known to need.
    """
    started, calls = perf_counter_ns(), 0
    medians_ns: list[float] = [first_call_ns]
    while True:
        samples_ns = time_calls(call, least_ns // _WINDOWS, UNLIMITED_CALLS)
        now_ns, calls = statistics.median(samples_ns), calls + len(samples_ns)
        medians_ns.append(now_ns)
        elapsed_ns = perf_counter_ns() - started
        for_slow_start_ns = min(_SLOW_START * (first_call_ns - now_ns), _MOST_FOR_SLOW_START_NS)
        is_steady = _has_settled(medians_ns) and elapsed_ns >= max(least_ns, for_slow_start_ns)
        gives_up = elapsed_ns >= _PATIENCE_NS and len(medians_ns) > _PATIENCE_WINDOWS
        if calls >= known_cold_calls and (is_steady or gives_up):
            is_sample = is_steady and calls > known_cold_calls
            return WarmUp(round(now_ns), elapsed_ns, is_steady, is_sample)


def _has_settled(medians_ns: list[float]) -> bool:
    """Say whether the last window is about as fast as the one half-way back.

    Looking half-way back shows a gradual gain, which neighbouring windows would hide.
    """
    now_ns, latest = medians_ns[-1], medians_ns[-_WINDOWS:]
    if len(medians_ns) == 2:
        return abs(now_ns - medians_ns[0]) <= _FIRST_GAIN * medians_ns[0]
    # Some runtimes compile or tune in a later call, which is then far slower than one before it.
    compared = medians_ns if len(medians_ns) <= _PATIENCE_WINDOWS else latest
    if now_ns > _STALL * min(compared):
        return False
    gain = 1 - now_ns / max(medians_ns[(len(medians_ns) - 1) // 2], 1)
    keeps_falling = len(latest) == _WINDOWS and all(a > b for a, b in itertools.pairwise(latest))
    return gain <= (_STEADY_GAIN if keeps_falling else _GAIN)
