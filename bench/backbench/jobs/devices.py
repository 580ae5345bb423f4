"""Finds which targets are usable here, and checks that each runs a known model as it says."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits, Workspace
from backbench.errors import BackbenchError, CaseError
from backbench.jobs.run import Settings, run
from backbench.machine import describe_machine
from backbench.measure import fork_server
from backbench.measure.helpers import HelperPool, open_workspace
from backbench.measure.probe import Probe
from backbench.models.builtin.graph import Builder, Weight, seeded
from backbench.models.cache import Cache
from backbench.precisions import with_weights
from backbench.records.row import Record, Row
from backbench.records.schema import Machine, Selection
from backbench.stats import accuracy
from backbench.targets import device_of
from backbench.wording import listing
from backbench_runners.protocol import ANY_DEVICE
from backbench_runners.tensor_files import read_tensors

_SIDE, _ENDS, _HIDDEN_LAYERS = 32, 8, 4
# The inputs, outputs and layers are the same at each width, so only the arithmetic grows. A large
# GPU needs the last before that shows through the cost of a call.
_WIDTHS = (96, 288, 1152)
_LEAST_GROWTH = 2.0
_DECLINED = ("precision_unsupported", "precision_fallback")


class Device(Record):
    target: str
    usable: bool
    name: str | None = None
    runtime_version: str | None = None
    precisions: list[str] | None = None
    reason_code: str | None = None
    reason: str | None = None


def list_devices(selection: Selection) -> list[Device]:
    """Describe the selection's targets, or else all. This works without a writable cache."""
    helpers = HelperPool(Limits())
    with tempfile.TemporaryDirectory() as scratch, fork_server.preloading():
        probe = Probe(Workspace(Cache(), Path(scratch), helpers, {}), selection)
        try:
            targets = selection.targets or [
                *probe.usable_targets(with_emulated=True),
                *installed().targets,
            ]
            return [_describe(target, probe) for target in dict.fromkeys(targets)]
        finally:
            helpers.stop()


def _describe(target: str, probe: Probe) -> Device:
    try:
        facts = probe.usable_runtime(target).facts
    except CaseError as error:
        return Device(target=target, usable=False, reason_code=error.code, reason=error.reason)
    return Device(
        target=target,
        usable=True,
        name=facts.devices[device_of(target)],
        runtime_version=facts.version,
        precisions=probe.precisions(target),
    )


@dataclass(frozen=True)
class Check:
    target: str
    precision: str
    check: str
    passed: bool | None
    """The verdict, or None if the check does not apply or the runtime hides the answer."""
    found: str


class Conformance(Record):
    machine: Machine
    versions: dict[str, str]
    devices: list[Device]
    checks: list[Check]


def check_devices(selection: Selection, activity: Callable[[str], None]) -> Conformance:
    devices, checks = list_devices(selection), list[Check]()
    if not (usable := [device for device in devices if device.usable]):
        causes = (f"{device.target}: {device.reason}" for device in devices)
        raise BackbenchError("\n".join(["nothing could be checked", *causes]))
    with open_workspace(activity=activity) as workspace, tempfile.TemporaryDirectory() as folder:
        for device in usable:
            activity(f"checking {device.target}")
            precisions = device.precisions or []
            checks += check_target(device.target, precisions, selection.pythons, Path(folder))
        machine = describe_machine(workspace.cache)
    return Conformance(machine=machine, versions=workspace.versions, devices=devices, checks=checks)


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
        return run(chosen, Settings(results=folder, save_outputs=folder)).rows

    known = [name for name in precisions if installed().precisions[name].sqnr_db]
    rows = measure(_WIDTHS[0], known or ["fp32"])
    if rows[0].reason_code == "format_unsupported":  # the suite's model is in ONNX
        yield Check(target, "", "runs", None, rows[0].reason or "")
        return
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


def _graph(width: int) -> Builder:
    graph, shape = Builder("conformance"), [1, _ENDS, _SIDE, _SIDE]
    x = graph.input("x", TensorProto.FLOAT, shape)
    for index, weight in enumerate(_layers(width)):
        x = graph.op("", "Relu", x) if index else x
        x = graph.op("", "Conv", x, weight, kernel_shape=[3, 3], pads=[1] * 4)
    graph.output("y", shape)
    return graph


def _expected(x: NDArray[Any]) -> NDArray[np.float64]:
    """Compute the model's output in NumPy and float64, so that no runtime has a part in it."""
    y = x[0].astype(np.float64)
    for index, weight in enumerate(_layers(_WIDTHS[0])):
        padded = np.pad(np.maximum(y, 0) if index else y, ((0, 0), (1, 1), (1, 1)))
        windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
        y = np.tensordot(weight.values(), windows, axes=((1, 2, 3), (0, 3, 4)))
    return np.expand_dims(y, 0)


def _check_row(row: Row) -> Iterator[Check]:
    result = partial(Check, row.target, row.precision)
    if row.latency_ms is None or not row.outputs_file:
        # A precision that the target declines is reported as such by every run: nothing is wrong.
        yield result("runs", None if row.reason_code in _DECLINED else False, row.reason or "")
        return
    saved = read_tensors(Path(row.outputs_file))
    sqnr_db = accuracy.compare(saved["y"], _expected(saved["x"])).sqnr_db
    least_db, most_db = installed().precisions[row.precision].sqnr_db or (0, 0)
    yield result("outputs", sqnr_db >= least_db, f"SQNR {sqnr_db:.0f} dB, of at least {least_db}")
    if sqnr_db > most_db:
        yield result("precision", False, f"too exact: {row.precision} is at most {most_db} dB")
    elif row.precision_share is None and with_weights(row.stored_weights or "") == row.precision:
        yield result("precision", True, f"{row.stored_weights} weights")
    else:
        passed, found = _read_back(row.ran_precision, row.precision_share, row.precision)
        yield result("precision", passed, found)
    passed, found = _read_back(row.ran_device, row.device_share, device_of(row.target))
    if device_of(row.target) == ANY_DEVICE and row.ran_device:
        passed, found = True, f"most on {row.ran_device}"
    yield result("device", passed, listing(filter(None, (found, row.device_kind))))


def _read_back(ran: str | None, share: float | None, asked: str) -> tuple[bool | None, str]:
    if share is None:
        return None, "the runtime doesn't say"
    return ran == asked and share >= 0.9, f"{share:.0%} {asked}"


def _check_growth(small: Row, measure: Callable[[int], Row]) -> Check:
    """Check that more work takes more time, which fails if a runner doesn't wait for its device."""
    for width in _WIDTHS[1:]:
        large = measure(width)
        if not (large.latency_ms and small.latency_ms and large.gmacs and small.gmacs):
            return Check(small.target, small.precision, "time", False, large.reason or "")
        growth = large.latency_ms / small.latency_ms
        found = f"{large.gmacs / small.gmacs:.0f}× the work takes {growth:.1f}× the time"
        if growth >= _LEAST_GROWTH:
            break
    return Check(small.target, small.precision, "time", growth >= _LEAST_GROWTH, found)
