"""The contract between backbench and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from backbench_runners.generation.decoder import Decoder
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.model_interface import Interface as Interface
from backbench_runners.model_interface import Port as Port
from backbench_runners.regions import PAGEABLE as PAGEABLE
from backbench_runners.regions import PINNED as PINNED
from backbench_runners.sensors.gpus import Gpu

Tensors = dict[str, NDArray[Any]]
Outputs = dict[str, Any]
"""By name: an array, a list for a sequence, a dict for a map, or None for an empty optional."""
Shapes = dict[str, list[int]]
Settings = dict[str, Any]
"""How a runtime is set up, as JSON values under the runtime's own names."""
OPEN_SIZE = 2**31 - 1
"""In `max_shapes`: an axis whose size only a run can tell, and that has no known bound."""
ANY_DEVICE = "all"
"""The device of a target that lets its runtime choose. Work on any device then ran as asked."""
DeviceKind = Literal["integrated", "discrete", "software", "emulated"]


class UnsupportedError(Exception):
    """The backend cannot run the case as asked. The case is skipped, with this message."""


@dataclass(frozen=True, kw_only=True)
class LoadSpec:
    """What to load. In static mode the min, opt and max shapes all equal `shapes`."""

    model: str
    device: str
    precision: str
    threads: int
    shapes: Shapes
    min_shapes: Shapes
    opt_shapes: Shapes
    max_shapes: Shapes
    fixed_dims: dict[str, int]
    """The model's own symbolic dimensions that keep one size."""
    output_names: list[str]
    input_types: dict[str, str] = field(default_factory=dict)
    """The types that the worker converts a sample to, where the model's are not the sample's."""
    options: dict[str, str] = field(default_factory=dict)
    compile_cache: str | None = None
    """A folder for compiled models, where the scenario asks to reuse them."""
    plugins: list[str] = field(default_factory=list)
    """The libraries that the runtime loads before the model, from the command line."""
    built_from: str | None = None
    """The file that `model` was compiled from, where backbench had that done ahead of time."""
    profile: str | None = None
    """A scratch folder, where the runtime's profiler should be on. These calls give no latency."""
    requests: int | None = None
    """For a case under load: how many calls will be in flight."""
    streams: int | None = None
    shares_cores: bool = False
    """Whether other models run between its calls, so that its idle threads must not spin."""
    is_trial: bool = False
    """Whether it only tries a precision on one layer, and so lacks a case's options."""
    model_facts: dict[str, Any] = field(default_factory=dict)
    """What the backend's `model_facts` has read from the model, in the parent."""
    decoder: DecoderLayout | None = None
    """Set if `bind_decoder` will follow, for a runtime that compiles a decoder in its own way."""


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One unit of arithmetic as the runtime ran it. What the runtime hides is None."""

    device: str
    precision: str | None
    macs: int | None
    nodes: list[str] = field(default_factory=list)
    """The ONNX nodes whose matrix work it does. They stand in for `macs` where that is None."""
    cost: float | None = None
    """The runtime's own weight for it, which counts in place of `macs`."""
    elements: int = 0
    """The size of its arithmetic, if it has no matrix work. Moving values counts as none."""
    runs: int | None = 1
    """How often it runs in a call: the trips of the loops around it. The work is one run's."""


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    op_type: str
    device: str


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What really ran. It is read back from the runtime, never echoed from the request."""

    kernels: list[Kernel]
    threads: int | None = None
    streams: int | None = None
    device_name: str | None = None
    """Where the runtime chooses among adapters: the one that it took."""
    device_kind: DeviceKind | None = None
    off_device: list[Operation] | None = None
    """What ran on another device than the one that was asked for."""
    timed_region: str | None = None
    """What the timed call includes: `PAGEABLE` or `PINNED`."""
    warning: str | None = None
    """What the runtime has said that casts doubt on the rest. The row's reason repeats it."""
    resets_state: bool = False
    """Whether the call was a `StatefulCall`. The worker fills this in."""
    parts: "dict[str, Placement] | None" = None
    """For several files that run as one model: each one's own, in place of `kernels`."""


@dataclass(frozen=True, kw_only=True)
class DeviceFigures:
    """What the device's own counters say of one call."""

    upload_ms: float | None = None
    compute_ms: float | None = None
    download_ms: float | None = None
    runtime_call_ms: float | None = None
    """The call's time by the runtime's own timer. The next is that of the load."""
    runtime_load_ms: float | None = None
    energy_mj: float | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    """One kernel in a typical call."""

    name: str
    op_type: str | None
    time_ms: float
    precision: str | None = None
    device: str | None = None
    origins: list[str] = field(default_factory=list)
    """The source nodes or tensors that it stands for. A name may have been added to."""
    reads: list[str] = field(default_factory=list)
    """The steps whose results it takes."""


