"""Builds and loads engines, with whichever TensorRT is installed."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from backbench_runners.protocol import LoadSpec, Port, Shapes, UnsupportedError
from backbench_runners.readings import MIB
from backbench_runners.tensorrt import plugins
from backbench_runners.tensorrt.timing_cache import TimingCache

IS_RTX = not importlib.util.find_spec("tensorrt") and bool(importlib.util.find_spec("tensorrt_rtx"))
trt: Any = importlib.import_module("tensorrt_rtx" if IS_RTX else "tensorrt")
VERSION = f"RTX {trt.__version__}" if IS_RTX else str(trt.__version__)
IS_TOO_OLD = not IS_RTX and int(trt.__version__.partition(".")[0]) < 10
HAS_TIMING_CACHE = not IS_RTX  # TensorRT-RTX times no kernels as it builds, and ignores one
FP8_FROM = (8, 9)
"""The compute capability of Ada, the first with fp8."""
_QUOTED_ERRORS = 3
_SWITCH = {"1": 1, "true": 1, "0": 0, "false": 0}
_OPTION_MAX = {"cuda_graph": 1, "optimization_level": 5, "workspace_mib": 2**24}
_DTYPES = {"FLOAT": "float32", "HALF": "float16"} | {
    name: name.lower() for name in ("INT8", "UINT8", "INT32", "INT64", "BOOL")
}


class Log(trt.ILogger):  # type: ignore[misc]
    """Collects the errors that TensorRT only logs."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._errors: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
            self._errors.append(message)

    def failure(self, what: str) -> RuntimeError:
        causes = list(dict.fromkeys(self._errors))[:_QUOTED_ERRORS]
        self._errors.clear()
        return RuntimeError(f"{what}: {'; '.join(causes)}" if causes else what)


LOG = Log()  # TensorRT keeps the first logger that it is given, for the life of the process


def load_plugins(libraries: Sequence[str]) -> None:
    plugins.load(trt, LOG, libraries)


def cuda_major() -> int | None:
    """Find the version of CUDA that a wheel was built for. A system package doesn't say."""
    for major in 12, 13, 14:
        if any(metadata.distributions(name=f"{trt.__name__}-cu{major}")):
            return major
    return None


@dataclass(frozen=True)
class Options:
    """What a scenario's `options` may say to TensorRT."""

    cuda_graph: int = 0
    optimization_level: int | None = None
    workspace_mib: int | None = None


def parse_options(options: dict[str, str]) -> Options:
    numbers = {}
    for key, text in options.items():
        if key not in _OPTION_MAX:
            raise ValueError(f"unknown option {key!r}; expected one of: {', '.join(_OPTION_MAX)}")
        number = int(text) if text.isdecimal() else _SWITCH.get(text.casefold())
        if number is None or number > _OPTION_MAX[key]:
            raise ValueError(f"option {key} is {text!r}; expected 0 to {_OPTION_MAX[key]}")
        numbers[key] = number
    return Options(**numbers)


def builder_settings(spec: LoadSpec) -> dict[str, Any]:
    """Give what the builder is told. None leaves TensorRT's default."""
    chosen = parse_options(spec.options)
    return {
        "tf32": spec.precision == "tf32",
        "optimization_level": chosen.optimization_level,
        "workspace_bytes": None if chosen.workspace_mib is None else chosen.workspace_mib * MIB,
    }


def build(
    spec: LoadSpec,
    capability: tuple[int, int] | None,
    destination: Path,
    timings: TimingCache | None = None,
) -> bool | None:
    """Write a strongly typed engine, whose precision is that of the ONNX graph's types.

    Given no compute capability, TensorRT-RTX builds for Ampere and later, or in fp8 for Ada and
    later. Return whether `timings` held any from earlier builds.
    """
    load_plugins(spec.plugins)
    builder = trt.Builder(LOG)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOG)  # it owns the weights until the build is done
    if not parser.parse_from_file(spec.model):
        errors = [parser.get_error(index) for index in range(parser.num_errors)]
        causes = list(dict.fromkeys(map(_describe_error, errors)))[:_QUOTED_ERRORS]
        raise RuntimeError(f"TensorRT can't parse {'; '.join(causes) or 'the model'}")
    config = configure(builder, spec, capability)
    config.add_optimization_profile(_optimization_profile(builder, network, spec))
    was_warm = timings.attach(config) if timings else None
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise LOG.failure("TensorRT can't build the engine")
    destination.write_bytes(engine)
    if timings:
        timings.save(config)
    return was_warm


