"""Runs a model with OpenVINO, on any device."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import openvino as ov

from backbench_runners import cpu_flags, protocol, regions
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.openvino import decoder_graph, dynamic, outputs, state
from backbench_runners.openvino.counters import Counters
from backbench_runners.openvino.decoder import HandingDecoder, OpenVinoDecoder, StatefulDecoder
from backbench_runners.openvino.devices import Devices
from backbench_runners.openvino.kernels import PRECISIONS, KernelReader, reshape
from backbench_runners.protocol import LoadSpec, Placement, Tensors, UnsupportedError
from backbench_runners.sensors.gpus import Gpu

_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_COMPRESSED = ("int8-weights", "int4-weights")
_SIXTEEN_BITS = {"f16": "fp16", "bf16": "bf16"}
_BYPASS_CACHE = "NPU_BYPASS_UMD_CACHING"
_STATIC_ONLY = "OpenVINO's NPU takes only static shapes"


class OpenVinoRunner(protocol.Runner):
    formats = ("onnx", "openvino")

    def __init__(self) -> None:
        # The GPU's driver keeps compiled kernels on disk, which would make a cold load a warm one.
        os.environ.setdefault("NEO_CACHE_PERSISTENT", "0")
        self._core = ov.Core()
        self._devices = Devices(self._core)
        self._npu_mib: float | None = None
        self._decoder: OpenVinoDecoder | None = None
        self._loaded_with: protocol.Settings | None = None

    def version(self) -> str:
        return str(ov.get_version())

    def devices(self) -> dict[str, str]:
        return self._devices.names()

    def is_default(self, device: str) -> bool:
        return self._devices.is_intels(device)

    def explain_missing(self, device: str) -> str:
        return self._devices.explain_missing(device)

    def driver(self, device: str) -> str | None:
        return self._devices.driver(device)

    def recipe(self, device: str, precision: str) -> str:
        if precision in _COMPRESSED:  # every device decompresses them to its own floats
            return precision
        if precision == "int8-dynamic":
            return self._dynamic_recipe(device)
        if precision.endswith("-weights"):
            raise UnsupportedError(f"OpenVINO runs {precision} only from a file that is stored so")
        if precision not in (*_HINTS, "int8"):
            raise UnsupportedError(f"OpenVINO has no {precision} arithmetic")
        if device != "cpu" and device in self.devices():  # an NPU's kernels can't be read back
            able = self._devices.property(device, "OPTIMIZATION_CAPABILITIES")
            if precision.upper() not in able:
                raise UnsupportedError(f"this {device} has no {precision} arithmetic")
        return "int8-asymmetric" if precision == "int8" else "source"

    def _dynamic_recipe(self, device: str) -> str:
        if device not in self.devices():
            return "int8-dynamic-asymmetric"
        if not self._devices.supports(device, dynamic.GROUP_SIZE):
            raise UnsupportedError(f"OpenVINO has no dynamic quantization on this {device}")
        hint, group_size = _default_hint(device), dynamic.default_group_size(device)
        return dynamic.recipe(device, self._compiler(device, hint, group_size))

    def _compiler(self, device: str, hint: str, group_size: str | None) -> dynamic.Compile:
        """Return a function that compiles a small model, to see what the device makes of it."""
        config = {"INFERENCE_PRECISION_HINT": hint}
        if group_size:
            config[dynamic.GROUP_SIZE] = group_size
        return lambda model: self._core.compile_model(model, device.upper(), config)

    def settings(self, spec: LoadSpec) -> protocol.Settings | None:
        if self._loaded_with and spec == self._spec:
            return self._loaded_with
        if spec.device not in self.devices():  # only the device knows which properties it takes
            return None
        return self._read(spec)[1]

    def _read(self, spec: LoadSpec) -> tuple[Any, protocol.Settings]:
        """Give the model as it will be compiled, except for its shapes, and the settings."""
        if spec.decoder and spec.device.startswith("npu"):
            raise UnsupportedError(f"{_STATIC_ONLY}, and a decoder's cache grows in each step")
        if spec.min_shapes != spec.max_shapes and spec.device.startswith("npu"):
            raise UnsupportedError(f'{_STATIC_ONLY}; use shape_mode = "static"')
        model = outputs.read_model(self._core, spec.model)
        if not spec.decoder:
            shapes = {"min_shapes": spec.min_shapes, "max_shapes": spec.max_shapes}
            return model, self._settings(spec, model) | shapes
        changes = decoder_graph.adapt(model, spec.decoder)
        return model, self._settings(spec, model) | changes

    def _settings(self, spec: LoadSpec, model: Any) -> protocol.Settings:
        on_cpu = spec.device == "cpu"
        hint = _HINTS.get(spec.precision, _default_hint(spec.device))
        config: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": hint}
        if spec.requests:
            config["PERFORMANCE_HINT"] = "THROUGHPUT"
            config["PERFORMANCE_HINT_NUM_REQUESTS"] = str(spec.requests)
        if spec.streams:
            del config["PERFORMANCE_HINT_NUM_REQUESTS"]
            config["NUM_STREAMS"] = str(spec.streams)
        if spec.requests and not spec.device.startswith(("cpu", "npu")):
            config["ALLOW_AUTO_BATCHING"] = False  # it would run another batch than the case's
        if on_cpu:
            config["INFERENCE_NUM_THREADS"] = spec.threads
        # By default, activations that meet compressed weights are quantized unannounced.
        if self._devices.supports(spec.device, dynamic.GROUP_SIZE):
            is_asked = spec.precision == "int8-dynamic"
            config[dynamic.GROUP_SIZE] = (
                dynamic.default_group_size(spec.device) if is_asked else "0"
            )
        if model.get_variables():
            cache_type = "u8" if on_cpu and spec.precision == "int8" else hint
            supported = self._devices.property(spec.device, "SUPPORTED_PROPERTIES")
            config |= state.cache_precisions(cache_type, supported, spec.options)
        return {
            "device": spec.device.upper(),
            "properties": config | spec.options,
            "resets_state": bool(model.get_variables()),
        }

    def load(self, spec: LoadSpec) -> None:
        self._spec, self._decoder = spec, None
        self._npu_mib_before = self._devices.npu_mib(spec.device)
        self._fills_tensors = self._devices.has_pinned_tensors(spec.device)
        model, settings = self._read(spec)
        self._loaded_with = settings
        config, on_cpu = settings["properties"], spec.device == "cpu"
        if on_cpu:
            self._require_native(config["INFERENCE_PRECISION_HINT"])
        if not spec.compile_cache and self._devices.supports(spec.device, _BYPASS_CACHE):
            config = {_BYPASS_CACHE: True} | config  # the NPU's driver has a cache of its own
        if spec.profile:
            config = {"PERF_COUNT": True} | config
        elif spec.compile_cache:
            config = {"CACHE_DIR": spec.compile_cache} | config
        if not spec.decoder:  # a decoder keeps its open shapes, as it does in openvino-genai
            reshape(model, settings["min_shapes"], settings["max_shapes"])
        self._initial = state.initial_values(model) if on_cpu and model.get_variables() else {}
        self._readers = state.readers(model) if model.get_variables() else {}
        self._compiled = self._core.compile_model(model, settings["device"], config)
        self._request = self._compiled.create_infer_request()
        self._counters = Counters(self._request, spec.device)

    def _require_native(self, hint: str) -> None:
        """Refuse a type that the CPU lacks. Emulated bf16 kernels are read back as bf16."""
        if precision := _SIXTEEN_BITS.get(hint.lower()):
            cpu_flags.require_native(
                precision, self._devices.property("cpu", "OPTIMIZATION_CAPABILITIES")
            )

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        self._feed(self._request, inputs)
        # The base class's method: the Python wrapper around it adds tens of microseconds.
        infer = ov.InferRequest.__mro__[1].infer
        call = functools.partial(infer, self._request, {}, True, False)
        counted = self._counters.counting(call) if self._spec.profile else call
        return state.with_reset(counted, self._request, self._initial)

    def bind_concurrent(self, inputs: Tensors) -> Callable[[], Any]:
        """Bind an asynchronous call, which runs on a stream of the model and not in the caller."""
        return self._asynchronous(self._compiled.create_infer_request(), inputs)

    def bind_buffers(self, inputs: Tensors, is_concurrent: bool) -> protocol.BufferedCall:
        request = self._compiled.create_infer_request() if is_concurrent else self._request
        call = self._asynchronous(request, inputs) if is_concurrent else self.bind(inputs)
        ports = {name: port for port in self._compiled.inputs for name in port.get_names()}
        buffers = {
            n: request.get_tensor(ports[n]).data if n in ports else inputs[n] for n in inputs
        }
        read = outputs.reader(request, self._compiled.outputs, self._spec.output_names)
        return protocol.BufferedCall(call, buffers, read)

    def _asynchronous(self, request: Any, inputs: Tensors) -> Callable[[], Any]:
        self._feed(request, inputs)
        start = ov.InferRequest.__mro__[1].start_async

        def call() -> None:
            start(request, {}, None)
            request.wait()

        return state.with_reset(call, request, self._initial)

    def bind_decoder(self, layout: DecoderLayout, most_tokens: int) -> OpenVinoDecoder:
        compiled, request = self._compiled, self._request
        if self._decoder:  # it has room for any length, and knows what its requests were given
            return self._decoder
        if request.query_state():
            self._decoder = StatefulDecoder(compiled, layout, request, self._readers)
        else:
            self._decoder = HandingDecoder(compiled, layout, request, self._spec.device == "cpu")
        return self._decoder

    def _feed(self, request: Any, inputs: Tensors) -> None:
        for port in self._compiled.inputs:
            name = next(name for name in inputs if name in port.get_names())
            if self._fills_tensors:  # any other tensor would be copied to this one in each call
                ov.Tensor(inputs[name]).copy_to(request.get_tensor(port))
            else:
                request.set_tensor(port, ov.Tensor(inputs[name]))

    def outputs(self, result: Any) -> protocol.Outputs:
        return outputs.read(self._request, self._compiled.outputs, self._spec.output_names)

    def gpu(self) -> Gpu | None:
        return self._devices.gpu(self._spec.device)

    def cache_hit(self) -> bool:
        return bool(self._spec.compile_cache and self._compiled.get_property("LOADED_FROM_CACHE"))

    def device_mem_mib(self) -> float | None:
        if (device := self._spec.device).startswith("gpu"):
            return self._devices.gpu_mib(device) or None
        # The NPU's count may include other processes, so it is taken once, before another loads.
        if self._npu_mib is None:
            self._npu_mib = max(self._devices.npu_mib(device) - self._npu_mib_before, 0)
        return self._npu_mib or None

    def profile(self) -> protocol.Steps:
        has_layers = not self._spec.device.startswith("npu")
        runtime = self._compiled.get_runtime_model() if has_layers else None
        steps = self._counters.steps(runtime)
        if runtime and (reader := self._kernel_reader(self._spec.device)).trials:
            names = reader.dynamic_layers(self._static_source(), runtime)
            steps = [replace(one, precision="int8") if one.name in names else one for one in steps]
        return protocol.Steps(steps=steps)

    def placement(self, inputs: Tensors) -> Placement:
        setting = self._compiled.get_property
        reported = setting("EXECUTION_DEVICES")
        device = reported if isinstance(reported, str) else "+".join(reported)
        device = device.lower().removesuffix(".0")
        is_pinned = self._fills_tensors and not self._spec.decoder
        common = Placement(
            kernels=[],
            device_kind=None if device == "cpu" else self._devices.kind(self._spec.device),
            timed_region=regions.PINNED if is_pinned else regions.PAGEABLE,
        )
        hint = setting("INFERENCE_PRECISION_HINT").get_type_name()
        if device.startswith("npu"):  # it compiles to a blob that has no layers to look at
            precision = None if self._spec.precision == "int8" else PRECISIONS.get(hint)
            whole = protocol.Kernel(device=device, precision=precision, macs=None)
            return replace(common, kernels=[whole])
        threads = setting("INFERENCE_NUM_THREADS") if device == "cpu" else None
        runtime = self._compiled.get_runtime_model()
        found = self._kernel_reader(device).kernels(self._static_source(), runtime, inputs)
        streams = int(str(setting("NUM_STREAMS"))) if self._spec.requests else None
        return replace(common, kernels=found, threads=threads, streams=streams)

    def _static_source(self) -> Any:
        source = self._core.read_model(self._spec.model)
        if self._spec.decoder:
            return decoder_graph.one_step(source, self._spec.decoder, self._spec.shapes)
        reshape(source, self._spec.shapes, self._spec.shapes)
        state.size_for_first_step(source)
        return source

    def _kernel_reader(self, ran_on: str) -> KernelReader:
        setting, device = self._compiled.get_property, self._spec.device
        hint = setting("INFERENCE_PRECISION_HINT").get_type_name()
        has_groups = self._devices.supports(device, dynamic.GROUP_SIZE)
        group_size = str(setting(dynamic.GROUP_SIZE)) if has_groups else None
        compile_alike = self._compiler(device, hint, group_size)
        trials = None if group_size in (None, "0") else dynamic.ProductTrials(compile_alike)
        return KernelReader(ran_on, PRECISIONS.get(hint), compile_alike, trials)


def _default_hint(device: str) -> str:
    """Give the type of the floats around quantized layers. Unpinned, some CPUs would take bf16."""
    return "f32" if device == "cpu" else "f16"
