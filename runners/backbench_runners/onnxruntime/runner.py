"""Runs a model with ONNX Runtime, on any execution provider."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort

from backbench_runners import cpu_flags, protocol, regions
from backbench_runners.generation.decoder import Decoder
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.nvml import Monitor
from backbench_runners.onnxruntime import calls, pinned, precision_options, providers, raw_outputs
from backbench_runners.onnxruntime.block_products import show_compute_types
from backbench_runners.onnxruntime.decoder import appends_in_place, open_decoder
from backbench_runners.onnxruntime.gpu_calls import GpuCall
from backbench_runners.onnxruntime.kernels import kernels, operations, steps
from backbench_runners.protocol import LoadSpec, Placement, Tensors, UnsupportedError
from backbench_runners.sensors.gpus import Gpu

_SESSION_PREFIXES = ("session.", "optimization.", "mlas.", "ep.")
_SWITCHES = ("enable_cpu_mem_arena", "enable_mem_pattern")  # attributes of SessionOptions
_ON_THE_CPU = ("cpu", "xnnpack", "dnnl", "acl")
_NODE_BY_NODE = ("cpu", "cuda", "webgpu")  # a provider that compiles subgraphs can't save them


class OnnxRuntimeRunner(protocol.Runner):
    warm_calls = 2  # the second call allocates the memory plan that the first one recorded
    _gpu_call: GpuCall | None = None

    def version(self) -> str:
        return str(ort.__version__)

    def devices(self) -> dict[str, str]:
        found = {}
        for device in dict.fromkeys([*providers.built_in(), *providers.PLUGINS]):
            with contextlib.suppress(UnsupportedError):
                found[device] = providers.try_device(device)
        return found

    def is_default(self, device: str) -> bool:
        adapter = providers.adapter_of(device, {}) if device == "qnn" else None
        return not adapter or adapter.kind != "software"

    def explain_missing(self, device: str) -> str:
        try:
            return f"{providers.try_device(device)} did not start at first"
        except UnsupportedError as error:
            return str(error)

    def driver(self, device: str) -> str | None:
        return Monitor().driver() if device in providers.NVIDIA else None

    def recipe(self, device: str, precision: str) -> str:
        if precision == "int8" and device == "tensorrt":
            return "int8-tensorrt"
        if precision == "int8":
            return "int8-symmetric" if device in providers.NVIDIA else "int8-asymmetric"
        if precision in ("fp16", "bf16"):
            return precision
        if precision == "fp32":
            return "named-dims"
        if precision == "int8-dynamic" and device in (*providers.NVIDIA, "webgpu"):
            raise UnsupportedError(f"ONNX Runtime has no dynamic int8 kernels on {device}")
        if precision in ("int8-dynamic", "int8-weights", "int4-weights"):
            return f"onnxruntime-{precision}"
        if precision.endswith("-weights"):
            raise UnsupportedError(
                f"ONNX Runtime runs {precision} only from a file that is stored so"
            )
        raise UnsupportedError(f"ONNX Runtime has no {precision} arithmetic")

    def settings(self, spec: LoadSpec) -> protocol.Settings:
        # Whether buffers are bound depends on the tensors' types, which only a session tells.
        if not (hasattr(self, "_session") and spec.model == self._spec.model):
            return self._settings_for(spec) | {"io_binding": None}
        if spec.decoder:
            return self._settings | {"io_binding": appends_in_place(spec, spec.decoder)}
        is_bound = calls.binds_buffers(self._session, self._spec.device, spec.output_names)
        return self._settings | {"io_binding": is_bound and not raw_outputs.has_any(self._session)}

    def _settings_for(self, spec: LoadSpec) -> protocol.Settings:
        entries = {k: v for k, v in spec.options.items() if k.startswith(_SESSION_PREFIXES)}
        switches = {k: _switch(k, v) for k, v in spec.options.items() if k in _SWITCHES}
        settings = {k: v for k, v in spec.options.items() if k not in (*entries, *switches)}
        threads = {"intra_op_num_threads": spec.threads, "inter_op_num_threads": 1}
        if spec.shares_cores:  # each session has its own threads, which would spin on after a call
            entries = {"session.force_spinning_stop": "1"} | entries
        # A case's options may name an OpenVINO device with a precision that the default lacks.
        precision = "fp32" if spec.is_trial and spec.device == "openvino" else spec.precision
        settings = precision_options.provider_options(spec.device, precision, settings)
        where_needed = {
            "plugin": providers.plugin_of(spec.device),
            "environment": precision_options.environment(spec.device),
        }
        # With static shapes this fusion turns a quantized MatMul and its bias into a float Gemm.
        disabled = ["MatMulAddFusion"] if spec.precision == "int8" else []
        return {
            "provider": providers.built_in().get(spec.device),
            "provider_options": settings,
            "session_options": threads | switches,
            "session_config": entries,
            "disabled_optimizers": disabled,
            "free_dimension_overrides": spec.fixed_dims,
        } | {name: value for name, value in where_needed.items() if value}

    def load(self, spec: LoadSpec) -> None:
        self._spec, self._settings, self._gpu_call = spec, self._settings_for(spec), None
        if spec.device in _ON_THE_CPU and spec.precision in ("fp16", "bf16"):
            cpu_flags.require_native(spec.precision)
        options, self._graph = self._options(spec.profile), None
        if spec.profile and spec.device in _NODE_BY_NODE:
            self._graph = options.optimized_model_filepath = str(Path(spec.profile, "model.onnx"))
            apart = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(apart, "weights.bin")
        self._session = self._open(options)

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        return self._bind(inputs, is_concurrent=False)

    def _bind(self, inputs: Tensors, is_concurrent: bool) -> Callable[[], Any]:
        session, device, names = self._session, self._spec.device, self._spec.output_names
        if raw_outputs.has_any(session):
            return raw_outputs.bind(session, inputs, names)
        if device not in calls.GPUS or not calls.binds_buffers(session, device, names):
            return calls.bind(session, device, inputs, names)
        gpu = int(self._spec.options.get("device_id", 0))
        pin = functools.partial(pinned.copy_of, gpu=gpu) if device in providers.NVIDIA else None
        self._gpu_call = GpuCall(session, inputs, names, pin, is_concurrent)
        return self._gpu_call

    def bind_concurrent(self, inputs: Tensors) -> Callable[[], Any]:
        if self._spec.device in ("dml", "webgpu"):
            raise UnsupportedError(f"ONNX Runtime runs one call at a time on {self._spec.device}")
        return self._bind(inputs, is_concurrent=True)

    def bind_decoder(self, layout: DecoderLayout, most_tokens: int) -> Decoder:
        self._gpu_call = None
        return open_decoder(self._session, self._spec, layout, most_tokens)

    def bind_buffers(self, inputs: Tensors, is_concurrent: bool) -> protocol.BufferedCall:
        call = self.bind_concurrent(inputs) if is_concurrent else self.bind(inputs)
        # Every other kind of call reads the arrays themselves.
        buffers = call.inputs if isinstance(call, GpuCall) else inputs
        return protocol.BufferedCall(call, buffers, self.outputs)

    def outputs(self, result: Any) -> protocol.Outputs:
        return dict(zip(self._spec.output_names, map(raw_outputs.read, result), strict=True))

    def gpu(self) -> Gpu | None:
        return Monitor().gpu() if self._spec.device in providers.NVIDIA else None

    def device_mem_mib(self) -> float | None:
        """Read the memory in use, which is the peak since the arena only grows."""
        return Monitor().memory_mib() if self._spec.device in providers.NVIDIA else None

    def device_figures(self, call: Callable[[], Any]) -> protocol.DeviceFigures:
        on_nvidia = self._spec.device in providers.NVIDIA
        return protocol.DeviceFigures(energy_mj=Monitor().energy_mj(call) if on_nvidia else None)

    def profile(self) -> protocol.Steps:
        return protocol.Steps(steps=steps(*self._end_profiling()), graph=self._graph)

    def placement(self, inputs: Tensors) -> Placement:
        """Load once more with the profiler, which alone tells each kernel's provider and types."""
        threads = self._session.get_session_options().intra_op_num_threads
        region = self._gpu_call.timed_region if self._gpu_call else regions.PAGEABLE
        del self._session
        self._gpu_call = None
        with tempfile.TemporaryDirectory() as folder:
            options = self._options(folder)
            # The profile leaves out the shapes of packed weights. Packing doesn't choose kernels.
            options.add_session_config_entry("session.disable_prepacking", "1")
            self._session = self._open(options)
            if raw_outputs.has_any(self._session):
                raw_outputs.bind(self._session, inputs, self._spec.output_names)()
            else:
                self._session.run(None, inputs)
            events, allows_tf32 = self._end_profiling()
        device = self._spec.device
        adapter = providers.adapter_of(device, self._spec.options)
        elsewhere = [op for op in operations(events) if op.device != device]
        return Placement(
            kernels=kernels(events, allows_tf32),
            threads=threads,
            timed_region=region,
            device_name=adapter.name if adapter else None,
            device_kind=adapter.kind if adapter else None,
            off_device=None if device == "cpu" else elsewhere,
        )

    def _end_profiling(self) -> tuple[list[dict[str, Any]], bool]:
        """Return the profile's events, and whether the session allows TF32."""
        cuda = self._session.get_provider_options().get("CUDAExecutionProvider", {})
        events = json.loads(Path(self._session.end_profiling()).read_bytes(), strict=False)
        show_compute_types(events, self._spec)
        return events, cuda.get("use_tf32") == "1"

    def _options(self, profile_folder: str | None) -> Any:
        options = ort.SessionOptions()
        if profile_folder:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(profile_folder, "profile"))
        options.log_severity_level = 3
        for name, value in self._settings["session_options"].items():
            setattr(options, name, value)
        for name, size in self._settings["free_dimension_overrides"].items():
            options.add_free_dimension_override_by_name(name, size)
        for key, value in self._settings["session_config"].items():
            options.add_session_config_entry(key, value)
        return options

    def _open(self, options: Any) -> Any:
        spec, settings = self._spec, self._settings["provider_options"]
        if spec.device == "cpu" and settings:
            raise ValueError(
                f"unknown option {next(iter(settings))!r}: the CPU provider takes only session "
                f"settings, which start with {', '.join(_SESSION_PREFIXES)}, and "
                f"{', '.join(_SWITCHES)}"
            )
        disabled = self._settings["disabled_optimizers"]
        return providers.open_session(spec.model, options, spec.device, settings, disabled)


def _switch(name: str, text: str) -> bool:
    if (word := text.strip().casefold()) not in ("0", "1", "false", "true"):
        raise ValueError(f"the option {name} is {text!r}; expected true or false")
    return word in ("1", "true")
