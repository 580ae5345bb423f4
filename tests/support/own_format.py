"""A third-party backend with a format and a precision of its own. Its files are really ONNX."""

from backbench.plugin import Backend, ModelFormat, Precision
from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.protocol import Interface, Port


class OwnRunner(OnnxRuntimeRunner):
    formats = ("own",)

    def describe(self, path, device):
        shape = [1, 8, 64]
        port = Port(name="x", dtype="float32", shape=shape, low=shape, high=shape)
        return Interface(inputs=[port], outputs=["y"], precision="fp32")


class OwnFormat(ModelFormat):
    name, noun, suffixes, is_native = "own", "a model of its own", (".tflite",), True


class OwnBackend(Backend):
    name, runner = "own", "own_format:OwnRunner"
    formats = (OwnFormat(),)
    precisions = {"own-int4": Precision((), "#000000")}
    reference_device = None
