"""Serves requests from one queue as they fall due, and simulates the same queue.

No thread hands out requests, and none spins. A free server takes the next request and sleeps until
it is due. Each server keeps the time at which it would be free had it woken punctually, so a
sleep's usual overshoot is charged to no request. Any longer delay is a stall, and counts.
"""

import gc
import heapq
import itertools
import random
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from backbench_runners.protocol import StatefulCall
from backbench_runners.timing import QueueTotals
from backbench_runners.workloads import Call

# Before Python 3.11, a sleep on Windows ends on a timer that ticks at 64 Hz.
OVERSHOOT_NS = (17 if sys.platform == "win32" and sys.version_info < (3, 11) else 2) * 10**6
_SHORT_SLEEP_NS = 4 * 10**6


def _sleep_until(due_ns: int) -> None:
    """Sleep in ever shorter steps, because macOS overshoots in proportion to a sleep's length."""
    while (left_ns := due_ns - time.perf_counter_ns()) > 0:
        time.sleep((left_ns if left_ns < _SHORT_SLEEP_NS else left_ns / 2) / 1e9)


@dataclass(frozen=True)
class Clock:
    now_ns: Callable[[], int] = time.perf_counter_ns
    sleep_until: Callable[[int], None] = _sleep_until


def poisson_gaps(count: int, *seed: object) -> list[float]:
    """Draw the gaps between arrivals at a rate of 1."""
    generator = random.Random(repr(seed))
    return [generator.expovariate(1) for _ in range(count)]


def due_times_ns(gaps: Sequence[float], rate_per_s: float, longest_gap_ns: float) -> list[int]:
    """Scale gaps to a rate. The caller names a gap in which any queue empties; none is longer."""
    gaps_ns = (round(min(gap * 1e9 / rate_per_s, longest_gap_ns)) for gap in gaps)
    return list(itertools.accumulate(gaps_ns))


def simulate(
    due_ns: Sequence[int], services_ns: Sequence[int], servers: int
) -> tuple[list[int], list[int]]:
    """Return the latencies, and each server's backlog at the last arrival. Services repeat."""
    free_ns, latencies_ns = [0] * servers, []
    for due, service in zip(due_ns, itertools.cycle(services_ns)):
        end = max(due, free_ns[0]) + service
        heapq.heapreplace(free_ns, end)
        latencies_ns.append(end - due)
    return latencies_ns, [max(free - due_ns[-1], 0) for free in free_ns]


@dataclass(frozen=True)
class Served:
    latencies_ns: list[int]
    """From when each request was due until its call ended, in the order of arrival."""
    totals: QueueTotals
    backlog_ns: list[int]
    """How long after the last arrival each server was busy."""
    occupied_ns: list[int]
    """How long each request kept its server from the next, with any stall before its call."""


def serve(
    calls: Sequence[Call],
    due_ns: Sequence[int],
    backlog_ns: Sequence[int],
    longest_wait_ns: float,
    clock: Clock,
) -> Served:
    """Serve requests in order, with a server for each call, until one has waited too long.

    A model's state is reset after each call. That delays the next request only if it is waiting.
    """
    waiting, lock, stop = iter(enumerate(due_ns)), threading.Lock(), threading.Event()
    done: list[tuple[int, int, int, int, int]] = []
    for call in calls:
        if isinstance(call, StatefulCall):
            call.reset()
    origin_ns = clock.now_ns() - min(backlog_ns)  # the backlog's work was done in the last turn

    def server(call: Call, free_ns: int) -> int:
        run, reset = (call.run, call.reset) if isinstance(call, StatefulCall) else (call, None)
        try:
            while not stop.is_set():
                with lock:
                    number, due = next(waiting, (-1, 0))
                if number < 0:
                    break
                clock.sleep_until(origin_ns + due)
                start = clock.now_ns()
                run()
                service = busy = clock.now_ns() - start
                if reset:
                    reset()
                    busy = clock.now_ns() - start
                began = max(due, free_ns, start - origin_ns - OVERSHOOT_NS)
                occupied = began + busy - max(due, free_ns)
                free_ns = began + busy
                done.append((number, began - due + service, service, busy, occupied))
                if began - due > longest_wait_ns:
                    break
        finally:
            stop.set()  # the others still serve the requests that they have taken
        return max(free_ns - due_ns[-1], 0)

    collecting = gc.isenabled()
    gc.disable()
    try:
        if len(calls) == 1:  # some runtimes must be called from the thread that loaded the model
            left_ns = [server(calls[0], backlog_ns[0])]
        else:
            with ThreadPoolExecutor(len(calls)) as pool:
                left_ns = list(pool.map(server, calls, backlog_ns))
    finally:
        if collecting:
            gc.enable()
    _, latencies, services, busy, occupied = zip(*sorted(done), strict=True)
    totals = QueueTotals(sum(services), sum(busy), max(busy), len(due_ns) - len(done))
    return Served(list(latencies), totals, left_ns, list(occupied))
