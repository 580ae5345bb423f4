"""OpenVINO's half in the parent process."""

from pathlib import Path

from backbench.backends import recipes
from backbench.backends.base import Backend
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.openvino import benchmark_app, conversions, offers
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.backends.workspace import Artifact, Workspace
from backbench.models.model import Model, ModelFile, ModelFormat
from backbench.records.inspection import Inspection
from backbench.scenario.cases import Case


class OpenVinoFormat(ModelFormat):
    """A graph in an .xml file, with its weights in a .bin file."""

    name = "openvino"
    noun = "an OpenVINO IR"
    suffixes = (".xml",)

    def read(self, file: ModelFile) -> Model:
        from backbench.backends.openvino import reader

        return reader.read(file)

    def inspect(self, path: Path) -> Inspection:
        from backbench.backends.openvino import reader

        return reader.inspect(path)


def _has_convolutions(model: Model) -> bool:
    if not (outline := model.outline):
        return False
    nested = [node for function in outline.functions for node in function.node]
    return any(node.op_type == "Conv" for node in [*outline.graph.node, *nested])


class OpenVinoBackend(Backend):
    name = "openvino"
    aliases = ("ov",)
    devices = ("cpu", "gpu", "npu")
    formats = (OpenVinoFormat(),)
    has_streams = True
    runner = "backbench_runners.openvino.runner:OpenVinoRunner"
    libraries = ("openvino", "nncf")
    load_template = Path(__file__).with_name("load.py.jinja")
    decoder_template = Path(__file__).with_name("decoder.py.jinja")
    inspects = ("an OpenVINO IR",)
    exact_options = {
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        "KV_CACHE_PRECISION": "f32",
        "LP_TRANSFORMS_MODE": "NO",  # FakeQuantize then rounds in float, and no product is int8
    }

    def prepare(self, recipe: str, case: Case, workspace: Workspace) -> Artifact:
        model = case.model
        if recipe == "source":
            return recipes.with_functions_inlined(model, workspace)
        if recipe in conversions.WEIGHT_RECIPES:
            return conversions.compressed(recipe, case, workspace)
        is_ir = model.format == OpenVinoFormat.name  # which only NNCF can quantize
        is_for_nncf = is_ir or case.recipe.settings.get("quantizer") == "nncf"
        if is_for_nncf and recipe in recipes.INT8_RECIPES and model.stored_precision != "int8":
            return conversions.quantized(case, workspace)
        is_quantized_here = recipe == "int8-asymmetric" and _has_convolutions(model)
        if is_quantized_here and offers.is_on_arm(case, workspace):
            recipe = recipes.SIGNED_CONVOLUTIONS
        return recipes.apply(recipe, case, workspace)

    def vendor_times(self, timed: TimedCase) -> CallTimes:
        return benchmark_app.time_calls(timed)

    def candidates(self, case: Case, workspace: Workspace) -> list[Candidate]:
        return offers.candidates(case, workspace)

    def settings(self, case: Case) -> list[Setting]:
        return offers.settings(case)
