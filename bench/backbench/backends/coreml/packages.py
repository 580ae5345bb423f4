"""The packages that an ONNX model can be converted to, and those that a search should try."""

from dataclasses import dataclass

from backbench.backends.candidates import Candidate
from backbench.errors import CaseError
from backbench.precisions import Precision
from backbench.scenario.cases import Recipe
from backbench.targets import device_of

PALETTE = "compressed-weights"
"""The precision of a package whose weights are indices into a table of values."""
_PALETTE_BITS = {f"palette{bits}-weights": bits for bits in (2, 4, 6, 8)}
PRECISIONS = {
    name: Precision((name.replace("-", "_"), name.removesuffix("-weights")), colour)
    for name, colour in zip(
        _PALETTE_BITS, ("#663333", "#EE3377", "#EE7733", "#33BBEE"), strict=True
    )
}
"""The palettes that are named by their width. Most have a table for each group of channels."""
_GROUP_SIZE = 16
_DEFAULT_SETTINGS: dict[str, dict[str, int]] = {
    "fp32": {},
    "fp16": {},
    "int8-weights": {"block_size": 0},
    "int4-weights": {"block_size": 32},
    PALETTE: {"bits": 6},
    # At 8 bits, a table for each group would be a large part of the weights' size.
    **{name: {"block_size": _GROUP_SIZE if n < 8 else 0} for name, n in _PALETTE_BITS.items()},
}
_BITS = {"int8-weights": 8, "int4-weights": 4, **_PALETTE_BITS}
_CONVERSION_EFFORT = 5.0
_CLUSTERING_EFFORT = 20.0


@dataclass(frozen=True, kw_only=True)
class Package:
    precision: str
    bits: int = 0
    """The size of a compressed weight, or 0 if the weights are floats."""
    block_size: int = 0
    """How many weights share a scale, or how many output channels share a palette.

    With 0, each output channel has a scale, or each tensor a palette.
    """

    @classmethod
    def of(cls, precision: str, recipe: Recipe, can_group: bool = True) -> "Package":
        defaults = _DEFAULT_SETTINGS[precision]
        if recipe.float_layers:
            raise CaseError("unsupported", "a model is converted to Core ML in one precision")
        if unknown := recipe.settings.keys() - defaults.keys():
            raise CaseError("error", f"Core ML's {precision} has no setting {min(unknown)!r}")
        settings = defaults | {key: int(value) for key, value in recipe.settings.items()}
        bits = settings.get("bits", _BITS.get(precision, 0))
        block_size = settings.get("block_size", 0) if can_group else 0
        return cls(precision=precision, bits=bits, block_size=block_size)

    @property
    def description(self) -> str:
        if self.precision == "fp32":
            return "an fp32 ML program"
        if self.precision == "fp16":
            return "an fp16 ML program, fp32 inputs and outputs"
        scales = f"in blocks of {self.block_size}" if self.block_size else "per channel"
        stored = f"int{self.bits} weights {scales}"
        if has_palettes(self.precision):
            shared_by = f"{self.block_size} channels" if self.block_size else "weight tensor"
            article = "an" if self.bits == 8 else "a"
            stored = f"{article} {self.bits}-bit palette for each {shared_by}"
        return f"an ML program with {stored}, fp16 arithmetic"

    @property
    def size_ratio(self) -> float:
        """Its size as a rough share of the ONNX model's."""
        if self.bits:
            return self.bits / 32 + 0.05
        return 1.0 if self.precision == "fp32" else 0.5


def has_palettes(precision: str) -> bool:
    return precision == PALETTE or precision in _PALETTE_BITS


def candidates(target: str) -> list[Candidate]:
    """List the packages to try. Apple advises blocks for the GPU, and palettes for the ANE."""

    def offer(precision: str, **settings: int) -> Candidate:
        return Candidate(
            target=target,
            precision=precision,
            name=",".join(f"{key}={value}" for key, value in settings.items()),
            recipe=Recipe(settings),
            effort=_CLUSTERING_EFFORT if has_palettes(precision) else _CONVERSION_EFFORT,
        )

    blocks = [offer("int4-weights"), offer("int8-weights", block_size=32)]
    palettes = [offer(PALETTE), offer("palette4-weights"), offer(PALETTE, bits=4)]
    later = palettes + blocks if device_of(target) in ("ane", "all") else blocks + palettes
    last = [offer(f"palette{bits}-weights") for bits in (6, 8, 2)]
    return [offer("fp16"), offer("int8-weights"), *later, *last]
