"""ONNX Runtime, on any execution provider."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from backbench_runners import onnxruntime_providers as providers
from backbench_runners import onnxruntime_webgpu as webgpu
from backbench_runners.nvml import Monitor
from backbench_runners.onnxruntime_kernels import kernels, operations, steps
from backbench_runners.protocol import (
    DeviceFigures,
    LoadSpec,
    Placement,
    Runner,
    Steps,
    Tensors,
    UnsupportedError,
)

_SESSION_PREFIXES = ("session.", "optimization.", "mlas.", "ep.")
_NODE_BY_NODE = ("cpu", "cuda", "webgpu")  # a provider that compiles subgraphs can't save them


class OnnxRuntimeRunner(Runner):
    warm_calls = 2  # the second call allocates the memory plan that the first one recorded

    def version(self) -> str:
        return str(ort.__version__)

    def devices(self) -> dict[str, str]:
        found = {}
        for device in dict.fromkeys([*providers.built_in(), "webgpu"]):
            with contextlib.suppress(UnsupportedError):
                found[device] = providers.try_device(device)
        return found

    def explain_missing(self, device: str) -> str:
        try:
            return f"{providers.try_device(device)} did not start at first"
        except UnsupportedError as error:
            return str(error)

    def driver(self, device: str) -> str | None:
        return Monitor().driver() if device in providers.NVIDIA else None

    def recipe(self, device: str, precision: str) -> str:
        if precision == "int8":
            return "int8-symmetric" if device in providers.NVIDIA else "int8-asymmetric"
        if precision in ("fp16", "bf16"):
            return precision
        if precision == "fp32":
            return "named-dims"
        raise UnsupportedError(f"ONNX Runtime has no {precision} arithmetic")

    def load(self, spec: LoadSpec) -> None:
        self._spec = spec
        options, self._graph = self._options(), None
        if spec.profile:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(spec.profile, "profile"))
        if spec.profile and spec.device in _NODE_BY_NODE:
            self._graph = options.optimized_model_filepath = str(Path(spec.profile, "model.onnx"))
            apart = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(apart, "weights.bin")
        self._session = self._open(options)

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        return functools.partial(self._session.run, self._spec.output_names, inputs)

    def bind_concurrent(self, inputs: Tensors) -> Callable[[], Any]:
        if self._spec.device in ("dml", "webgpu"):
            raise UnsupportedError(f"ONNX Runtime runs one call at a time on {self._spec.device}")
        return self.bind(inputs)

    def outputs(self, result: Any) -> Tensors:
        named = zip(self._spec.output_names, result, strict=True)
        return {name: value for name, value in named if isinstance(value, np.ndarray)}

    def device_mem_mib(self) -> float | None:
        """Its arena only grows, so this is also the peak."""
        return Monitor().memory_mib() if self._spec.device in providers.NVIDIA else None

    def device_figures(self, call: Callable[[], Any]) -> DeviceFigures:
        on_nvidia = self._spec.device in providers.NVIDIA
        return DeviceFigures(energy_mj=Monitor().energy_mj(call) if on_nvidia else None)

    def profile(self) -> Steps:
        cuda = self._session.get_provider_options().get("CUDAExecutionProvider", {})
        events = json.loads(Path(self._session.end_profiling()).read_bytes(), strict=False)
        return Steps(steps=steps(events, cuda.get("use_tf32") == "1"), graph=self._graph)

    def placement(self, inputs: Tensors) -> Placement:
        """Only the profiler tells each kernel's provider and types, so load once more with it."""
        threads = self._session.get_session_options().intra_op_num_threads
        cuda = self._session.get_provider_options().get("CUDAExecutionProvider", {})
        del self._session
        options = self._options()
        options.enable_profiling = True
        # The profile leaves out the shapes of packed weights. Packing doesn't choose kernels.
        options.add_session_config_entry("session.disable_prepacking", "1")
        with tempfile.TemporaryDirectory() as folder:
            options.profile_file_prefix = str(Path(folder, "profile"))
            session = self._open(options)
            session.run(None, inputs)
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        device, adapter = self._spec.device, None
        if device == "webgpu":
            adapter = webgpu.adapter(self._spec.options.get("powerPreference", ""))
        elsewhere = [one for one in operations(events) if one.device != device]
        return Placement(
            kernels=kernels(events, allows_tf32=cuda.get("use_tf32") == "1"),
            threads=threads,
            device_name=adapter.name if adapter else None,
            device_kind=adapter.kind if adapter else None,
            off_device=None if device == "cpu" else elsewhere,
        )

    def _options(self) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._spec.threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        for name, size in self._spec.fixed_dims.items():
            options.add_free_dimension_override_by_name(name, size)
        for key, value in self._spec.options.items():
            if key.startswith(_SESSION_PREFIXES):
                options.add_session_config_entry(key, value)
        return options

    def _open(self, options: Any) -> Any:
        spec = self._spec
        settings = {k: v for k, v in spec.options.items() if not k.startswith(_SESSION_PREFIXES)}
        if spec.device == "cpu" and settings:
            raise ValueError(
                f"unknown option {next(iter(settings))!r}: the CPU provider takes only session "
                f"settings, which start with {', '.join(_SESSION_PREFIXES)}"
            )
        if spec.device == "cuda":
            settings = {"use_tf32": "0"} | settings  # TF32 is on by default, and is not fp32
        # With static shapes this fusion turns a quantized MatMul and its bias into a float Gemm.
        disabled = ["MatMulAddFusion"] if spec.precision == "int8" else []
        return providers.open_session(spec.model, options, spec.device, settings, disabled)