@dataclass(frozen=True, kw_only=True)
class Steps:
    steps: list[Step]
    """The steps in the order in which they run."""
    are_weights: bool = False
    """Whether the times are only the runtime's estimates of each step's part in the call."""
    graph: str | None = None
    """An ONNX file whose nodes are the steps, from which their `origins` and `reads` follow."""


@dataclass(frozen=True)
class StatefulCall:
    """The call of a model that keeps state. Only `run` is timed, and `reset` comes before each."""

    run: Callable[[], Any]
    reset: Callable[[], object]
    """Puts the state back to what it was when the model was loaded."""

    def __call__(self) -> Any:
        self.reset()
        return self.run()


@dataclass(frozen=True)
class BufferedCall:
    """A call whose inputs can change without binding it again."""

    call: Callable[[], Any]
    inputs: Tensors
    """The arrays that each call reads. New values are written into them."""
    outputs: Callable[[Any], Outputs]
    """Names the outputs in a call's result. The next call may overwrite them."""


class Runner(ABC):
    """One model on one runtime. The worker does the timing, and calls these in order."""

    formats: ClassVar[tuple[str, ...]] = ("onnx",)
    warm_calls: ClassVar[int] = 1
    """The number of calls before the runtime reaches its steady state, the first included."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def devices(self) -> dict[str, str]:
        """List the usable devices, as spelled in a target, each with a name for people."""

    def is_default(self, device: str) -> bool:
        """Say whether a usable device is measured when no target is named."""
        return True

    def explain_missing(self, device: str) -> str:
        """Say why a device that `devices` lacks is not usable, and what would fix it."""
        return f"the runtime finds no device {device!r}"

    def driver(self, device: str) -> str | None:
        """Return the version of a usable device's driver."""
        return None

    def recipe(self, device: str, precision: str) -> str:
        """Say how the model must be prepared for a precision; see docs/architecture.md."""
        if precision != "fp32":
            raise UnsupportedError(f"the backend has no {precision} mode")
        return "source"

    def load_plugins(self, libraries: Sequence[str]) -> None:
        """Load the libraries that a model given to `describe` may need."""
        raise UnsupportedError("the runtime loads no plugins")

    def describe(self, path: Path, device: str) -> Interface:
        """Read a model whose format nothing but the runtime can read."""
        raise UnsupportedError("the runtime can't describe a model")

    def settings(self, spec: LoadSpec) -> Settings | None:
        """Give what `load` and `bind` pass to the runtime for a spec, without backbench's paths.

        They should take it from here, so that the two can't differ. A run asks after `load`, and
        `backbench build` asks without loading.
        """
        return None

    @abstractmethod
    def load(self, spec: LoadSpec) -> None: ...

    @abstractmethod
    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        """Return the call to time: it blocks until the outputs are in host memory, and no longer.

        For a model that keeps state between calls, it must be a `StatefulCall`.
        """

    def bind_concurrent(self, inputs: Tensors) -> Callable[[], Any]:
        """Return one more call, for a thread of its own. It must wait without the GIL."""
        raise UnsupportedError("the backend can't have several requests in flight")

    def bind_decoder(self, layout: DecoderLayout, most_tokens: int) -> Decoder:
        """Return the loaded model as a decoder of sequences of up to `most_tokens`."""
        raise UnsupportedError("the backend can't generate tokens")

    def kv_cache_bytes(self) -> int | None:
        """For a generation: the size of the keys and values that are held at its end."""
        return None

    def bind_buffers(self, inputs: Tensors, is_concurrent: bool) -> BufferedCall | None:
        """Bind a stage, on arrays that it may keep. With None, each hand-over calls `bind`."""
        return None

    @abstractmethod
    def outputs(self, result: Any) -> Outputs:
        """Name the outputs in a call's result."""

    def evaluate(self, inputs: Tensors) -> Outputs:
        """Override this for a model that is judged on other outputs than the timed call's.

        It comes after the timing and the readings of memory, and the reference uses it too.
        """
        return self.outputs(self.bind(inputs)())

    def cache_hit(self) -> bool:
        """Say whether `load` reused a compiled model."""
        return False

    def gpu(self) -> Gpu | None:
        """Give the sensors of the GPU that the model has run on, if its driver has any."""
        return None

    def device_mem_mib(self) -> float | None:
        return None

    def device_memory_id(self, device: str) -> str | None:
        """Name what `device_mem_mib` reads, so that stages which share it are counted once."""
        return gpu.id if (gpu := self.gpu()) else self.devices().get(device)

    def device_figures(self, call: Callable[[], Any]) -> DeviceFigures:
        """Read the device's counters, after the timing, with the latest call from `bind`."""
        return DeviceFigures()

    def profile(self) -> Steps:
        """Sum up the calls so far, if the spec asked for a profile. No call follows this."""
        raise UnsupportedError("the backend has no profiler")

    @abstractmethod
    def placement(self, inputs: Tensors) -> Placement:
        """Find out what really ran. No call follows this, so it may be costly."""
