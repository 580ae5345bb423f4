"""What `inspect` finds. What a file doesn't say is None."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

MAX_TEXT_MIB = 64
MAX_DEPTH = 64

_DTYPES = {"boolean": "bool", "double": "float64", "float": "float32", "bf16": "bfloat16"}
_STEMS = {"f": "float", "fp": "float", "i": "int", "u": "uint"}


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Tensor(_Record):
    name: str
    dtype: str | None = None
    shape: list[int | str | None] | None = None
    """A dynamic axis is its name, or None."""
    min: list[int | None] | None = None
    opt: list[int] | None = None
    max: list[int | None] | None = None
    choices: list[list[int]] | None = None
    """Where only some shapes between `min` and `max` will do."""

    def within(self, low: Iterable[int | None], high: Iterable[int | None], **others: Any) -> Self:
        low, high = list(low), list(high)
        shape = [least if least == most else None for least, most in zip(low, high, strict=True)]
        return type(self)(**self.model_dump() | {"shape": shape, "min": low, "max": high} | others)

    def among(self, choices: list[list[int]], default: list[int] | None) -> Self:
        if len({len(shape) for shape in choices}) > 1:
            return self.model_copy(update={"shape": None, "opt": default, "choices": choices})
        sizes = list(zip(*choices, strict=True))
        return self.within(map(min, sizes), map(max, sizes), opt=default, choices=sorted(choices))


class Inspection(_Record):
    format: str
    complete: bool = True
    """False for a file that is cut off, or has lost a part of what its format holds."""
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    ops: dict[str, int] = {}
    parameters: int | None = None
    weight_precisions: dict[str, int] | None = None
    """How many of the weights that it holds are stored in each type."""
    gmacs: float | None = None
    details: dict[str, Any] = {}
    notes: list[str] = []


def dtype_name(spelling: str) -> str:
    """As NumPy spells it."""
    text = spelling.casefold()
    stem = text.rstrip("0123456789")
    return _DTYPES.get(text) or _STEMS.get(stem, stem) + text[len(stem) :]


def tally(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def total_gmacs(counts: Iterable[int | None]) -> float | None:
    every = list(counts)
    return None if None in every else sum(filter(None, every)) / 1e9
