"""The packages that an ONNX model can be converted to, and those that a search should try."""

from dataclasses import dataclass

from backbench.backends.candidates import Candidate
from backbench.errors import CaseError
from backbench.scenario.cases import Recipe
from backbench.targets import device_of

PALETTE = "compressed-weights"
"""The precision of a package whose weights are indices into a table of values."""
_DEFAULT_SETTINGS: dict[str, dict[str, int]] = {
    "fp32": {},
    "fp16": {},
    "int8-weights": {"block_size": 0},
    "int4-weights": {"block_size": 32},
    PALETTE: {"bits": 6},
}
_LINEAR_BITS = {"int8-weights": 8, "int4-weights": 4}
_CONVERSION_EFFORT = 5.0
_CLUSTERING_EFFORT = 20.0


@dataclass(frozen=True, kw_only=True)
class Package:
    precision: str
    bits: int = 0
    """The size of a compressed weight, or 0 if the weights are floats."""
    block_size: int = 0
    """How many weights share a scale, or 0 if each output channel has one."""

    @classmethod
    def of(cls, precision: str, recipe: Recipe) -> "Package":
        defaults = _DEFAULT_SETTINGS[precision]
        if recipe.float_layers:
            raise CaseError("unsupported", "a model is converted to Core ML in one precision")
        if unknown := recipe.settings.keys() - defaults.keys():
            raise CaseError("error", f"Core ML's {precision} has no setting {min(unknown)!r}")
        settings = defaults | {key: int(value) for key, value in recipe.settings.items()}
        bits = settings.get("bits", _LINEAR_BITS.get(precision, 0))
        return cls(precision=precision, bits=bits, block_size=settings.get("block_size", 0))

    @property
    def description(self) -> str:
        if self.precision == "fp32":
            return "an fp32 ML program"
        if self.precision == "fp16":
            return "an fp16 ML program, fp32 inputs and outputs"
        scales = f"in blocks of {self.block_size}" if self.block_size else "per channel"
        stored = f"int{self.bits} weights {scales}"
        if self.precision == PALETTE:
            stored = f"a {self.bits}-bit palette for each weight tensor"
        return f"an ML program with {stored}, fp16 arithmetic"

    @property
    def size_ratio(self) -> float:
        """Its size as a rough share of the ONNX model's."""
        if self.bits:
            return self.bits / 32 + 0.05
        return 1.0 if self.precision == "fp32" else 0.5


def candidates(target: str) -> list[Candidate]:
    """List the packages to try. Apple advises blocks for the GPU, and palettes for the ANE."""

    def offer(precision: str, **settings: int) -> Candidate:
        return Candidate(
            target=target,
            precision=precision,
            name=",".join(f"{key}={value}" for key, value in settings.items()),
            recipe=Recipe(settings),
            effort=_CLUSTERING_EFFORT if precision == PALETTE else _CONVERSION_EFFORT,
        )

    blocks = [offer("int4-weights"), offer("int8-weights", block_size=32)]
    palettes = [offer(PALETTE), offer(PALETTE, bits=4)]
    later = palettes + blocks if device_of(target) == "ane" else blocks + palettes
    return [offer("fp16"), offer("int8-weights"), *later]
