"""Checks what the harness adds to a call's time, and whose memory it counts."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import TensorProto

from backbench.models.builtin.graph import Builder
from backbench_runners.timing import time_calls
from benchmarks.common import Finding, run_here

_CALLS = 10**6


def overhead(folder: Path) -> Iterator[Finding]:
    started = time.perf_counter_ns()
    samples_ns = time_calls(lambda: None, 10**12, _CALLS)
    whole_ns = (time.perf_counter_ns() - started) / _CALLS
    timed_ns = statistics.median(samples_ns)
    measured = f"an empty call is timed at {timed_ns:.0f} ns, and its turn takes {whole_ns:.0f} ns"
    yield Finding("the harness adds under 2 µs to a call", measured, whole_ns < 2000)


def memory(folder: Path) -> Iterator[Finding]:
    small, large = _peak_mib(folder, 1), _peak_mib(folder, 513)
    yield Finding("512 MiB for one call shows", f"{large - small:+.0f} MiB", large - small > 500)
    ballast = np.ones(2**30, np.uint8)
    growth = _peak_mib(folder, 1) - small
    yield Finding(f"a {ballast.size >> 30} GiB parent doesn't", f"{growth:+.0f} MiB", growth < 10)


def _peak_mib(folder: Path, temporary_mib: int) -> float:
    graph = Builder("allocates")
    x = graph.input("x", TensorProto.FLOAT, [1, 2**18])
    graph.op("", "ReduceMax", graph.op("", "Tile", x, graph.ints("", temporary_mib, 1)), axes=[1])
    graph.output("y", [temporary_mib, 1])
    graph.save(path := folder / "allocates.onnx")
    peak_mib = run_here(path).peak_rss_mib
    assert peak_mib is not None
    return peak_mib