def configure(builder: Any, spec: LoadSpec, capability: tuple[int, int] | None) -> Any:
    config, chosen = builder.create_builder_config(), builder_settings(spec)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # which keeps each layer's types
    (config.set_flag if chosen["tf32"] else config.clear_flag)(trt.BuilderFlag.TF32)
    if chosen["optimization_level"] is not None:
        config.builder_optimization_level = chosen["optimization_level"]
    if chosen["workspace_bytes"] is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, chosen["workspace_bytes"])
    if IS_RTX and capability:
        known = trt.ComputeCapability
        config.num_compute_capabilities = 1
        own = getattr(known, "SM{}{}".format(*capability), known.CURRENT)
        config.set_compute_capability(own, 0)
    elif IS_RTX and spec.precision == "fp8":
        named = trt.ComputeCapability.__members__.values()
        with_fp8 = [one for one in named if int(one) >= 10 * FP8_FROM[0] + FP8_FROM[1]]
        config.num_compute_capabilities = len(with_fp8)
        for index, one in enumerate(with_fp8):
            config.set_compute_capability(one, index)
    return config


def _optimization_profile(builder: Any, network: Any, spec: LoadSpec) -> Any:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            raise UnsupportedError(
                f"the values of input {tensor.name!r} decide shapes, and TensorRT needs their "
                "range; build the engine yourself, and name it as the target's `model`"
            )
        low, high = spec.min_shapes[tensor.name], spec.max_shapes[tensor.name]
        # A size that is fixed in the network, and not only in the profile, gives faster kernels.
        tensor.shape = [size if size == most else -1 for size, most in zip(low, high, strict=True)]
        if low != high:
            profile.set_shape(tensor.name, low, spec.opt_shapes[tensor.name], high)
    return profile


def _describe_error(error: Any) -> str:
    cause = " ".join(error.desc().split())
    if not error.node_operator():
        return f"the model: {cause}"
    return f"the {error.node_operator()} node {error.node_name()!r}: {cause}"


class Engine:
    def __init__(self, path: Path, libraries: Sequence[str] = ()) -> None:
        load_plugins(libraries)
        self._configs: list[Any] = []
        self._runtime = trt.Runtime(LOG)  # by default it refuses an engine that holds host code
        self.trt = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if self.trt is None:
            raise LOG.failure(
                f"TensorRT {VERSION} can't load {path.name}, which must come from the same version "
                "and kind of GPU, and have its plugins named by --tensorrt-plugin"
            )
        names = [self.trt.get_tensor_name(index) for index in range(self.trt.num_io_tensors)]
        self.inputs = [n for n in names if self.trt.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]

    def dtype(self, name: str) -> np.dtype[Any]:
        kind = self.trt.get_tensor_dtype(name).name
        if kind not in _DTYPES or self.trt.get_tensor_format(name) != trt.TensorFormat.LINEAR:
            raise UnsupportedError(
                f"the engine's {name!r} is {self.trt.get_tensor_format_desc(name)}; expected a "
                "linear tensor of fp32, fp16, integers or booleans"
            )
        return np.dtype(_DTYPES[kind])

    def port(self, name: str, profile: int) -> Port:
        low = opt = high = list(self.trt.get_tensor_shape(name))
        if open_axes := [axis for axis, size in enumerate(opt) if size == -1]:
            low, opt, high = map(list, self.trt.get_tensor_profile_shape(name, profile))
        dtype = self.dtype(name).name
        return Port(name=name, dtype=dtype, shape=opt, low=low, high=high, open_axes=open_axes)

    def profile_for(self, shapes: Shapes) -> int:
        """Find the first optimization profile that holds the shapes."""
        refusals = []
        for profile in range(self.trt.num_optimization_profiles):
            ports = [self.port(name, profile) for name in self.inputs]
            misfits = [port for port in ports if not port.takes(shapes[port.name])]
            if not misfits:
                return profile
            refusals.append(misfits[0].refusal(shapes[misfits[0].name]))
        raise UnsupportedError(refusals[0])

    def new_context(self) -> Any:
        arguments = []
        if IS_RTX:  # by default a thread swaps in faster kernels, in the midst of the timing
            arguments = [config := self.trt.create_runtime_config()]
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            config.dynamic_shapes_kernel_specialization_strategy = eager
        self._configs += arguments  # which must outlive the context
        if (context := self.trt.create_execution_context(*arguments)) is None:
            raise LOG.failure("TensorRT can't start the engine")
        return context

    def layer_report(self, context: Any) -> str:
        """A dynamic engine's report has shapes and kernels only once the context has shapes."""
        inspector = self.trt.create_engine_inspector()
        inspector.execution_context = context
        return str(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
