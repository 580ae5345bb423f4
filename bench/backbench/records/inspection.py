"""What `inspect` finds. What a file doesn't say is None."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from pydantic import Field

from backbench.records.row import Record
from backbench.tensors import Axis, axis_name
from backbench.validation import check_names

MAX_TEXT_MIB = 64

_DTYPES = {"boolean": "bool", "double": "float64", "float": "float32", "bf16": "bfloat16"}
_STEMS = {"f": "float", "fp": "float", "i": "int", "u": "uint"}


class Tensor(Record):
    name: str
    """The tensor's name."""
    dtype: str | None = None
    """Its type, as NumPy spells it."""
    shape: list[int | str | None] | None = None
    """Its shape. A dynamic axis is its name, or null."""
    min: list[int | None] | None = None
    """Its smallest shape, where the file has one."""
    opt: list[int] | None = None
    """The shape to optimize for, where the file has one."""
    max: list[int | None] | None = None
    """Its largest shape, where the file has one."""
    choices: list[list[int]] | None = None
    """The shapes that it takes, if only some between `min` and `max` will do."""

    @property
    def static_shape(self) -> list[int] | None:
        sizes = [size for size in self.shape or () if isinstance(size, int)]
        return sizes if sizes == self.shape else None

    @property
    def axes(self) -> tuple[Axis, ...] | None:
        """The shape, with a name made up for each dynamic axis that has none."""
        if self.shape is None:
            return None
        numbered = enumerate(self.shape)
        return tuple(axis_name(self.name, at) if axis is None else axis for at, axis in numbered)

    @classmethod
    def of_axes(cls, name: str, dtype: str | None, axes: Iterable[Axis] | None) -> Self:
        """Describe a tensor, and leave out the names that backbench itself gave to its axes."""
        numbered = enumerate(axes or ())
        shape = [None if axis == axis_name(name, at) else axis for at, axis in numbered]
        return cls(name=name, dtype=dtype, shape=None if axes is None else shape)

    def within(self, low: Iterable[int | None], high: Iterable[int | None], **others: Any) -> Self:
        low, high = list(low), list(high)
        shape = [least if least == most else None for least, most in zip(low, high, strict=True)]
        return type(self)(**self.model_dump() | {"shape": shape, "min": low, "max": high} | others)

    def among(self, choices: list[list[int]], default: list[int] | None) -> Self:
        if len({len(shape) for shape in choices}) > 1:
            return self.replace(shape=None, opt=default, choices=choices)
        sizes = list(zip(*choices, strict=True))
        return self.within(map(min, sizes), map(max, sizes), opt=default, choices=sorted(choices))


class TargetOption(Record):
    """How a scenario uses a file that configures a backend."""

    target: str
    key: str
    precision: str


class Inspection(Record):
    format: str
    """The file's format."""
    complete: bool = True
    """False for a file that is cut off, or has lost a part of what its format holds."""
    inputs: list[Tensor] = []
    """The inputs."""
    outputs: list[Tensor] = []
    """The outputs."""
    ops: dict[str, int] = {}
    """The count of each operator type, as the file spells it."""
    precision: str | None = None
    """What a model's file is as a whole, such as `int8-weights`."""
    parameters: int | None = None
    """The number of weights. Integer shapes and axes don't count."""
    weight_precisions: dict[str, int] | None = None
    """How many of the weights that it holds are stored in each type."""
    gmacs: float | None = None
    """The multiply-accumulates of one call, in billions, where every shape is known."""
    details: dict[str, Any] = {}
    """Whatever else the format has."""
    notes: list[str] = []
    """Remarks on the file."""
    is_model: bool = Field(False, exclude=True)
    why_not_runnable: str | None = Field(None, exclude=True)
    """For a model that can't be run as it is: what `init` should ask for in its place."""
    option: TargetOption | None = Field(None, exclude=True)
    count_macs: Callable[[dict[str, list[int]]], int | None] | None = Field(None, exclude=True)
    """A function that counts at given shapes, so that `gmacs` follows --dim and --shape."""

    def with_inputs(self, names: list[str], source: str) -> Self:
        """Keep only the named inputs, in that order. Without names, keep all."""
        known = {tensor.name: tensor for tensor in self.inputs}
        check_names(names, known, f"{source}: there is no input")
        return self.replace(inputs=[known[name] for name in names]) if names else self


def dtype_name(spelling: str) -> str:
    """Spell a type's name as NumPy does."""
    text = spelling.casefold()
    stem = text.rstrip("0123456789")
    return _DTYPES.get(text) or _STEMS.get(stem, stem) + text[len(stem) :]


def giga(count: int | None) -> float | None:
    return None if count is None else count / 1e9
