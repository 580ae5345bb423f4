"""The requests that a measuring worker answers."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, cast

from backbench_runners import cpu_facts, protocol
from backbench_runners.assemblies import AssemblyRunner, AssemblySpec
from backbench_runners.compiling import CompilingRunner, as_type
from backbench_runners.output_parts import flatten
from backbench_runners.protocol import LoadSpec, Tensors
from backbench_runners.readings import Readings, take_readings
from backbench_runners.sensors.gpus import GpuState
from backbench_runners.sensors.watching import EnergyReading, GpuUse, Sensors
from backbench_runners.tensor_files import read_tensors as read_tensors
from backbench_runners.tensor_files import write_tensors as write_tensors
from backbench_runners.timing import Block
from backbench_runners.warming import WarmUp, warm_up
from backbench_runners.workloads import Turn, Workload

if TYPE_CHECKING:
    from backbench_runners.pipelines import PipelineRunner


@dataclass(frozen=True)
class RuntimeFacts:
    version: str
    formats: list[str]
    compiles: bool
    """Whether the runner is a CompilingRunner."""
    devices: dict[str, str]
    generates: bool = False
    """Whether the runner has a `bind_decoder` of its own."""
    named_only: list[str] = field(default_factory=list)
    """The devices that are measured only if a target names them."""
    cpu: cpu_facts.CpuFacts = field(default_factory=cpu_facts.of_this_process)
    """That of the worker, which is where these facts are made."""


@dataclass(frozen=True)
class KeptCall:
    """A call of an assembly's part whose inputs are to be saved."""

    part: str
    number: int
    file: Path


