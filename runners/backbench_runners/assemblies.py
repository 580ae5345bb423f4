"""Runs several model files as one model, such as a pipeline's stages or an encoder and a decoder.

The files are the assembly's parts. Each has a runner of its own, and all share one process.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from backbench_runners.protocol import LoadSpec, Placement, Runner, Settings, Tensors
from backbench_runners.timing import Block
from backbench_runners.workloads import Call, Turn, Workload

Laps = dict[str, int]
"""The nanoseconds of the named portions of one call."""
_MOST_LAPS = 100_000  # more than the calls of any turn


@dataclass(frozen=True, kw_only=True)
class PartSpec:
    name: str
    runner: str
    """Its `Runner`, as `module:Class`."""
    spec: LoadSpec


@dataclass(frozen=True)
class Wiring(ABC):
    """How the parts are called. It is a frozen dataclass, so that the parent can send it."""

    @abstractmethod
    def runner(self, parts: dict[str, Runner]) -> "AssemblyRunner":
        """Make the runner that calls these parts, which have not loaded anything yet."""


@dataclass(frozen=True, kw_only=True)
class AssemblySpec(LoadSpec):
    """The inherited fields describe the whole, as its case does. Only the parts are loaded."""

    parts: list[PartSpec]
    wiring: Wiring


@dataclass(frozen=True, kw_only=True)
class PartCall:
    """The inputs that one part got in one of its calls."""

    part: str
    number: int
    """How many calls of that part came before it."""
    inputs: Tensors


class AssemblyRunner(Runner):
    """Its one call makes all the calls of its parts, so the worker times it as any other."""

    def __init__(self, parts: dict[str, Runner]) -> None:
        self.parts = parts
        self.laps: deque[Laps] = deque(maxlen=_MOST_LAPS)
        """Each call from `bind` appends its own."""

    @abstractmethod
    def part_calls(self, inputs: Tensors) -> Iterator[PartCall]:
        """Run once, untimed, and yield what each part is given. Calibration uses these."""

    @abstractmethod
    def part_placements(self, inputs: Tensors) -> dict[str, Placement]:
        """Read back each part, in a call that has the shapes of its spec."""

    def version(self) -> str:
        return ", ".join(dict.fromkeys(part.version() for part in self.parts.values()))

    def devices(self) -> dict[str, str]:
        return {k: v for part in self.parts.values() for k, v in part.devices().items()}

    def load(self, spec: LoadSpec) -> None:
        assert isinstance(spec, AssemblySpec)
        self.specs = {part.name: part.spec for part in spec.parts}
        for name, part in self.parts.items():
            part.load(self.specs[name])

    def settings(self, spec: LoadSpec) -> Settings | None:
        assert isinstance(spec, AssemblySpec)
        return {part.name: self.parts[part.name].settings(part.spec) for part in spec.parts}

    def cache_hit(self) -> bool:
        cached = [part for name, part in self.parts.items() if self.specs[name].compile_cache]
        return bool(cached) and all(part.cache_hit() for part in cached)

    def device_mem_mib(self) -> float | None:
        """Count each device once, since a runner reads all that the process holds on it."""
        by_device: dict[str | None, float] = {}
        for name, part in self.parts.items():
            if (mib := part.device_mem_mib()) is not None:
                device = part.device_memory_id(self.specs[name].device)
                by_device[device] = max(mib, by_device.get(device, 0))
        return sum(by_device.values()) if by_device else None

    def placement(self, inputs: Tensors) -> Placement:
        return Placement(kernels=[], parts=self.part_placements(inputs))


@dataclass(frozen=True)
class WithLaps(Workload):
    """One call of an assembly at a time. Its samples also say where each call's time went."""

    def start(self, runner: Runner, inputs: Tensors, call: Call) -> Callable[[Turn], Block]:
        assert isinstance(runner, AssemblyRunner)
        time_turn = super().start(runner, inputs, call)

        def take_turn(turn: Turn) -> Block:
            runner.laps.clear()
            block = time_turn(turn)
            timed = list(runner.laps)[-len(block.samples_ns) :]  # the others warmed it again
            return replace(block, laps_ns={name: [one[name] for one in timed] for name in timed[0]})

        return take_turn
