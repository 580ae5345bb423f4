"""Stands in for a TensorRT engine once it has really been built, on the GPU of `nvidia_driver`.

An engine knows nothing of the request: its layers' types come from the network's tensors, TF32 from
the builder's flag, and its shapes from the network and its optimization profile.
"""

import hashlib
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from backbench_runners import nvml
from backbench_runners.sensors import energy, nvidia
from backbench_runners.tensorrt import runner
from backbench_runners.tensorrt.engine import trt
from backbench_runners.tensorrt.runner import TensorRtRunner as Runner  # noqa: F401
from doubles.nvidia_driver import SETTINGS, at, enqueue, gpu, synchronize

BUILT = Path(os.environ["BACKBENCH_CACHE"], "double-engines")


class Engine:
    """Runs, in ONNX Runtime, the graph that the real engine was built from."""

    num_optimization_profiles = 1

    def __init__(self, built):
        import onnxruntime as ort  # late, since most of the workers never load an engine

        options = ort.SessionOptions()  # its fused kernels for quantized layers have no fp8
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        self._built, self._session = built, ort.InferenceSession(built["model"], options)
        self._inputs = {port.name: port for port in self._session.get_inputs()}
        self._tensors = self._inputs | {port.name: port for port in self._session.get_outputs()}
        self.num_io_tensors = len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self._inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return getattr(trt.DataType, self._tensors[name].type[len("tensor(") : -1].upper())

    def get_tensor_format(self, name):
        return trt.TensorFormat.LINEAR

    def get_tensor_location(self, name):
        return trt.TensorLocation.DEVICE

    def get_tensor_shape(self, name):
        low, _, high = self.get_tensor_profile_shape(name, 0)
        return [a if a == b else -1 for a, b in zip(low, high, strict=True)]

    def get_tensor_profile_shape(self, name, profile):
        return self._built["shapes"][name]

    def create_runtime_config(self):
        return SimpleNamespace()

    def create_execution_context(self, config=None):
        return Context(self)

    def _layers(self):
        return {f"__myl_Fc_myl0_{at}": layer for at, layer in enumerate(self._built["layers"])}

    def create_engine_inspector(self):
        return Inspector(self)


class Inspector:
    """Each layer's first input is an fp32 residual, so only its kernel's name has its type."""

    execution_context = None

    def __init__(self, engine):
        self._engine = engine

    def get_engine_information(self, form):
        engine, context = self._engine, self.execution_context
        # A dynamic engine's kernels are known only from a context that has its shapes.
        is_dynamic = any(-1 in engine.get_tensor_shape(name) for name in engine._inputs)
        has_kernels = not is_dynamic or (context and context._shapes)
        layers = [
            {
                "Name": name,
                "LayerType": "gemm",
                "Inputs": [{"Format/Datatype": "Float"}, {"Format/Datatype": kind}],
                "TacticName": self._kernel(SETTINGS.get("layers", kind)) if has_kernels else "",
                "Metadata": metadata,
            }
            for name, (metadata, kind) in engine._layers().items()
        ]
        return json.dumps({"Layers": layers})

    def _kernel(self, kind):
        # The flag only allows TF32, and the builder may still find an fp32 kernel faster.
        is_tf32 = self._engine._built["allows_tf32"] and not SETTINGS.get("prefers_fp32")
        narrow = {"HALF": "f16f16_f16f32", "BF16": "bf16bf16_bf16f32", "INT8": "i8f16_i8i32"}
        narrow["FP8"] = "e4m3f16_e4m3f32"
        types = narrow.get(kind, "f32f32_tf32f32" if is_tf32 else "f32f32_f32f32")
        return f"sm80_xmma_gemm_{types}_f32_tn"