class RunnerService:
    _inputs: Tensors
    _input_types: dict[str, str]
    _call: Callable[[], Any]
    _take_turn: Callable[[Turn], Block] | None = None

    def __init__(self, runner: str) -> None:
        """Import the runner, which is named as `module:Class`."""
        self._runner: protocol.Runner = pkgutil.resolve_name(runner)()

    def facts(self) -> RuntimeFacts:
        runner, compiles = self._runner, isinstance(self._runner, CompilingRunner)
        generates = type(runner).bind_decoder is not protocol.Runner.bind_decoder
        formats, devices = list(runner.formats), runner.devices()
        named_only = [device for device in devices if not runner.is_default(device)]
        return RuntimeFacts(runner.version(), formats, compiles, devices, generates, named_only)

    def explain_missing(self, device: str) -> str:
        return self._runner.explain_missing(device)

    def driver(self, device: str) -> str | None:
        return self._runner.driver(device)

    def recipe(self, device: str, precision: str) -> str:
        return self._runner.recipe(device, precision)

    def toolchain(self, device: str) -> str:
        return cast(CompilingRunner, self._runner).toolchain(device)

    def build(self, spec: LoadSpec, folder: Path) -> tuple[str, float]:
        """Compile a model into the folder. Return the file's name and the milliseconds taken."""
        start = perf_counter_ns()
        path = cast(CompilingRunner, self._runner).build(spec, folder)
        return path.name, (perf_counter_ns() - start) / 1e6

    def timing_cache_hit(self) -> bool | None:
        return cast(CompilingRunner, self._runner).timing_cache_hit()

    def describe(
        self, path: Path, device: str, plugins: list[str] | None = None
    ) -> protocol.Interface:
        if plugins:
            self._runner.load_plugins(plugins)
        return self._runner.describe(path, device)

    def settings(self, spec: LoadSpec) -> protocol.Settings | None:
        return self._runner.settings(spec)

    def load(self, spec: LoadSpec) -> tuple[float, bool]:
        """Return the milliseconds taken, and whether a compiled model was reused."""
        self._input_types, self._device = spec.input_types, spec.device
        if isinstance(spec, AssemblySpec):  # importing the parts' runtimes is no part of the load
            parts = {part.name: pkgutil.resolve_name(part.runner)() for part in spec.parts}
            self._runner = spec.wiring.runner(parts)
        start = perf_counter_ns()
        self._runner.load(spec)
        return (perf_counter_ns() - start) / 1e6, self._runner.cache_hit()

    def infer(self, inputs: Path, outputs: Path | None = None) -> float:
        """Make one call on a new sample, keep it bound, and return the call's milliseconds."""
        self._inputs = self._read_inputs(inputs)
        self._call = call = self._runner.bind(self._inputs)
        if isinstance(call, protocol.StatefulCall):
            call.reset()
            call = call.run
        start = perf_counter_ns()
        result = call()
        elapsed_ms = (perf_counter_ns() - start) / 1e6
        if outputs:
            write_tensors(outputs, flatten(self._runner.outputs(result)))
        return elapsed_ms

    def is_evaluated_apart(self) -> bool:
        """Say whether the model is judged on other outputs than those of `infer`."""
        return type(self._runner).evaluate is not protocol.Runner.evaluate

    def evaluate(self, inputs: Path, outputs: Path) -> None:
        """Write the outputs that a sample is judged on."""
        if self.is_evaluated_apart():
            write_tensors(outputs, flatten(self._runner.evaluate(self._read_inputs(inputs))))
        else:
            self.infer(inputs, outputs)

    def save_part_calls(self, inputs: Path, kept: list[KeptCall]) -> None:
        """Run an assembly on a sample, until these calls of its parts have had their inputs."""
        files = {(call.part, call.number): call.file for call in kept}
        for call in cast(AssemblyRunner, self._runner).part_calls(self._read_inputs(inputs)):
            if file := files.pop((call.part, call.number), None):
                write_tensors(file, call.inputs)
            if not files:
                return
        part, number = next(iter(files))
        raise ValueError(f"{part} was called fewer than {number + 1} times")

    def start_stages(self, inputs: Path) -> None:
        """Begin an untimed run of a pipeline, which `next_repeat` advances."""
        runner = cast("PipelineRunner", self._runner)
        self._repeats = runner.stage_results(self._read_inputs(inputs))

    def next_repeat(self, outputs: Path) -> tuple[str, int] | None:
        """Write one more repeat's outputs. Return its stage and number, or None after the last."""
        if not (repeat := next(self._repeats, None)):
            return None
        write_tensors(outputs, flatten(repeat.outputs))

        return repeat.part, repeat.number

    def _read_inputs(self, path: Path) -> Tensors:
        inputs = read_tensors(path)
        for name, dtype in self._input_types.items():
            inputs[name] = as_type(name, inputs[name], dtype)
        return inputs

    def warm(self, first_call_ns: int, least_ns: int) -> WarmUp:
        sensors = self._sensors
        warmed = warm_up(self._call, first_call_ns, self._runner.warm_calls - 1, least_ns)
        sensors.look()
        return warmed

    def take_turn(self, workload: Workload, turn: Turn) -> Block:
        if not self._take_turn:
            self._take_turn = workload.start(self._runner, self._inputs, self._call)
        block = self._take_turn(turn)
        self._sensors.look()
        return block

    @cached_property
    def _sensors(self) -> Sensors:
        """The sensors, which are opened after the first call has shown which GPU is in use."""
        if not isinstance(runner := self._runner, AssemblyRunner):
            return Sensors({"": (self._device, runner.gpu())})
        parts = runner.parts.items()
        return Sensors({name: (runner.specs[name].device, part.gpu()) for name, part in parts})

    def gpu_use(self) -> GpuUse:
        return self._sensors.gpu_use()

    def gpu_states(self) -> dict[str, GpuState]:
        """Give each GPU's state at the end of the latest turn, or of the warm-up."""
        return self._sensors.states

    def energy(self, call_s: float) -> EnergyReading:
        return self._sensors.energy(self._call, call_s)

    def readings(self) -> Readings:
        return take_readings(self._runner)

    def device_figures(self) -> protocol.DeviceFigures:
        return self._runner.device_figures(self._call)

    def profile(self) -> protocol.Steps:
        return self._runner.profile()

    def placement(self) -> protocol.Placement:
        resets_state = isinstance(self._call, protocol.StatefulCall)
        del self._call  # so that a runner which loads again can free its model
        self._take_turn = None
        found = replace(self._runner.placement(self._inputs), resets_state=resets_state)
        return _as_emulated(found) if cpu_facts.of_this_process().is_emulated else found


def _as_emulated(placement: protocol.Placement) -> protocol.Placement:
    """Mark a model and its parts. Even on a real GPU, the host's share of a call is emulated."""
    parts = placement.parts and {name: _as_emulated(one) for name, one in placement.parts.items()}
    return replace(placement, device_kind="emulated", parts=parts)
