"""ONNX Runtime, on any execution provider."""

import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from backbench_runners.onnxruntime_kernels import device_of, kernels
from backbench_runners.protocol import LoadSpec, Placement, Runner, Tensors, UnsupportedError

_CPU = "CPUExecutionProvider"
_REMOTE = "AzureExecutionProvider"  # in every wheel, but it computes nothing here
_PACKAGES = {
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "dml": "onnxruntime-directml",
    "openvino": "onnxruntime-openvino",
    "qnn": "onnxruntime-qnn",
}
_SESSION_PREFIXES = ("session.", "optimization.", "mlas.", "ep.")


def _providers() -> dict[str, str]:
    return {device_of(name): name for name in ort.get_available_providers() if name != _REMOTE}


class OnnxRuntimeRunner(Runner):
    warm_calls = 2  # the second call allocates the memory plan that the first one recorded

    def version(self) -> str:
        return str(ort.__version__)

    def devices(self) -> dict[str, str]:
        return _providers()

    def explain_missing(self, device: str) -> str:
        cause = f"this build of ONNX Runtime has no {device} provider"
        if device not in _PACKAGES:
            return f"{cause} (it has: {', '.join(_providers())})"
        return f"{cause}; `pip install {_PACKAGES[device]}` in place of onnxruntime"

    def recipe(self, device: str, precision: str) -> str:
        if precision == "int8":
            return "int8-symmetric" if device in ("cuda", "tensorrt") else "int8-asymmetric"
        if precision in ("fp16", "bf16"):
            return precision
        if precision == "fp32":
            return "named-dims"
        raise UnsupportedError(f"ONNX Runtime has no {precision} arithmetic")

    def load(self, spec: LoadSpec) -> None:
        self._spec = spec
        self._session = self._open(self._options())

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        return functools.partial(self._session.run, self._spec.output_names, inputs)

    def outputs(self, result: Any) -> Tensors:
        named = zip(self._spec.output_names, result, strict=True)
        return {name: value for name, value in named if isinstance(value, np.ndarray)}

    def placement(self, inputs: Tensors) -> Placement:
        """Only the profiler tells each kernel's provider and types, so load once more with it."""
        threads = self._session.get_session_options().intra_op_num_threads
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
        return Placement(kernels=kernels(events), threads=threads)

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
        provider = _providers()[spec.device]
        settings = {k: v for k, v in spec.options.items() if not k.startswith(_SESSION_PREFIXES)}
        if provider == _CPU and settings:
            raise ValueError(
                f"unknown option {next(iter(settings))!r}: the CPU provider takes only session "
                f"settings, which start with {', '.join(_SESSION_PREFIXES)}"
            )
        if spec.device == "cuda":
            ort.preload_dlls()
            settings = {"use_tf32": "0"} | settings  # TF32 is on by default, and is not fp32
        # With static shapes this fusion turns a quantized MatMul and its bias into a float Gemm.
        disabled = ["MatMulAddFusion"] if spec.precision == "int8" else []
        try:
            session = ort.InferenceSession(
                spec.model,
                options,
                providers=[(provider, settings)],
                enable_fallback=False,
                disabled_optimizers=disabled,
            )
        except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
            raise UnsupportedError(str(error).partition("NOT_IMPLEMENTED : ")[2]) from error
        if provider not in session.get_providers():
            raise UnsupportedError(f"{provider} did not load; check its driver and libraries")
        return session
