"""Checks how long the commands take, from a cold cache."""

import statistics
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

from benchmarks import idle_time
from benchmarks.common import Finding, backbench, cases

_MUST_INCLUDE = {
    "vae-decoder/openvino:cpu/fp32/side=64",
    "vae-decoder/openvino:cpu/int8/side=64",
    "text-encoder/onnxruntime:cpu/fp32/seq=256",
    "text-encoder/openvino:cpu/fp32/seq=256",
    "action-dit-170m/openvino:cpu/fp32/fixed",
}


def help_page(folder: Path) -> Iterator[Finding]:
    seconds = statistics.median(timeit.repeat(lambda: backbench(folder, "--help"), number=1))
    yield Finding("`--help` under 0.3 s", f"{seconds:.2f} s", seconds < 0.3)


def quick_suite(folder: Path) -> Iterator[Finding]:
    seconds, timed = _suite(folder, "--quick")
    yield Finding("quick suite within 90 s", f"{seconds:.0f} s, {len(timed)} cases", seconds <= 90)


def default_suite(folder: Path) -> Iterator[Finding]:
    seconds, timed = _suite(folder)
    measured = f"{seconds:.0f} s, {len(timed)} cases"
    yield Finding("default suite within 600 s", measured, seconds <= 600 and timed >= _MUST_INCLUDE)
    yield from idle_time.shares(folder)


def _suite(folder: Path, *flags: str) -> tuple[float, set[str]]:
    started = time.perf_counter()
    rows = cases(folder, "--report", "reports", *flags)
    return time.perf_counter() - started, {row["case_id"] for row in rows if row["latency_ms"]}
