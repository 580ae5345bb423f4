"""The targets `tensorrt:cuda`, `tensorrt:cuda.1` and so on."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backbench_runners import protocol, regions
from backbench_runners.compiling import CompilingRunner, match_names
from backbench_runners.nvml import Monitor
from backbench_runners.protocol import LoadSpec, Placement, Tensors, UnsupportedError
from backbench_runners.sensors.gpus import Gpu
from backbench_runners.tensorrt import cuda, engine, layers
from backbench_runners.tensorrt.execution import Execution, Profiler
from backbench_runners.tensorrt.timing_cache import TimingCache

_RECIPES = {
    "fp32": "source",
    "tf32": "source",
    "fp16": "fp16",
    "bf16": "bf16-whole",
    "int8": "int8-tensorrt",
    "fp8": "fp8-tensorrt",
    "int4-weights": "tensorrt-int4-weights",
}
_ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
_AMPERE = (8, 0)
_STAGE_CALLS = 200
_STAGE_S = 0.5


def _gpus() -> dict[str, cuda.Gpu]:
    """Name the usable GPUs. If there is none, raise UnsupportedError with the fix."""
    if engine.IS_TOO_OLD:
        raise UnsupportedError(
            f"TensorRT {engine.VERSION} is too old; `pip install --upgrade tensorrt` for 10 or 11"
        )
    try:
        gpus = cuda.gpus()
    except cuda.CudaError as error:
        raise UnsupportedError(
            f"the NVIDIA driver finds no usable GPU ({error}); check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES, and start a container with `--gpus all`"
        ) from error
    except RuntimeError as error:
        raise UnsupportedError(
            "there is no NVIDIA driver; it needs an NVIDIA GPU and its driver"
        ) from error
    (major, minor), needed = cuda.driver_version(), engine.cuda_major()
    if needed and major < needed:
        raise UnsupportedError(
            f"the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and this TensorRT "
            f"needs {needed}; update the driver, or install TensorRT and cuda-bindings for CUDA "
            f"{major}"
        )
    return {f"cuda.{index}" if index else "cuda": gpu for index, gpu in enumerate(gpus)}


def _gpus_if_any() -> dict[str, cuda.Gpu]:
    try:
        return _gpus()
    except UnsupportedError:
        return {}


class TensorRtRunner(CompilingRunner):
    formats = ("onnx", "tensorrt")
    warm_calls = 2
    _execution: Execution
    _timing_cache_hit: bool | None = None

    def version(self) -> str:
        return engine.VERSION

    def devices(self) -> dict[str, str]:
        return {device: gpu.name for device, gpu in _gpus_if_any().items()}

    def explain_missing(self, device: str) -> str:
        try:
            return f"CUDA finds no device {device!r}; it finds: {', '.join(_gpus()) or 'none'}"
        except UnsupportedError as error:
            return str(error)

    def recipe(self, device: str, precision: str) -> str:
        if precision not in _RECIPES:
            raise UnsupportedError(f"TensorRT has no {precision}; it has {', '.join(_RECIPES)}")
        gpu = _gpus_if_any().get(device)
        if gpu and precision in ("tf32", "bf16") and gpu.capability < _AMPERE:
            raise UnsupportedError(f"{precision} needs an Ampere GPU or later, not a {gpu.name}")
        if gpu and precision == "fp8" and gpu.capability < engine.FP8_FROM:
            raise UnsupportedError(f"fp8 needs an Ada or Hopper GPU or later, not a {gpu.name}")
        return _RECIPES[precision]

    def driver(self, device: str) -> str | None:
        return Monitor().driver()

    def toolchain(self, device: str) -> str:
        if gpu := _gpus_if_any().get(device):
            return f"TensorRT {engine.VERSION} for {gpu.name}"
        if not engine.IS_RTX:
            cause = self.explain_missing(device)
            raise UnsupportedError(f"only TensorRT-RTX builds without a GPU, and {cause}")
        return f"TensorRT {engine.VERSION} for GPUs from Ampere on (in fp8, from Ada on)"

    def build(self, spec: LoadSpec, folder: Path) -> Path:
        if gpu := _gpus_if_any().get(spec.device):
            gpu.activate()
        timings, path = None, folder / "model.engine"
        if spec.compile_cache and engine.HAS_TIMING_CACHE:
            made_by = self.toolchain(spec.device), engine.builder_settings(spec)
            timings = TimingCache(Path(spec.compile_cache), made_by)
        self._timing_cache_hit = engine.build(spec, gpu.capability if gpu else None, path, timings)
        return path

    def timing_cache_hit(self) -> bool | None:
        return self._timing_cache_hit

    def load_plugins(self, libraries: Sequence[str]) -> None:
        engine.load_plugins(libraries)

    def describe(self, path: Path, device: str) -> protocol.Interface:
        if not (gpu := _gpus_if_any().get(device)):
            raise UnsupportedError(self.explain_missing(device))
        gpu.activate()
        loaded = engine.Engine(path)
        ports, context = [loaded.port(name, 0) for name in loaded.inputs], loaded.new_context()
        for port in ports:
            context.set_input_shape(port.name, port.shape)
        kernels = layers.kernels(loaded.layer_report(context), device, allows_tf32=True)
        main = layers.main_precision(kernels)
        return protocol.Interface(
            inputs=ports,
            outputs=loaded.outputs,
            precision=main if main in _RECIPES else None,
        )

    def settings(self, spec: LoadSpec) -> protocol.Settings:
        settings: protocol.Settings = {
            "module": engine.trt.__name__,
            "gpu": int(spec.device.partition(".")[2] or 0),
            "cuda_graph": bool(engine.parse_options(spec.options).cuda_graph),
        }
        if spec.plugins:
            settings["plugins"] = [Path(library).name for library in spec.plugins]
        if Path(spec.built_from or spec.model).suffix.casefold() in _ENGINE_SUFFIXES:
            return settings  # an engine doesn't tell how it was built
        bounds = spec.min_shapes, spec.opt_shapes, spec.max_shapes
        profile = {name: [shapes[name] for shapes in bounds] for name in spec.shapes}
        built = {"builder": engine.builder_settings(spec), "optimization_profile": profile}
        return settings | built

    def load(self, spec: LoadSpec) -> None:
        self._spec, self._gpu = spec, _gpus()[spec.device]
        # A CUDA graph hides its layers from the profiler.
        self._as_graph = self.settings(spec)["cuda_graph"] and not spec.profile
        self._allows_tf32 = not spec.built_from or spec.precision == "tf32"
        self._gpu.activate()
        self._engine = engine.Engine(Path(spec.model), spec.plugins)
        self._input_names = match_names(spec.shapes, self._engine.inputs, "input")
        self._output_names = match_names(spec.output_names, self._engine.outputs, "output")
        self._context, self._stream = self._new_context()
        if spec.profile:
            self._context.profiler = self._profiler = Profiler()

    def _new_context(self) -> tuple[Any, cuda.Stream]:
        shapes = {own: self._spec.shapes[name] for name, own in self._input_names.items()}
        profile = self._engine.profile_for(shapes)
        context, stream = self._engine.new_context(), cuda.Stream()
        if profile and not context.set_optimization_profile_async(profile, stream.handle):
            raise engine.LOG.failure(f"TensorRT can't select the engine's profile {profile}")
        for name, shape in shapes.items():  # for the layer report, even if no call binds it
            context.set_input_shape(name, shape)
        return context, stream

    def bind_concurrent(self, inputs: Tensors) -> Callable[[], Any]:
        """Bind a call that has a context, a stream and buffers of its own."""
        return self._in_own_thread(self._bind(inputs, *self._new_context()))

    def bind_buffers(self, inputs: Tensors, is_concurrent: bool) -> protocol.BufferedCall:
        if is_concurrent:
            call = self._in_own_thread(execution := self._bind(inputs, *self._new_context()))
        else:
            call, execution = self.bind(inputs), self._execution
        views = execution.input_views()
        buffers = {name: views[own] for name, own in self._input_names.items()}
        return protocol.BufferedCall(call, buffers, lambda _: self._outputs_of(execution))

    def _in_own_thread(self, execution: Execution) -> Callable[[], Any]:
        execution()  # a graph is captured in the first call, while no other thread uses the GPU
        local = threading.local()

        def call() -> None:
            if not hasattr(local, "is_active"):  # each thread has its own current GPU
                self._gpu.activate()
                local.is_active = True
            execution()

        return call

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        if hasattr(self, "_execution"):
            self._execution.close()
        self._execution = self._bind(inputs, self._context, self._stream)
        return self._profiled_call if self._spec.profile else self._execution

    def _bind(self, inputs: Tensors, context: Any, stream: cuda.Stream) -> Execution:
        renamed = {own: inputs[name] for name, own in self._input_names.items()}
        return Execution(self._engine, context, stream, renamed, self._as_graph)

    def _profiled_call(self) -> None:
        self._execution()
        self._profiler.calls += 1

    def outputs(self, result: Any) -> Tensors:
        return self._outputs_of(self._execution)

    def _outputs_of(self, execution: Execution) -> Tensors:
        tensors = execution.outputs()
        return {name: tensors[own] for name, own in self._output_names.items()}

    def gpu(self) -> Gpu | None:
        return Monitor(self._gpu.pci_bus_id).gpu()

    def device_mem_mib(self) -> float | None:
        """Read the memory in use, which is the peak since an engine allocates all at the start."""
        return Monitor(self._gpu.pci_bus_id).memory_mib()

    def device_figures(self, call: Callable[[], Any]) -> protocol.DeviceFigures:
        energy_mj = Monitor(self._gpu.pci_bus_id).energy_mj(call)
        call()
        deadline, stages = time.monotonic() + _STAGE_S, [self._execution.stages_ms()]
        while len(stages) < _STAGE_CALLS and time.monotonic() < deadline:
            stages.append(self._execution.stages_ms())
        upload_ms, compute_ms, download_ms = np.median(stages, axis=0).tolist()
        return protocol.DeviceFigures(
            upload_ms=upload_ms, compute_ms=compute_ms, download_ms=download_ms, energy_mj=energy_mj
        )

    def profile(self) -> protocol.Steps:
        report, times_ms = self._engine.layer_report(self._context), self._profiler.medians_ms()
        if not times_ms:
            raise UnsupportedError("TensorRT's profiler reported no layer")
        steps = layers.steps(report, times_ms, self._spec.device, self._allows_tf32)
        return protocol.Steps(steps=steps)

    def placement(self, inputs: Tensors) -> Placement:
        report = self._engine.layer_report(self._context)
        return Placement(
            kernels=layers.kernels(report, self._spec.device, self._allows_tf32),
            device_kind="integrated" if self._gpu.integrated else "discrete",
            timed_region=regions.PINNED,
        )
