"""ONNX Runtime's half in the parent process."""

from backbench.backends.base import Backend
from backbench.models.model import OnnxFormat


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    aliases = ("ort",)
    devices = ("cpu", "cuda", "webgpu")
    formats = (OnnxFormat(),)
    runner = "backbench_runners.onnxruntime.runner:OnnxRuntimeRunner"
    libraries = ("onnxruntime",)
    inspects = ("ONNX",)
