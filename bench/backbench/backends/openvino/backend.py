"""OpenVINO's half in the parent process."""

from pathlib import Path
from typing import TYPE_CHECKING

from backbench.backends import recipes
from backbench.backends.base import Backend
from backbench.backends.workspace import Artifact, Workspace
from backbench.models.model import Model, ModelFile, ModelFormat
from backbench.records.inspection import Inspection
from backbench.scenario.cases import Case
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.backends.openvino.service import NncfService

_QUANTIZER: "Service[NncfService]" = Service("backbench.backends.openvino.service:NncfService")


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


class OpenVinoBackend(Backend):
    name = "openvino"
    aliases = ("ov",)
    devices = ("cpu", "gpu", "npu")
    formats = (OpenVinoFormat(),)
    has_streams = True
    runner = "backbench_runners.openvino.runner:OpenVinoRunner"
    libraries = ("openvino", "nncf")
    load_template = Path(__file__).with_name("load.py.jinja")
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
        is_float_ir = model.format == OpenVinoFormat.name and model.stored_precision != "int8"
        if not (is_float_ir and recipe in recipes.INT8_RECIPES):
            return recipes.apply(recipe, case, workspace)
        origin = recipes.describe_calibration(case)
        bits = recipes.int8_weight_bits(case, workspace.cache)

        def quantize(source: Path, destination: Path) -> None:
            samples = workspace.sample_files(case.calibration)
            workspace.helpers.converter(_QUANTIZER).quantize(source, destination, samples, bits)

        conversion = recipes.Conversion(
            kind="int8",
            description=f"NNCF, {bits}-bit weights, {origin}",
            size_ratio=0.6,
            convert=quantize,
            file_name="model.xml",
            depends_on=[sample.key for sample in case.calibration],
        )
        return recipes.converted(model, conversion, workspace)
