"""Follows a worker's memory from outside."""

import contextlib
import threading
import time
from pathlib import Path

import psutil

from backbench.backends.workspace import Limits
from backbench.measure.loadable import Loadable
from backbench.records.profiles import Footprint

_POLL_S = 0.002
_MOST_POINTS = 400


def watch_footprint(loadable: Loadable, inputs: Path, limits: Limits) -> Footprint:
    """Watch a worker's size from outside, over its load and its first call."""
    points: list[tuple[float, float]] = []
    done = threading.Event()
    with loadable.runtime.start(limits) as worker:
        started = time.perf_counter()

        def now_ms() -> float:
            return (time.perf_counter() - started) * 1e3

        def poll() -> None:
            with contextlib.suppress(psutil.Error):
                while True:
                    is_last = done.wait(_POLL_S)
                    points.append((now_ms(), worker.rss_mib()))
                    if is_last:
                        return

        (poller := threading.Thread(target=poll)).start()
        try:
            worker.wait_until_ready()
            load_starts_ms = now_ms()
            worker.remote.load(loadable.spec)
            call_starts_ms = now_ms()
            worker.remote.infer(inputs)
        finally:
            done.set()
            poller.join()
        peak_mib = worker.remote.readings().peak_rss_mib
    stride = len(points) // _MOST_POINTS + 1
    kept = [
        max(points[at : at + stride], key=lambda p: p[1]) for at in range(0, len(points), stride)
    ]
    return Footprint(
        times_ms=[round(ms, 1) for ms, _ in kept],
        rss_mib=[round(mib, 1) for _, mib in kept],
        load_starts_ms=load_starts_ms,
        call_starts_ms=call_starts_ms,
        peak_rss_mib=peak_mib,
    )
