"""Finds out what each target can do here, before any large model is prepared for it."""

import contextlib
import dataclasses
import functools
import logging
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from onnx import TensorProto
from pydantic import TypeAdapter

from backbench import targets
from backbench.errors import CaseError
from backbench.measure.worker import RUNNER_SERVICE, Limits, Worker
from backbench.models.convert import floats
from backbench.models.native_reader import Describe
from backbench.models.workloads.graph import Graph, seeded
from backbench.precisions import PRECISIONS
from backbench.stats.placement import shares
from backbench_runners.compiling import Interface
from backbench_runners.protocol import LoadSpec, Placement
from backbench_runners.service import write_tensors

_CANARY_SHAPE = [1, 32, 32, 32]
_T = TypeVar("_T")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    runner: str
    python: str
    version: str
    formats: list[str]
    compiles: bool
    """Whether it is a CompilingRunner."""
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

    def __init__(self, scratch: Path, pythons: dict[str, str], python: str | None = None) -> None:
        self._scratch, self._pythons, self._python = scratch, pythons, python or sys.executable
        self._workers: dict[tuple[str, str], tuple[Worker, Backend]] = {}
        self.answers: dict[tuple[str, ...], object] = {}

    def usable_targets(self) -> list[str]:
        found = []
        for name in targets.runners():
            try:
                devices = self._backend(name, self._python).devices
                found += [f"{name}:{device}" for device in devices]
            except CaseError as error:
                if not error.skips:
                    _log.warning("%s is left out: %s", name, error.reason)
        return list(dict.fromkeys([*found, *self._pythons]))

    def runtime(self, target: str) -> Backend:
        """The target's runtime, which may lack the device."""
        return self._backend(*self._address(target))

    @_remembered
    def backend(self, target: str) -> Backend:
        """Raises CaseError, with the cause and the fix, where the target is not usable."""
        backend = self.runtime(target)
        if targets.device_of(target) not in backend.devices:
            raise CaseError("device_missing", self._ask(target, "explain_missing"))
        return backend

    @_remembered
    def recipe(self, target: str, precision: str) -> str:
        """Raises CaseError where the target can't really run the precision."""
        backend, recipe = self.backend(target), self.untried_recipe(target, precision)
        if precision in ("fp16", "bf16") and "onnx" in backend.formats and not backend.compiles:
            self._try_canaries(self._connect(*self._address(target))[0], target, precision, recipe)
        return recipe

    @_remembered
    def untried_recipe(self, target: str, precision: str) -> str:
        """The runner's word, which needs no device."""
        try:
            return str(self._ask(target, "recipe", precision=precision))
        except CaseError as error:
            raise (
                CaseError("precision_unsupported", error.reason) if error.skips else error
            ) from None

    @_remembered
    def toolchain(self, target: str) -> str:
        return str(self._ask(target, "toolchain"))

    @_remembered
    def driver(self, target: str) -> str | None:
        return cast(str | None, self._ask(target, "driver"))

    def describer(self, readers: list[str]) -> Describe:
        def describe(backend: str, path: Path) -> Interface:
            names = (*readers, *self._pythons, *targets.WELL_KNOWN)
            target = next(name for name in names if targets.backend_of(name) == backend)
            return TypeAdapter(Interface).validate_python(self._ask(target, "describe", path=path))

        return describe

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

    def _ask(self, target: str, method: str, **arguments: object) -> Any:
        worker, _ = self._connect(*self._address(target))
        return worker.call(method, device=targets.device_of(target), **arguments)

    def _address(self, target: str) -> tuple[str, str]:
        return targets.backend_of(target), self._pythons.get(target, self._python)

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
                    fix = targets.install_advice(name)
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
                ran = shares(read_placement(worker).kernels, device, precision, None).ran_precision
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


def read_placement(worker: Worker) -> Placement:
    """Where and how the worker's model really ran."""
    return TypeAdapter(Placement).validate_python(worker.call("placement"))
