"""The parent's half of the backend, which must not import LiteRT."""

from backbench.plugin import Backend, ModelFormat, Precision


class TfliteFormat(ModelFormat):
    name = "tflite"
    noun = "a LiteRT model"
    suffixes = (".tflite",)
    is_native = True


class LiteRtBackend(Backend):
    name = "litert"
    aliases = ("tflite",)
    runner = "backbench_litert.runner:LiteRtRunner"
    libraries = ("ai-edge-litert",)
    formats = (TfliteFormat(),)
    precisions = {
        "fp16-weights": Precision(("fp16_weights",), "#44AA99"),
        "int8-dynamic": Precision(("int8_dynamic",), "#882255"),
    }
    # The reference would be the case itself, whose accuracy would always look perfect.
    reference_device = None

    @property
    def install_advice(self) -> str:
        return "`pip install ai-edge-litert`"
