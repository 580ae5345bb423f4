"""Finds out what each target can do here, before any large model is prepared for it."""

import contextlib
import dataclasses
import functools
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from onnx import TensorProto

from backbench import targets
from backbench.errors import CaseError
from backbench.measure.worker import RUNNER_SERVICE, Limits, Worker
from backbench.models.convert import floats
from backbench.models.workloads.graph import Graph, seeded
from backbench.precisions import PRECISIONS
from backbench.stats.placement import Shares, shares
from backbench_runners.protocol import Kernel, LoadSpec
from backbench_runners.service import write_tensors

_CANARY_SHAPE = [1, 32, 32, 32]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Backend:
    runner: str
    python: str
    version: str
    formats: list[str]
    devices: dict[str, str]


def _remembered(method: Callable[..., _T]) -> Callable[..., _T]:
    """Like functools.cache, but a CaseError is an answer too."""

    @functools.wraps(method)
    def ask(self: "Probe", *question: str) -> _T:
        key = (method.__name__, *question)
        if key not in self.answers:
            try:
                self.answers[key] = method(self, *question)
            except CaseError as error:
                self.answers[key] = error
                if error.code in ("crash", "timeout"):
                    self.rest()
        if isinstance(answer := self.answers[key], CaseError):
            raise answer
        return cast(_T, answer)

    return ask


class Probe:
    """Asks a worker per backend, since the parent never loads a runner."""

    def __init__(self, scratch: Path, pythons: dict[str, str]) -> None:
        self._scratch, self._pythons = scratch, pythons
        self._workers: dict[tuple[str, str], tuple[Worker, Backend]] = {}
        self.answers: dict[tuple[str, ...], object] = {}

    def usable_targets(self) -> list[str]:
        found = []
        for name in targets.runners():
            with contextlib.suppress(CaseError):
                found += [
                    f"{name}:{device}" for device in self._backend(name, sys.executable).devices
                ]
        return list(dict.fromkeys([*found, *self._pythons]))

    @_remembered
    def backend(self, target: str) -> Backend:
        """Raises CaseError, with the cause and the fix, where the target is not usable."""
        address, device = self._address(target), targets.device_of(target)
        backend = self._backend(*address)
        if device not in backend.devices:
            reason = self._connect(*address)[0].call("explain_missing", device=device)
            raise CaseError("device_missing", reason)
        return backend

    @_remembered
    def recipe(self, target: str, precision: str) -> str:
        """Raises CaseError where the target can't really run the precision."""
        formats = self.backend(target).formats
        worker, _ = self._connect(*self._address(target))
        try:
            recipe = str(
                worker.call("recipe", device=targets.device_of(target), precision=precision)
            )
        except CaseError as error:
            raise (
                CaseError("precision_unsupported", error.reason) if error.skips else error
            ) from None
        if precision in ("fp16", "bf16") and "onnx" in formats:
            self._try_canaries(worker, target, precision, recipe)
        return recipe

    def precisions(self, target: str) -> list[str]:
        found = []
        for precision in PRECISIONS:
            with contextlib.suppress(CaseError):
                self.recipe(target, precision)
                found.append(precision)
        return found

    def rest(self) -> None:
        while self._workers:
            self._workers.popitem()[1][0].close()

    def _address(self, target: str) -> tuple[str, str]:
        return targets.backend_of(target), self._pythons.get(target, sys.executable)

    @_remembered
    def _backend(self, name: str, python: str) -> Backend:
        return self._connect(name, python)[1]

    def _connect(self, name: str, python: str) -> tuple[Worker, Backend]:
        if name not in targets.runners():
            raise CaseError("runner_missing", f"this version of backbench has no {name} runner")
        if (name, python) not in self._workers:
            runner, worker = targets.runners()[name], Worker(RUNNER_SERVICE, Limits(120), python)
            try:
                facts = worker.call("open", runner=runner)
                backend = Backend(runner, python, devices=worker.call("devices"), **facts)
            except CaseError as error:
                worker.close()
                if error.code == "runtime_missing":
                    fix = f"`pip install {targets.PACKAGES.get(name, name)}`"
                    raise CaseError(error.code, f"{error.reason}; {fix}") from error
                raise
            self._workers[name, python] = worker, backend
        return self._workers[name, python]

    def _try_canaries(self, worker: Worker, target: str, precision: str, recipe: str) -> None:
        """Runtimes swap a precision silently. If they do for one plain layer, they do for all."""
        device, inputs = targets.device_of(target), self._scratch / "canary.npz"
        write_tensors(str(inputs), {"x": np.ones(_CANARY_SHAPE, np.float32)})
        shapes = {"x": _CANARY_SHAPE}
        for op in ("Conv", "MatMul"):
            spec = LoadSpec(
                model=str(self._canary(op, recipe)),
                device=device,
                precision=precision,
                threads=1,
                shapes=shapes,
                min_shapes=shapes,
                opt_shapes=shapes,
                max_shapes=shapes,
                fixed_dims={},
                output_names=["y"],
            )
            try:
                worker.call("load", spec=dataclasses.asdict(spec))
                worker.call("infer", inputs=inputs, outputs=None)
                ran = read_shares(worker, device, precision, None)[0].ran_precision
            except CaseError as error:
                if error.code in ("crash", "timeout"):
                    raise
                reason = f"can't run {precision} here ({error.reason})"
                continue
            if ran in (precision, None):
                return
            reason = f"has no {precision} arithmetic here, and would run {ran} in its place"
        raise CaseError("precision_unsupported", f"the runtime {reason}")

    def _canary(self, op: str, recipe: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        graph, size = Graph("canary"), _CANARY_SHAPE[1]
        weight = seeded("w", (size, size, 1, 1) if op == "Conv" else (size, size), 0.1)
        graph.op("", op, graph.input("x", TensorProto.FLOAT, _CANARY_SHAPE), weight)
        graph.output("y", _CANARY_SHAPE)
        graph.save(path := folder / "canary.onnx")
        if convert := {"fp16": floats.to_fp16, "bf16": floats.to_bf16}.get(recipe):
            convert(path, path)
        return path


def read_shares(
    worker: Worker, device: str, precision: str, total_macs: int | None
) -> tuple[Shares, int | None]:
    """Where and how the worker's model really ran, and on how many threads."""
    placement = worker.call("placement")
    kernels = [Kernel(**kernel) for kernel in placement["kernels"]]
    return shares(kernels, device, precision, total_macs), placement["threads"]
