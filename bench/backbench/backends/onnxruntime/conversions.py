"""Plans the precisions that ONNX Runtime has without a static calibration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from backbench.backends import recipes
from backbench.backends.recipes import Conversion
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.machine import usable_cores
from backbench.models.generation.head import head_layers
from backbench.scenario.cases import Case, Sample
from backbench.targets import device_of
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.backends.onnxruntime.convert.service import OnnxRuntimeService

_CONVERTER: "Service[OnnxRuntimeService]" = Service(
    f"{__package__}.convert.service:OnnxRuntimeService"
)
# Raise this when a conversion's output changes, so that old entries are not reused.
_REVISION = 1
_SMOOTHING_SAMPLES = 24
_INT8_LEVEL = 4
WEIGHT_BITS = {"int8-weights": 8, "int4-weights": 4}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What a recipe's `settings` may hold."""

    tables: bool = False
    """Whether large embedding tables get int8 rows too."""
    smoothing: bool = False
    rotation: int = 0
    per_row: bool = False
    """This and the two before are the steps of `convert/balancing.py`, for int8-dynamic."""
    fused: bool = False
    """Whether attention is fused into one operator before plain int8-dynamic."""
    block_size: int = 32
    head_bits: int = 0
    """If set, the bits of a decoder's output projection, in place of the precision's own."""
    float_products: bool = False
    """Whether compressed weights are multiplied with float activations, on a CPU too."""

    @property
    def is_balanced(self) -> bool:
        return bool(self.smoothing or self.rotation or self.per_row)


class _Scope(TypedDict):
    """The arguments that tell each conversion which layers it is for."""

    tables: bool
    float_layers: list[str]


def plan(precision: str, case: Case, workspace: Workspace) -> Artifact:
    recipes.require_fp32(case.model)
    recipes.require_unquantized_weights(case.model)
    settings: dict[str, Any] = dict(case.recipe.settings)
    choices, kept = Choices(**settings), sorted(case.recipe.float_layers)
    if precision in WEIGHT_BITS:
        conversion = _to_blocks(precision, choices, case, workspace)
    elif choices.is_balanced:
        conversion = _to_balanced(choices, case, workspace)
    else:
        conversion = _to_dynamic(choices, case, workspace)
    text = conversion.description + (", int8 embedding tables" if choices.tables else "")
    whole = replace(
        conversion,
        description=recipes.with_float_layers(text, kept),
        convert=_declining(conversion.convert),
        depends_on=(conversion.depends_on, kept, _REVISION),
    )
    return recipes.converted(case.model, whole, workspace)


def is_convolutional(case: Case) -> bool:
    """Say whether convolutions do most of a model's multiply-accumulates."""
    outline = case.model.outline
    if not outline or all(node.op_type != "Conv" for node in outline.graph.node):
        return False
    nodes = graph.nodes if (graph := case.model.graph(case.point.shapes)) else []
    convolved = sum(node.macs or 0 for node in nodes if node.op_type == "Conv")
    return 2 * convolved >= sum(node.macs or 0 for node in nodes)


def _scope(choices: Choices, case: Case) -> _Scope:
    return {"tables": choices.tables, "float_layers": list(case.recipe.float_layers)}


def _to_dynamic(choices: Choices, case: Case, workspace: Workspace) -> Conversion:
    # ConvInteger takes unsigned weights in every version, and their products never saturate.
    convolutions = is_convolutional(case)
    bits = 8 if convolutions else recipes.int8_weight_bits(case, workspace)
    layers = (
        "uint8 weights, convolutions too" if convolutions else f"{bits}-bit weights per channel"
    )
    converter = workspace.helpers.converter(_CONVERTER)
    convert = partial(
        converter.to_dynamic,
        bits=bits,
        convolutions=convolutions,
        fused=choices.fused,
        **_scope(choices, case),
    )
    text = f"uint8 activations per call, {layers}" + (", fused attention" if choices.fused else "")
    return Conversion("int8-dynamic", text, 0.5, convert)


def _to_balanced(choices: Choices, case: Case, workspace: Workspace) -> Conversion:
    converter = workspace.helpers.converter(_CONVERTER)
    saturates = recipes.int8_weight_bits(case, workspace) == 7
    parts = [f"uint8 activations per {'row' if choices.per_row else 'call'}"]
    if choices.rotation:
        parts.append(f"rotated in blocks of {choices.rotation}")
    samples: Sequence[Sample] = ()
    if choices.smoothing:
        samples, origin = recipes.part_of_calibration(case, _SMOOTHING_SAMPLES)
        parts.append(f"smoothing {origin}")
    parts.append("int8 weights per channel" + (", limited in pairs" if saturates else ""))
    keys = [sample.key for sample in samples]

    def convert(source: Path, destination: Path) -> None:
        def calibrate(folder: Path) -> None:
            converter.calibrate(source, workspace.sample_files(samples), usable_cores(), folder)

        key = content_key(case.model.digest, "channel sizes", keys, workspace.versions, _REVISION)
        label = f"{case.model.source}: the sizes of its channels"
        converter.to_balanced(
            source,
            destination,
            calibrated=workspace.entry("calibration", key, label, calibrate) if samples else None,
            rotation=choices.rotation,
            per_row=choices.per_row,
            saturates=saturates,
            **_scope(choices, case),
        )

    return Conversion("int8-dynamic", ", ".join(parts), 0.5, convert, depends_on=keys)


def _to_blocks(precision: str, choices: Choices, case: Case, workspace: Workspace) -> Conversion:
    bits, size = WEIGHT_BITS[precision], choices.block_size
    in_int8 = device_of(case.target) == "cpu" and not choices.float_products
    converter, level = workspace.helpers.converter(_CONVERTER), _INT8_LEVEL if in_int8 else 0
    head = head_layers(case.model, case.decoder.logits) if case.decoder else []
    own_bits = dict.fromkeys(head, choices.head_bits) if choices.head_bits else {}
    convert = partial(
        converter.to_blocks,
        bits=bits,
        own_bits=own_bits,
        block_size=size,
        level=level,
        **_scope(choices, case),
    )
    text = f"int{bits} weights in blocks of {size}, MatMulNBits at accuracy level {level}"
    if own_bits:
        text += f", the output projection in int{choices.head_bits}"
    return Conversion(precision, text, 0.5, convert)


def _declining(convert: Callable[[Path, Path], None]) -> Callable[[Path, Path], None]:
    """Have a model with nothing to quantize skipped like one that runs in another precision."""

    def run(source: Path, destination: Path) -> None:
        try:
            convert(source, destination)
        except CaseError as error:
            if error.code == "unsupported":
                raise CaseError("precision_fallback", error.reason) from error
            raise

    return run
