"""Finds out what each target can do here, before any large model is prepared for it."""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numpy as np

from backbench.backends.catalog import installed
from backbench.backends.workspace import DEFAULT_LIMITS, Limits, Workspace
from backbench.errors import CaseError
from backbench.measure.helpers import open_workspace, preload_runner, release_runner, start_runner
from backbench.measure.shares import shares
from backbench.measure.worker import Worker
from backbench.records.schema import Selection
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.plan import Plan, Planner
from backbench.services import StartService
from backbench.targets import backend_of, device_of
from backbench_runners.cpu_facts import CpuFacts, of_this_process
from backbench_runners.protocol import Interface, LoadSpec
from backbench_runners.service import RunnerService, RuntimeFacts
from backbench_runners.tensor_files import write_tensors

_T = TypeVar("_T")
_P = ParamSpec("_P")
_log = logging.getLogger(__name__)
_SHAPE = [1, 32, 32, 32]


@dataclass(frozen=True)
class Runtime:
    """A backend's runtime, as one interpreter has it."""

    runner: str
    python: str
    facts: RuntimeFacts

    def start(self, limits: Limits, *, preloaded: bool = False) -> Worker[RunnerService]:
        """Start a worker. A `preloaded` one shares its address layout with others like it."""
        return start_runner(self.runner, self.python, limits, preloaded=preloaded)


