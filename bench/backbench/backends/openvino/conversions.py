"""Plans NNCF's conversions of an ONNX model or an IR.

`Recipe.settings` may hold:

- for int8: `quantizer`, which is "nncf" if an ONNX model is not to get backbench's own graph;
  `preset`, "mixed" or "performance"; and `samples`, the most to calibrate on.
- for int8-dynamic and the compressed weights: `smoothing`, a strength up to 1; `tables`, which is
  "float" if embedding tables are not to be compressed; and `group_size`, for int4.

The group of dynamically quantized activations is a load option, and no part of the file.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backbench.backends import recipes
from backbench.backends.workspace import Artifact, Workspace
from backbench.scenario.cases import Case, Sample
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.backends.openvino.service import NncfService

_NNCF: "Service[NncfService]" = Service("backbench.backends.openvino.service:NncfService")
_FLOAT_LAYERS_REVISION = 2
"""It rises when other operations stay in float, so that cached models are not used again."""
WEIGHT_RECIPES = (
    *("int8-weights", "int4-weights"),
    *("int8-dynamic-asymmetric", "int8-dynamic-symmetric"),
)
_INT4_GROUP_SIZE = 32
_SMOOTHING_SAMPLES = 32


@dataclass(frozen=True, kw_only=True)
class Quantization:
    bits: int
    preset: str
    """With "performance" the activations are symmetric, and with "mixed" they are not."""
    float_layers: list[str]


@dataclass(frozen=True, kw_only=True)
class Compression:
    bits: int
    is_symmetric: bool
    group_size: int | None
    """How many weights share a scale. With None, all those of an output channel do."""
    smoothing: float
    has_float_tables: bool
    float_layers: list[str]


def quantized(case: Case, workspace: Workspace) -> Artifact:
    """Plan the model with calibrated int8 activations."""
    recipes.require_fp32(case.model)
    settings = case.recipe.settings
    samples, origin = recipes.part_of_calibration(
        case, int(settings.get("samples", len(case.calibration)))
    )
    how = Quantization(
        bits=recipes.int8_weight_bits(case, workspace),
        preset=str(settings.get("preset", "mixed")),
        float_layers=sorted(case.recipe.float_layers),
    )
    words = [f"{how.bits}-bit weights", origin]
    if how.preset == "performance":
        words.insert(0, "symmetric activations")
    return _planned(case, workspace, how, samples, words)


def compressed(recipe: str, case: Case, workspace: Workspace) -> Artifact:
    """Plan the model with integer weights. int8-dynamic shares its file with int8-weights."""
    recipes.require_fp32(case.model)
    recipes.require_unquantized_weights(case.model)
    settings, is_int4 = case.recipe.settings, recipe == "int4-weights"
    how = Compression(
        bits=4 if is_int4 else 8,
        is_symmetric=recipe.endswith("-symmetric"),
        group_size=int(settings.get("group_size", _INT4_GROUP_SIZE)) if is_int4 else None,
        smoothing=float(settings.get("smoothing", 0)),
        has_float_tables=settings.get("tables") == "float",
        float_layers=sorted(case.recipe.float_layers),
    )
    symmetry = "symmetric" if how.is_symmetric else "asymmetric"
    scope = f"in groups of {how.group_size}" if how.group_size else "per channel"
    words = [f"{symmetry} {how.bits}-bit weights {scope}"]
    samples: Sequence[Sample] = ()
    if how.smoothing:
        samples, origin = recipes.part_of_calibration(case, _SMOOTHING_SAMPLES)
        words += [f"smoothed by {how.smoothing:g}", origin]
    if how.has_float_tables:
        words.append("tables in float")
    return _planned(case, workspace, how, samples, words)


def _planned(
    case: Case,
    workspace: Workspace,
    how: Quantization | Compression,
    samples: Sequence[Sample],
    words: list[str],
) -> Artifact:
    def convert(_: Path, destination: Path) -> None:
        source = recipes.with_functions_inlined(case.model, workspace).make()
        nncf, files = workspace.helpers.converter(_NNCF), workspace.sample_files(samples)
        if isinstance(how, Quantization):
            nncf.quantize(source, destination, files, how)
        else:
            nncf.compress(source, destination, files, how)

    keys, kept = [sample.key for sample in samples], how.float_layers
    conversion = recipes.Conversion(
        kind="int8" if isinstance(how, Quantization) else f"int{how.bits}-weights",
        description=recipes.with_float_layers(", ".join(["NNCF", *words]), kept),
        size_ratio=1 if kept else 0.6,
        convert=convert,
        file_name="model.xml",
        depends_on=[keys, kept, _FLOAT_LAYERS_REVISION] if kept else keys,
    )
    return recipes.converted(case.model, conversion, workspace)
