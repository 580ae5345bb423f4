"""Reads energy counters over a run of calls, and over the idle time that follows it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter, sleep

from backbench_runners.sensors.meters import Meter, MeterError
from backbench_runners.timing import UNLIMITED_CALLS, time_calls
from backbench_runners.worker import wait_until_idle

_REWARM_S = 0.03
_BUSY_S = 0.15
_SETTLE_S = 0.03
_IDLE_S = 0.1
_BUSY_STEPS, _IDLE_STEPS = 5, 2  # of a counter that moves in steps
_POLL_S = 0.002


@dataclass(frozen=True)
class Window:
    energy_mj: float
    duration_s: float


@dataclass(frozen=True)
class Cycle:
    calls: int
    busy: Window
    idle: Window


def measure_cycle(meters: Sequence[Meter], call: Callable[[], object], call_s: float) -> Cycle:
    """Read the counters around calls that take about `call_s` each, and then around a rest."""
    step_s = max(meter.step_s for meter in meters)
    with contextlib.ExitStack() as stack:
        for meter in meters:
            stack.enter_context(meter.running())
        # A counter that moves in steps is waited for, during which the device would cool again.
        if not step_s and call_s < _BUSY_S:
            time_calls(call, round(_REWARM_S * 1e9), UNLIMITED_CALLS)
        busy_ns = round(max(_BUSY_S, _BUSY_STEPS * step_s) * 1e9)
        start = _reading(meters)
        calls = len(time_calls(call, busy_ns, UNLIMITED_CALLS))
        busy = _since(start, meters)
        if not wait_until_idle():
            raise MeterError("the runtime's threads keep running between calls, so it never idles")
        sleep(_SETTLE_S)
        start = _reading(meters)
        sleep(max(_IDLE_S, _IDLE_STEPS * step_s))
        return Cycle(calls, busy, _since(start, meters))


def _since(start: tuple[float, float], meters: Sequence[Meter]) -> Window:
    energy_mj, time_s = _reading(meters)
    return Window(energy_mj - start[0], time_s - start[1])


def _reading(meters: Sequence[Meter]) -> tuple[float, float]:
    """Return the counters' sum and the time, just after the slowest counter has moved."""
    slowest = max(meters, key=lambda meter: meter.step_s)
    if slowest.step_s:
        stale_mj, deadline = slowest.read_mj(), perf_counter() + 2 * slowest.step_s
        while slowest.read_mj() == stale_mj and perf_counter() < deadline:
            sleep(_POLL_S)
    return sum(meter.read_mj() for meter in meters), perf_counter()