class Context:
    profiler = None

    def __init__(self, engine):
        self._engine, self._shapes, self._addresses, self._allocators = engine, {}, {}, {}

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator

    def get_tensor_shape(self, name):
        if SETTINGS.get("sized_by_data"):
            return [-1] * len(self._engine._tensors[name].shape)
        zeros = {n: np.zeros(shape, self._dtype(n)) for n, shape in self._shapes.items()}
        return self._engine._session.run([name], zeros)[0].shape

    def execute_async_v3(self, stream):
        enqueue("compute", self._run)
        for ms, name in enumerate(self._engine._layers() if self.profiler else [], start=1):
            self.profiler.report_layer_time(name, ms)
        if self._allocators:  # TensorRT itself waits, to learn the sizes
            synchronize(stream)
        return True

    def _dtype(self, name):
        return np.dtype(trt.nptype(self._engine.get_tensor_dtype(name)))

    def _view(self, name, shape):
        size = int(np.prod(shape)) * self._dtype(name).itemsize
        return at(self._addresses[name], "device", size).view(self._dtype(name)).reshape(shape)

    def _run(self):
        gpu.runs += 1
        time.sleep(0.001)
        session = self._engine._session
        results = session.run(None, {n: self._view(n, shape) for n, shape in self._shapes.items()})
        for output, values in zip(session.get_outputs(), results, strict=True):
            if allocator := self._allocators.get(name := output.name):
                self._addresses[name] = allocator.reallocate_output_async(
                    name, self._addresses[name], values.nbytes, 256, 0
                )
                allocator.notify_shape(name, values.shape)
            self._view(name, values.shape)[...] = values


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, data):
        return Engine(json.loads(_note(data).read_text())) if _note(data).exists() else None


def _note(engine):
    return BUILT / hashlib.sha256(engine).hexdigest()


def matrix_layers(network):
    """Yield each matrix operation's ONNX node, and the type of the tensor that it reads."""
    quantized = {}
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type == trt.LayerType.DEQUANTIZE:
            quantized[layer.get_output(0).name] = layer.get_input(0).dtype
        if layer.type in (trt.LayerType.MATRIX_MULTIPLY, trt.LayerType.CONVOLUTION):
            data = layer.get_input(0)
            yield layer.metadata, quantized.get(data.name, data.dtype).name


class Parser(trt.OnnxParser):
    path = None

    def parse_from_file(self, path):
        Parser.path = path
        return super().parse_from_file(path)


class TimedConfig:
    """Gives TensorRT-RTX's configuration the timing cache that only TensorRT has."""

    def __init__(self, real):
        vars(self).update(real=real, timings=[])

    def __getattr__(self, name):
        return getattr(self.real, name)

    def __setattr__(self, name, value):
        setattr(self.real, name, value)

    def create_timing_cache(self, data):
        return SimpleNamespace(serialize=lambda: data + b"timed", combine=lambda *_: True)

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timings.append(cache)
        return True

    def get_timing_cache(self):
        return self.timings[-1]


class Builder(trt.Builder):
    """Really builds, and notes what it was given for the Engine that stands in."""

    def create_builder_config(self):
        config = super().create_builder_config()
        return TimedConfig(config) if SETTINGS.get("timing_cache") else config

    def create_optimization_profile(self):
        self._profile = super().create_optimization_profile()
        return self._profile

    def build_serialized_network(self, network, config):
        shapes, config = {}, getattr(config, "real", config)
        for tensor in map(network.get_input, range(network.num_inputs)):
            is_dynamic = -1 in tensor.shape
            bounds = self._profile.get_shape(tensor.name) if is_dynamic else [tensor.shape] * 3
            shapes[tensor.name] = list(map(list, bounds))
        allows_tf32 = config.get_flag(trt.BuilderFlag.TF32)
        built = {"model": Parser.path, "allows_tf32": allows_tf32, "shapes": shapes}
        built["layers"] = list(matrix_layers(network))
        if (engine := super().build_serialized_network(network, config)) is not None:
            BUILT.mkdir(exist_ok=True)
            _note(engine).write_text(json.dumps(built))
        return engine


# Nothing may be doubled that the real libraries lack.
for double, real in (Engine, trt.ICudaEngine), (Context, trt.IExecutionContext):
    assert {name for name in vars(double) if name[0] != "_"} <= set(dir(real))
nvidia._Board.step_s, energy._BUSY_S, energy._IDLE_S, energy._SETTLE_S = 0.001, 0.01, 0, 0
# Its clock and its energy counter are exact, so they need no long readings.
nvml._WARM_NS, nvml._ENERGY_NS, runner._STAGE_CALLS = 0, 100 * 10**6, 5
runner.engine.HAS_TIMING_CACHE = bool(SETTINGS.get("timing_cache"))
trt.Runtime, trt.Builder, trt.OnnxParser = Runtime, Builder, Parser
