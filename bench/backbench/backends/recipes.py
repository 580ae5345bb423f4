"""The recipes that all backends share: how an ONNX model becomes the file that a runner loads."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.machine import int8_saturates, usable_cores
from backbench.models.convert.int8_settings import Int8Settings
from backbench.models.model import Model
from backbench.models.padding_masks import padding_of
from backbench.scenario.cases import Case, Sample
from backbench.targets import device_of
from backbench.wording import count
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.models.convert.service import ConvertService

_CONVERTER: "Service[ConvertService]" = Service("backbench.models.convert.service:ConvertService")
# Raise this when a conversion's output changes, so that old entries are not reused.
_REVISION = 2
SIGNED_CONVOLUTIONS = "int8-signed-convolutions"
INT8_RECIPES = ("int8-asymmetric", "int8-symmetric", SIGNED_CONVOLUTIONS)
TENSORRT_RECIPES = ("int8-tensorrt", "fp8-tensorrt")
CALIBRATED_RECIPES = (*INT8_RECIPES, *TENSORRT_RECIPES)
# For each 16-bit precision: its description, and its size as a share of the source's.
_HALVES = {
    "fp16": ("fp16 graph, fp32 inputs and outputs", 0.5),
    "bf16": ("bf16 convolutions and matrix products", 0.6),
    "bf16-whole": ("bf16 graph, fp32 inputs and outputs", 0.5),
}


@dataclass(frozen=True)
class Conversion:
    kind: str
    """What `backbench cache` lists the result as."""
    description: str
    size_ratio: float
    """The result's size as a rough share of the source's."""
    convert: Callable[[Path, Path], None]
    """Reads the first path and writes the second."""
    file_name: str = "model.onnx"
    depends_on: object = None
    """Whatever changes the result, besides the model and the description."""


def apply(recipe: str, case: Case, workspace: Workspace) -> Artifact:
    """Plan the conversion that a runner's `recipe` names. Nothing is converted yet."""
    model, converter = case.model, workspace.helpers.converter(_CONVERTER)
    is_stored_so = recipe == "named-dims" or recipe.partition("-")[0] == model.stored_precision
    if recipe == "source" or (is_stored_so and not model.has_unnamed_dims):
        return as_stored(model, workspace)
    if is_stored_so:
        conversion = Conversion("named", "as stored", size_ratio=1, convert=converter.name_dims)
        return converted(model, conversion, workspace)
    require_fp32(model)
    if recipe in _HALVES:
        (text, size_ratio), kept = _HALVES[recipe], sorted(case.recipe.float_layers)
        narrow: Callable[[Path, Path, list[str]], None] = converter.to_bf16
        if recipe == "bf16-whole":
            narrow = converter.to_whole_bf16
        elif recipe == "fp16":
            caches = case.decoder.cache_names if case.decoder else []
            narrow = partial(converter.to_fp16, narrow_ports=caches)
            text += ", fp16 caches" if caches else ""
        conversion = Conversion(
            kind=recipe.partition("-")[0],
            description=with_float_layers(text, kept),
            size_ratio=size_ratio,
            convert=lambda source, destination: narrow(source, destination, kept),
            depends_on=kept or None,
        )
    elif recipe in CALIBRATED_RECIPES:
        conversion = _quantized(case, recipe, workspace)
    else:
        raise CaseError("error", f"the runner asks for an unknown recipe, {recipe!r}")
    return converted(model, conversion, workspace)


def as_stored(model: Model, workspace: Workspace) -> Artifact:
    """Return the model's own file. A built-in model is written to the cache first."""
    if path := model.path:
        return Artifact("as stored", model.digest, {}, lambda: path)

    def build(folder: Path) -> None:
        workspace.helpers.converter(_CONVERTER).write_builtin(model.source, folder / "model.onnx")

    entry = partial(workspace.entry, "workload", model.digest, model.source, build)
    new = {} if workspace.cache.has("workload", model.digest) else {model.digest: model.size_bytes}
    return Artifact("as stored", model.digest, new, lambda: entry() / "model.onnx")


def with_functions_inlined(model: Model, workspace: Workspace) -> Artifact:
    """Return the model as stored, for a runtime that can't call ONNX's local functions."""
    if not (model.outline and model.outline.functions):
        return as_stored(model, workspace)
    inline = workspace.helpers.converter(_CONVERTER).inline_functions
    conversion = Conversion("inlined", "local functions inlined", size_ratio=1, convert=inline)
    return converted(model, conversion, workspace)


