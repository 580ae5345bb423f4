"""TensorRT's half in the parent process."""

from backbench.backends.base import Backend
from backbench.models.model import ModelFormat


class EngineFormat(ModelFormat):
    """An engine, which only TensorRT itself can read."""

    name = "tensorrt"
    noun = "an engine"
    suffixes = compiled_suffixes = (".engine", ".plan", ".trt")
    is_native = True


class TensorRtBackend(Backend):
    name = "tensorrt"
    aliases = ("trt",)
    devices = ("cuda",)
    formats = (EngineFormat(),)
    default_precisions = ("fp32", "tf32", "fp16", "bf16", "int8")
    runner = "backbench_runners.tensorrt.runner:TensorRtRunner"
    reference_device = None
    ships_compiled = True
    install_advice = "`pip install tensorrt cuda-bindings nvidia-ml-py` (the extra `tensorrt`)"
