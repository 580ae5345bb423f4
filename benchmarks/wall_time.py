"""Checks how long the commands take, from a cold cache and again from a warm one."""

import statistics
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx import TensorProto

from backbench.models.builtin.graph import Builder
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


def tiny_model(folder: Path) -> Iterator[Finding]:
    graph = Builder("tiny")
    x = graph.input("x", TensorProto.FLOAT, [64, 64])
    graph.op("", "MatMul", x, x)
    graph.output("y", [64, 64])
    graph.save(folder / "tiny.onnx")
    flags = ("tiny.onnx", "--quick", "-p", "fp32", "-t", "onnxruntime:cpu", "-t", "openvino:cpu")
    cold_s, *warm_s = timeit.repeat(lambda: backbench(folder, "run", *flags), number=1, repeat=6)
    measured = f"{cold_s:.1f} s cold, and {statistics.median(warm_s):.1f} s warm"
    yield Finding("a tiny model on two runtimes within 5 s", measured, max(cold_s, *warm_s) <= 5)


def quick_suite(folder: Path) -> Iterator[Finding]:
    (cold_s, _), (warm_s, rows) = (_suite(folder, "--quick") for _ in range(2))
    measured = f"{warm_s:.0f} s, and {cold_s:.0f} s cold; {len(rows)} cases"
    yield Finding("quick suite within 45 s", measured, warm_s <= 45)


def default_suite(folder: Path) -> Iterator[Finding]:
    (cold_s, _), (warm_s, rows) = (_suite(folder) for _ in range(2))
    measured = [row for row in rows if row["timing"] == "measured"]
    widths = [
        (row["latency_hi_ms"] - row["latency_lo_ms"]) / row["latency_ms"]
        for row in measured
        if row["latency_lo_ms"]
    ]
    is_whole = len(widths) == len(measured) and {row["case_id"] for row in rows} >= _MUST_INCLUDE
    text = (
        f"{warm_s:.0f} s, and {cold_s:.0f} s cold; {len(rows)} cases, whose intervals have a "
        f"median width of {statistics.median(widths):.1%}"
    )
    yield Finding("default suite within 300 s", text, warm_s <= 300 and is_whole)
    yield from idle_time.shares(folder)


def _suite(folder: Path, *flags: str) -> tuple[float, list[dict[str, Any]]]:
    started = time.perf_counter()
    rows = cases(folder, "--report", "reports", *flags)
    return time.perf_counter() - started, [row for row in rows if row["latency_ms"]]
