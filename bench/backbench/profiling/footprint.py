"""A worker's size over its load and first call, watched from outside."""

import contextlib
import dataclasses
import threading
import time

import psutil

from backbench.measure.engine import Contender
from backbench.measure.worker import RUNNER_SERVICE, Limits, Worker
from backbench.profiling.records import Footprint

_POLL_S = 0.002
_MOST_POINTS = 400


def watch(contender: Contender, limits: Limits) -> Footprint:
    points: list[tuple[float, float]] = []
    done = threading.Event()
    with Worker(RUNNER_SERVICE, limits, contender.python) as worker:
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
            worker.call("open", runner=contender.runner)
            load_starts_ms = now_ms()
            worker.call("load", spec=dataclasses.asdict(contender.spec))
            call_starts_ms = now_ms()
            worker.call("infer", inputs=contender.inputs, outputs=None)
        finally:
            done.set()
            poller.join()
        peak_mib = worker.call("memory")["peak_rss_mib"]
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
