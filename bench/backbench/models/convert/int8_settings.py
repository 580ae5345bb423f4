"""The choices that backbench's static int8 graph offers, for the parent and the converter."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from backbench.wording import suggest

PERCENTILE = 99.999
_RANGES = {
    "minmax": "",
    "percentile": f"ranges to the {PERCENTILE}th percentile",
    "mse": "ranges of least squared error",
}
_SMOOTHING = {"outliers": "", "off": "no smoothing", "auto": "smoothing chosen per layer"}


@dataclass(frozen=True, kw_only=True)
class Int8Settings:
    """The defaults are the recipe of `backbench run`."""

    calibration: str = "minmax"
    """How an activation's range is chosen: `minmax`, `percentile` or `mse`."""
    smoothing: str | float = "outliers"
    """`outliers`, `off`, `auto`, or the alpha for every MatMul."""
    bias_correction: bool = False
    integer_chains: bool = False
    """Whether sums, pooling and activation functions between convolutions run in 8 bits."""

    float_attention: bool = False
    """Whether TensorRT's graph leaves the two products of each attention in float."""

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Read a recipe's settings, or raise ValueError."""
        known = [field.name for field in fields(cls)]
        for name in settings:
            if name not in known:
                raise ValueError(f"static int8 has no setting {name!r}; {suggest(name, known)}")
        return cls(**settings)

    def __post_init__(self) -> None:
        if self.calibration not in _RANGES:
            expected = suggest(str(self.calibration), _RANGES)
            raise ValueError(f"unknown calibration {self.calibration!r}; {expected}")
        alpha = self.smoothing
        if not (alpha in _SMOOTHING if isinstance(alpha, str) else 0 <= alpha <= 1):
            expected = f"{', '.join(_SMOOTHING)} or a number from 0 to 1"
            raise ValueError(f"smoothing is {alpha!r}; expected {expected}")

    @property
    def is_default(self) -> bool:
        return self == Int8Settings()

    def describe(self) -> list[str]:
        """Name each setting that departs from the default."""
        alpha = self.smoothing
        parts = [
            _RANGES[self.calibration],
            _SMOOTHING[alpha] if isinstance(alpha, str) else f"smoothing with alpha {alpha:g}",
        ]
        switches = {
            "bias correction": self.bias_correction,
            "8-bit sums and pooling": self.integer_chains,
            "attention in float": self.float_attention,
        }
        return [*filter(None, parts), *(text for text, is_on in switches.items() if is_on)]
