"""Targets (`backend:device`), and the runner behind each backend."""

import functools
import re
from importlib.metadata import entry_points

from backbench.errors import suggest

_RUNNERS = {
    "onnxruntime": "backbench_runners.onnxruntime_runner:OnnxRuntimeRunner",
    "openvino": "backbench_runners.openvino_runner:OpenVinoRunner",
    "coreml": "backbench_runners.coreml.runner:CoreMlRunner",
    "tensorrt": "backbench_runners.trt.runner:TensorRtRunner",
    "npu": "backbench_runners.npu.runner:NpuRunner",
}
EMULATOR = "npu:emulated"
_INSTALL = {
    "npu": "`pip install numba`",
    "coreml": "`pip install coremltools onnx2coreml` (the extra `coreml`); it runs only on macOS",
    "tensorrt": "`pip install tensorrt cuda-bindings nvidia-ml-py` (the extra `tensorrt`)",
}
_ALIASES = {"ort": "onnxruntime", "ov": "openvino", "trt": "tensorrt"}

WELL_KNOWN = (
    *("onnxruntime:cpu", "onnxruntime:cuda", "onnxruntime:webgpu"),
    *("openvino:cpu", "openvino:gpu", "openvino:npu"),
    *("coreml:ane", "coreml:gpu", "coreml:cpu", "tensorrt:cuda", EMULATOR),
)


@functools.cache
def runners() -> dict[str, str]:
    """Each backend's runner as `module:Class`. Only a worker imports it."""
    added = {point.name.lower(): point.value for point in entry_points(group="backbench.runners")}
    return _RUNNERS | added


def install_advice(backend: str) -> str:
    return _INSTALL.get(backend, f"`pip install {backend}`")


def backend_of(target: str) -> str:
    return target.partition(":")[0]


def device_of(target: str) -> str:
    return target.partition(":")[2]


def parse_target(text: str) -> str:
    backend, _, device = (part.strip() for part in text.casefold().partition(":"))
    backend = _ALIASES.get(backend, backend)
    target = f"{backend}:{device.removesuffix('executionprovider').removesuffix('.0')}"
    known = backend in runners() and (backend != "coreml" or target in WELL_KNOWN)
    if known and re.fullmatch(r"[\w.-]+", device_of(target)):
        return target
    raise ValueError(f"unknown target {text!r}; {suggest(text, WELL_KNOWN)}")
