"""The one timing loop."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter_ns

from backbench_runners.protocol import StatefulCall

UNLIMITED_CALLS = 10**9


@dataclass(frozen=True)
class RateTrial:
    """One rate that a search for the highest rate has run."""

    rate_per_s: float
    p99_ms: float | None
    requests: int
    is_in_budget: bool


@dataclass(frozen=True)
class QueueTotals:
    """What a turn of arriving requests shows besides their latencies."""

    service_ns: int
    """The time of all calls together."""
    busy_ns: int
    """The same, with the resets of a model's state."""
    longest_busy_ns: int
    unserved: int
    """How many requests were given up because the queue had grown too long."""
    trials: tuple[RateTrial, ...] = ()


@dataclass(frozen=True)
class Block:
    """The samples that one case took in one turn. Run records store it as it is."""

    process: int
    round: int
    samples_ns: list[int]
    calls_per_s: float | None = None
    """For a case under load, the rate of all its requests together, or the highest that it found.

    A rate that was only offered is no result, and is not kept here.
    """
    disturbance: float | None = None
    """How long its threads waited for a core, as a share of the turn, where the system says."""
    queue: QueueTotals | None = None
    laps_ns: dict[str, list[int]] | None = None
    """For a generation or a pipeline: the named portions of each sample."""


def time_calls(call: Callable[[], object], duration_ns: int, max_calls: int) -> list[int]:
    """Time one call, and more until the duration or the count is reached.

    A model's state is reset before each call. That counts towards the duration, but no sample.
    """
    samples_ns = []
    repeats: Iterable[object] = range(max_calls)
    if isinstance(call, StatefulCall):
        repeats = _resets(call, max_calls)
        call = call.run
    collecting = gc.isenabled()
    gc.disable()
    try:
        deadline = perf_counter_ns() + duration_ns
        for _ in repeats:
            start = perf_counter_ns()
            call()
            end = perf_counter_ns()
            samples_ns.append(end - start)
            if end >= deadline:
                break
    finally:
        if collecting:
            gc.enable()
    return samples_ns


def _resets(call: StatefulCall, count: int) -> Iterator[object]:
    """Reset the state at each step of the loop, so that other calls pay for no test in it."""
    return (call.reset() for _ in range(count))


def time_concurrently(
    calls: Sequence[Callable[[], object]], rewarm_ns: int, duration_ns: int, max_calls: int
) -> tuple[list[int], float]:
    """Loop each call in a thread. Return the samples, and the calls per second of them all.

    Every loop runs before any is timed, and until all are done, so each sample had the full load.
    The rate includes the resets of a model's state. One request's reset leaves more of the device
    to the others, so taking that time out would give a rate that the device never reached.
    """
    warm, done = ([threading.Event() for _ in calls] for _ in range(2))

    def loop(at: int) -> tuple[list[int], float]:
        call = calls[at]
        try:
            time_calls(call, rewarm_ns, UNLIMITED_CALLS)
            warm[at].set()
            while not all(one.is_set() for one in warm):
                call()
            start = perf_counter_ns()
            samples_ns = time_calls(call, duration_ns, max(max_calls // len(calls), 1))
            rate = len(samples_ns) * 1e9 / (perf_counter_ns() - start)
        finally:
            warm[at].set()
            done[at].set()
        while not all(one.is_set() for one in done):
            call()
        return samples_ns, rate

    gc.disable()
    try:
        with ThreadPoolExecutor(len(calls)) as pool:
            loops = list(pool.map(loop, range(len(calls))))
    finally:
        gc.enable()
    return [ns for samples_ns, _ in loops for ns in samples_ns], sum(rate for _, rate in loops)