def converted(model: Model, conversion: Conversion, workspace: Workspace) -> Artifact:
    """Return the cached result of a conversion, which runs when the file is first needed."""
    source, kind, text = as_stored(model, workspace), conversion.kind, conversion.description
    key = content_key(model.digest, text, conversion.depends_on, workspace.versions, _REVISION)

    def build(folder: Path) -> None:
        conversion.convert(source.make(), folder / conversion.file_name)

    def make() -> Path:
        return workspace.entry(kind, key, f"{model.source}: {text}", build) / conversion.file_name

    new_bytes = source.new_bytes | {key: int(model.size_bytes * conversion.size_ratio)}
    missing = {} if workspace.cache.has(kind, key) else new_bytes
    return Artifact(text, key, missing, make, content_key(conversion.depends_on))


def with_float_layers(description: str, layers: Sequence[str]) -> str:
    """Add to a conversion's description how many layers it leaves in float."""
    return f"{description}, {count(len(layers), 'layer')} in float" if layers else description


def require_fp32(model: Model) -> None:
    if model.stored_precision != "fp32":
        reason = f"the model is stored in {model.stored_precision}; convert from fp32"
        raise CaseError("unsupported", reason)


def require_unquantized_weights(model: Model) -> None:
    if model.storage and model.storage.is_past_quantizing:
        reason = f"the model is stored as {model.storage.label}; convert from fp32"
        raise CaseError("unsupported", reason)


def describe_calibration(case: Case) -> str:
    """Say what the case is calibrated on. Raise CaseError if there is nothing."""
    if not (samples := case.calibration):
        raise CaseError(
            "no_calibration",
            "`data` has no sample to spare for calibration; add some, or set `calibration`",
        )
    return f"calibrated on {len(samples)} {'real' if samples[0].real else 'generated'} samples"


def part_of_calibration(case: Case, most: int) -> tuple[Sequence[Sample], str]:
    """Choose samples from all over the calibration data, and say what they are."""
    every, taken = case.calibration, min(most, len(case.calibration))
    samples = [every[index * len(every) // taken] for index in range(taken)]
    return samples, describe_calibration(replace(case, calibration=samples))


def int8_weight_bits(case: Case, workspace: Workspace) -> int:
    """Choose 7 bits on a CPU whose int8 instructions would saturate with 8."""
    if device_of(case.target) != "cpu":
        return 8
    other = workspace.other_cpu(case.target)
    if (saturates := other.int8_saturates if other else None) is None:
        saturates = int8_saturates(workspace.cache)
    return 7 if saturates else 8


def _quantized(case: Case, recipe: str, workspace: Workspace) -> Conversion:
    precision, for_tensorrt = recipe.partition("-")[0], recipe in TENSORRT_RECIPES
    signs = recipe == SIGNED_CONVOLUTIONS
    symmetric = recipe != "int8-asymmetric" and not signs
    origin, bits = describe_calibration(case), int8_weight_bits(case, workspace)
    converter, keys = workspace.helpers.converter(_CONVERTER), [s.key for s in case.calibration]
    try:
        settings = Int8Settings.of(case.recipe.settings)
    except ValueError as error:
        raise CaseError("error", str(error)) from error
    if symmetric:  # TensorRT decides by itself what stays in 8 bits between layers
        settings = replace(settings, integer_chains=False)
    kept = sorted(set(case.recipe.float_layers))

    def convert(source: Path, destination: Path) -> None:
        def calibrate(folder: Path) -> None:
            samples = workspace.sample_files(case.calibration)
            if settings.is_default:
                converter.calibrate(source, samples, usable_cores(), folder, for_tensorrt)
            else:
                axes = [padding_of(case.model, sample.tensors).axes for sample in case.calibration]
                cores = usable_cores()
                converter.calibrate_fully(source, samples, axes, cores, folder, for_tensorrt)

        extent = [] if settings.is_default else ["distributions"]
        extent += ["tensorrt"] if for_tensorrt else []
        key = content_key(case.model.digest, keys, workspace.versions, _REVISION, *extent)
        seen = workspace.entry("calibration", key, f"{case.model.source}: {origin}", calibrate)
        chosen = asdict(settings)
        if for_tensorrt:
            converter.quantize_for_tensorrt(source, destination, seen, precision, kept, chosen)
        else:
            converter.to_int8(source, destination, seen, symmetric, bits, kept, chosen, signs)

    activations = f"symmetric {precision}" if symmetric else "asymmetric uint8"
    parts = [f"{activations} activations", f"{bits}-bit weights per channel"]
    parts += ["int8 around convolutions of signed values"] if signs else []
    parts += ["placed for TensorRT's fusions", "the rest in fp16"] if for_tensorrt else []
    text = with_float_layers(", ".join([*parts, *settings.describe(), origin]), kept)
    depends_on = [keys, kept] if kept else keys
    return Conversion(precision, text, size_ratio=0.5, convert=convert, depends_on=depends_on)
