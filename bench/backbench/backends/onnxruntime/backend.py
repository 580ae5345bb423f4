"""ONNX Runtime's half in the parent process."""

from pathlib import Path

from backbench.backends import recipes
from backbench.backends.base import Backend
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.onnxruntime import conversions, offers, perf_test
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.backends.workspace import Artifact, Workspace
from backbench.models.model import OnnxFormat
from backbench.scenario.cases import Case


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    aliases = ("ort",)
    devices = ("cpu", "cuda", "webgpu")
    formats = (OnnxFormat(),)
    runner = "backbench_runners.onnxruntime.runner:OnnxRuntimeRunner"
    libraries = ("onnxruntime",)
    load_template = Path(__file__).with_name("load.py.jinja")
    decoder_template = Path(__file__).with_name("decoder.py.jinja")
    inspects = ("ONNX",)
    exact_options = {
        # Its fusions of QuantizeLinear and DequantizeLinear compute in int8, or skip a rounding.
        "session.disable_quant_qdq": "1",
        "session.disable_double_qdq_remover": "1",
        "session.qdq_matmulnbits_accuracy_level": "1",
        # Without VNNI, products of uint8 and int8 saturate.
        "session.x64quantprecision": "1",
    }

    def prepare(self, recipe: str, case: Case, workspace: Workspace) -> Artifact:
        if (precision := recipe.removeprefix("onnxruntime-")) != recipe:
            return conversions.plan(precision, case, workspace)
        return recipes.apply(recipe, case, workspace)

    def vendor_times(self, timed: TimedCase) -> CallTimes:
        return perf_test.time_calls(timed)

    def candidates(self, case: Case, workspace: Workspace) -> list[Candidate]:
        return offers.candidates(case, workspace)

    def settings(self, case: Case) -> list[Setting]:
        return offers.settings(case)
