"""The inputs and outputs of a model that only its runtime can read."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input of a model that its runtime runs as it is."""

    name: str
    dtype: str
    shape: list[int]
    """The default, or the one that the model was optimized for."""
    low: list[int]
    high: list[int]
    choices: list[list[int]] = field(default_factory=list)
    """The shapes that it takes, if only some between `low` and `high` will do."""
    open_axes: list[int] = field(default_factory=list)
    """The axes that another of the model's profiles may size differently."""

    def takes(self, shape: Sequence[int]) -> bool:
        if self.choices:
            return list(shape) in self.choices
        bounds = zip(self.low, shape, self.high, strict=False)
        return len(shape) == len(self.shape) and all(a <= size <= b for a, size, b in bounds)

    def refusal(self, shape: Sequence[int]) -> str:
        if self.choices:
            shapes = ", ".join(map(str, sorted(self.choices)[:8]))
            shapes += ", ..." if len(self.choices) > 8 else ""
        else:
            shapes = f"{self.low}" if self.low == self.high else f"{self.low} to {self.high}"
        return f"the model's input {self.name!r} can't be {list(shape)}; it takes {shapes}"


@dataclass(frozen=True, kw_only=True)
class Interface:
    """The inputs and outputs of such a model, and its precision if it records one."""

    inputs: list[Port]
    outputs: list[str]
    precision: str | None
