"""The one timing loop."""

import gc
from collections.abc import Callable
from time import perf_counter_ns


def time_calls(call: Callable[[], object], duration_ns: int, max_calls: int) -> list[int]:
    """Time one call, and more until the duration or the count is reached."""
    samples_ns = []
    collecting = gc.isenabled()
    gc.disable()
    try:
        deadline = perf_counter_ns() + duration_ns
        for _ in range(max_calls):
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