def _remembered(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """Cache the answers of a method of `Probe`. A CaseError is an answer too."""

    def ask(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        probe, key = cast(Probe, arguments[0]), (method.__name__, *arguments[1:])
        if key not in probe.answers:
            try:
                probe.answers[key] = method(*arguments, **keywords)
            except CaseError as error:
                probe.answers[key] = error
                if error.code in ("crash", "timeout"):
                    probe.workspace.helpers.stop()
        if isinstance(answer := probe.answers[key], CaseError):
            raise answer
        return cast(_T, answer)

    return ask


class Probe:
    """Asks a worker for each backend, since the parent never imports a runtime.

    A question about a target that can't answer it raises a CaseError with the cause and the fix.
    """

    def __init__(self, workspace: Workspace, selection: Selection) -> None:
        self.workspace, self.selection = replace(workspace, cpu_of=self._cpu_of), selection
        self.answers: dict[tuple[object, ...], object] = {}
        self._pythons, self._python = selection.pythons, selection.python or sys.executable

    def plan(
        self, selection: Selection, loaded: list[LoadedScenario] | None = None, whole: bool = True
    ) -> list[Plan]:
        """Plan with the installed backends. `Planner.plan` explains the last two arguments."""
        named = [(backend_of(one), self._python_of(one)) for one in selection.targets]
        self._preload(named or [(name, self._python) for name in _local_backends()])
        return Planner(selection, installed(), self.workspace.cache, self).plan(loaded, whole)

    @property
    def start_service(self) -> StartService:
        return self.workspace.helpers.converter

    def activity(self, text: str) -> None:
        self.workspace.activity(text)

    def usable_targets(self, *, with_emulated: bool = False) -> list[str]:
        """List the default targets or, `with_emulated`, all that can be named."""
        found, names = [], _local_backends(with_emulated)
        self._preload((name, self._python) for name in names)
        for name in names:
            try:
                facts = self._runtime(name, self._python).facts
                left_out = [] if with_emulated else facts.named_only
                found += [f"{name}:{device}" for device in facts.devices if device not in left_out]
            except CaseError as error:
                if not error.skips:
                    _log.warning("%s is left out: %s", name, error.reason)
        return list(dict.fromkeys([*found, *self._pythons]))

    def runtime(self, target: str) -> Runtime:
        """Find the target's runtime, which may lack the device."""
        return self._runtime(backend_of(target), self._python_of(target))

    @_remembered
    def usable_runtime(self, target: str) -> Runtime:
        """Find the target's runtime, and require that it has the device."""
        runtime = self.runtime(target)
        if device_of(target) not in runtime.facts.devices:
            raise CaseError("device_missing", self._ask(target).explain_missing(device_of(target)))
        return runtime

    @_remembered
    def recipe(self, target: str, precision: str) -> str:
        """Ask for the recipe of a precision, and check that the device really has it."""
        facts, recipe = self.usable_runtime(target).facts, self.untried_recipe(target, precision)
        if precision in ("fp16", "bf16") and "onnx" in facts.formats and not facts.compiles:
            _require_precision(
                self._ask(target), device_of(target), precision, recipe, self.workspace.scratch
            )
        return recipe

    @_remembered
    def untried_recipe(self, target: str, precision: str) -> str:
        """Ask the runner for a recipe, without checking it on the device."""
        try:
            return self._ask(target).recipe(device_of(target), precision)
        except CaseError as error:
            raise CaseError(
                "precision_unsupported" if error.skips else error.code, error.reason
            ) from None

    @_remembered
    def toolchain(self, target: str) -> str:
        return self._ask(target).toolchain(device_of(target))

    @_remembered
    def driver(self, target: str) -> str | None:
        return self._ask(target).driver(device_of(target))

    def describe(self, targets: list[str], model_format: str, path: Path) -> Interface:
        owner = installed().owner(model_format)
        candidates = (*targets, *self._pythons, *owner.targets)
        target = next(name for name in candidates if backend_of(name) == owner.name)
        return self._ask(target).describe(path, device_of(target), owner.plugins(self.selection))

    def lacks_arithmetic(self, target: str, precision: str) -> bool:
        try:
            self.recipe(target, precision)
        except CaseError as error:
            return error.code == "precision_unsupported"
        return False

    def precisions(self, target: str) -> list[str]:
        """List those that a target has. If its device is not here, list those of its runtime."""
        found, ask = [], self.recipe
        try:
            self.usable_runtime(target)
        except CaseError:
            ask = self.untried_recipe
        for precision in installed().precisions:
            with contextlib.suppress(CaseError):
                ask(target, precision)
                found.append(precision)
        return found

    def _cpu_of(self, target: str) -> CpuFacts:
        if self._python_of(target) == sys.executable:
            return of_this_process()
        return self.runtime(target).facts.cpu

    def _python_of(self, target: str) -> str:
        return self._pythons.get(target, self._python)

    def _preload(self, runtimes: Iterable[tuple[str, str]]) -> None:
        """Have these backends imported side by side, each by its interpreter, unless known."""
        for name, python in runtimes:
            backend = installed().backends.get(name)
            if backend and ("_runtime", name, python) not in self.answers:
                preload_runner(backend.runner, python)

    def _ask(self, target: str) -> RunnerService:
        runtime = self.runtime(target)
        return self.workspace.helpers.runner(runtime.runner, runtime.python)

    @_remembered
    def _runtime(self, name: str, python: str) -> Runtime:
        if not (backend := installed().backends.get(name)):
            raise CaseError("runner_missing", f"this version of backbench has no {name} runner")
        try:
            facts = self.workspace.helpers.runner(backend.runner, python).facts()
        except CaseError as error:
            if error.code == "runtime_missing":
                raise CaseError(error.code, f"{error.reason}; {backend.install_advice}") from error
            raise
        if "cpu" not in facts.devices:  # only a CPU's workers are forked
            release_runner(backend.runner, python)
        return Runtime(backend.runner, python, facts)


def _local_backends(with_emulated: bool = False) -> list[str]:
    """Name the backends that may have a device on this system."""
    return [
        name
        for name, backend in installed().backends.items()
        if backend.only_on in (None, sys.platform) and (backend.is_timed or with_emulated)
    ]


@contextlib.contextmanager
def open_probe(
    selection: Selection,
    limits: Limits = DEFAULT_LIMITS,
    activity: Callable[[str], None] = lambda _: None,
) -> Iterator[Probe]:
    with open_workspace(limits, activity) as workspace:
        yield Probe(workspace, selection)


def _require_precision(
    service: RunnerService, device: str, precision: str, recipe: str, scratch: Path
) -> None:
    """Raise a CaseError unless a convolution or a matrix product really runs in the precision."""
    inputs, shapes = scratch / "ones.npz", {"x": _SHAPE}
    write_tensors(inputs, {"x": np.ones(_SHAPE, np.float32)})
    for op_type in ("Conv", "MatMul"):
        spec = LoadSpec(
            model=str(_one_layer(op_type, recipe, scratch)),
            device=device,
            precision=precision,
            threads=1,
            shapes=shapes,
            min_shapes=shapes,
            opt_shapes=shapes,
            max_shapes=shapes,
            fixed_dims={},
            output_names=["y"],
            is_trial=True,
        )
        try:
            service.load(spec)
            service.infer(inputs)
            ran = shares(service.placement().kernels, device, precision, None)[0].ran_precision
        except CaseError as error:
            if error.code in ("crash", "timeout"):
                raise
            reason = f"can't run {precision} here ({error.reason})"
            continue
        if ran in (precision, None):
            return
        reason = f"has no {precision} arithmetic here, and would run {ran} in its place"
    raise CaseError("precision_unsupported", f"the runtime {reason}")


def _one_layer(op_type: str, recipe: str, scratch: Path) -> Path:
    # onnx is imported late, so that the runtimes are imported beside it and not after it.
    from onnx import TensorProto

    from backbench.models.builtin.graph import Builder, seeded
    from backbench.models.convert.service import ConvertService

    graph, size = Builder("layer"), _SHAPE[1]
    weight = seeded("w", (size, size, 1, 1) if op_type == "Conv" else (size, size), 0.1)
    graph.op("", op_type, graph.input("x", TensorProto.FLOAT, _SHAPE), weight)
    graph.output("y", _SHAPE)
    graph.save(path := Path(tempfile.mkdtemp(dir=scratch), "layer.onnx"))
    converter = ConvertService()
    if convert := {"fp16": converter.to_fp16, "bf16": converter.to_bf16}.get(recipe):
        convert(path, path)
    return path
