"""A small suite that a target must pass before its numbers deserve trust."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto

from backbench import targets
from backbench.errors import listing
from backbench.measure.run import Settings, run
from backbench.measure.worker import Limits
from backbench.models.workloads.graph import Graph, Weight, seeded
from backbench.scenario.selection import Selection
from backbench.stats import accuracy
from backbench.store.records import Row
from backbench_runners.service import read_tensors

_SIDE, _ENDS, _HIDDEN_LAYERS = 32, 8, 4
# The inputs, outputs and layers are the same at each width, so only the arithmetic grows. A large
# GPU needs the last before that shows through the cost of a call.
_WIDTHS = (96, 288, 1152)
_LEAST_GROWTH = 2.0
# An SQNR above its band means that a finer precision ran than the one that was named.
_SQNR_DB = {
    "fp32": (90, 200),
    "tf32": (50, 90),
    "fp16": (30, 90),
    "bf16": (30, 60),
    "int8-weights": (28, 55),
    "int8": (15, 50),
    "int16": (28, 55),
    "dual-int16": (55, 110),
}
_DECLINED = ("precision_unsupported", "precision_fallback")


@dataclass(frozen=True)
class Check:
    target: str
    precision: str
    check: str
    passed: bool | None
    """None where it does not apply, or the runtime hides the answer."""
    found: str


def check_target(
    target: str, precisions: list[str], pythons: dict[str, str], folder: Path
) -> Iterator[Check]:
    def measure(width: int, names: list[str]) -> list[Row]:
        path = folder / str(width) / "conformance.onnx"
        if not path.exists():
            path.parent.mkdir()
            _graph(width).save(path)
        chosen = Selection(
            scenarios=[str(path)], targets=[target], precisions=names, quick=True, pythons=pythons
        )
        settings = Settings(results=folder, limits=Limits(), save_outputs=folder)
        return [case.row for case in run(chosen, settings).cases]

    rows = measure(_WIDTHS[0], [name for name in precisions if name in _SQNR_DB] or ["fp32"])
    for row in rows:
        yield from _check_row(row)
    timed = [row for row in rows if row.latency_ms]
    if not timed:
        yield Check(target, "", "runs", False, "no precision ran as asked")
    elif not timed[0].is_estimated:
        yield _check_growth(timed[0], lambda width: measure(width, [timed[0].precision])[0])


def _layers(width: int) -> list[Weight]:
    sizes = [_ENDS, *[width] * (_HIDDEN_LAYERS + 1), _ENDS]
    return [
        seeded(f"/{index}/weight", (out, fan_in, 3, 3), (2 / 9 / fan_in) ** 0.5)
        for index, (fan_in, out) in enumerate(itertools.pairwise(sizes))
    ]


def _graph(width: int) -> Graph:
    graph, shape = Graph("conformance"), [1, _ENDS, _SIDE, _SIDE]
    x = graph.input("x", TensorProto.FLOAT, shape)
    for index, weight in enumerate(_layers(width)):
        x = graph.op("", "Relu", x) if index else x
        x = graph.op("", "Conv", x, weight, kernel_shape=[3, 3], pads=[1] * 4)
    graph.output("y", shape)
    return graph


def _expected(x: NDArray[Any]) -> NDArray[np.float64]:
    """In NumPy and float64, so that it owes nothing to any runtime."""
    y = x[0].astype(np.float64)
    for index, weight in enumerate(_layers(_WIDTHS[0])):
        padded = np.pad(np.maximum(y, 0) if index else y, ((0, 0), (1, 1), (1, 1)))
        windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
        y = np.tensordot(weight.values(), windows, axes=((1, 2, 3), (0, 3, 4)))
    return np.expand_dims(y, 0)


def _check_row(row: Row) -> Iterator[Check]:
    def result(check: str, passed: bool | None, found: str) -> Check:
        return Check(row.target, row.precision, check, passed, found)

    if row.latency_ms is None or not row.outputs_file:
        # A precision that the target declines is reported as such by every run: nothing is wrong.
        yield result("runs", None if row.reason_code in _DECLINED else False, row.reason or "")
        return
    saved = read_tensors(row.outputs_file)
    sqnr_db = accuracy.compare(saved["y"], _expected(saved["x"])).sqnr_db
    least_db, most_db = _SQNR_DB[row.precision]
    yield result("outputs", sqnr_db >= least_db, f"SQNR {sqnr_db:.0f} dB, of at least {least_db}")
    if sqnr_db > most_db:
        yield result("precision", False, f"too exact: {row.precision} is at most {most_db} dB")
    else:
        yield result(
            "precision", *_read_back(row.ran_precision, row.precision_share, row.precision)
        )
    passed, found = _read_back(row.ran_device, row.device_share, targets.device_of(row.target))
    yield result("device", passed, listing(filter(None, (found, row.device_kind))))


def _read_back(ran: str | None, share: float | None, asked: str) -> tuple[bool | None, str]:
    if share is None:
        return None, "the runtime doesn't say"
    return ran == asked and share >= 0.9, f"{share:.0%} {asked}"


def _check_growth(small: Row, measure: Callable[[int], Row]) -> Check:
    """A runner that doesn't wait for its device takes the same time, whatever the work."""
    for width in _WIDTHS[1:]:
        large = measure(width)
        if not (large.latency_ms and small.latency_ms and large.gmacs and small.gmacs):
            return Check(small.target, small.precision, "time", False, large.reason or "")
        growth = large.latency_ms / small.latency_ms
        found = f"{large.gmacs / small.gmacs:.0f}× the work takes {growth:.1f}× the time"
        if growth >= _LEAST_GROWTH:
            break
    return Check(small.target, small.precision, "time", growth >= _LEAST_GROWTH, found)
