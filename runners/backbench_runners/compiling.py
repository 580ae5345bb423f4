"""What runtimes with a compiled format of their own share: TensorRT and Core ML."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backbench_runners.protocol import LoadSpec, Runner

UNBOUNDED = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input of a compiled model."""

    name: str
    dtype: str
    shape: list[int]
    """The default, or the one that it was optimized for."""
    low: list[int]
    high: list[int]
    choices: list[list[int]] = field(default_factory=list)
    """Where only some shapes between `low` and `high` will do."""
    open_axes: list[int] = field(default_factory=list)
    """Those that another of the model's profiles may size differently."""

    def takes(self, shape: Sequence[int]) -> bool:
        if self.choices:
            return list(shape) in self.choices
        bounds = zip(self.low, shape, self.high, strict=False)
        return len(shape) == len(self.shape) and all(a <= size <= b for a, size, b in bounds)

    def refusal(self, shape: Sequence[int]) -> str:
        if self.choices:
            shapes = ", ".join(map(str, sorted(self.choices)[:8]))
            shapes += ", ..." * (len(self.choices) > 8)
        else:
            shapes = f"{self.low}" if self.low == self.high else f"{self.low} to {self.high}"
        return f"the model's input {self.name!r} can't be {list(shape)}; it takes {shapes}"


@dataclass(frozen=True, kw_only=True)
class Interface:
    inputs: list[Port]
    outputs: list[str]
    precision: str | None


class CompilingRunner(Runner):
    """`build` runs in a worker of its own, and its result is cached."""

    @abstractmethod
    def toolchain(self, device: str) -> str:
        """All that a build depends on besides its spec, such as the GPU and the version."""

    @abstractmethod
    def build(self, spec: LoadSpec, folder: Path) -> Path:
        """Compile `spec.model` into the folder, and return what `load` should get."""

    @abstractmethod
    def describe(self, path: Path, device: str) -> Interface:
        """Read a model in the runtime's own format."""

    def inspect(self, spec: LoadSpec) -> None:
        """Reading and checking that `load` needs done first, and that is no part of its time."""


def identifier(name: str) -> str:
    return re.sub(r"^(?![A-Za-z_])", "var_", re.sub(r"\W", "_", name, flags=re.ASCII))


def match_names(wanted: Iterable[str], present: Iterable[str], role: str) -> dict[str, str]:
    """The model's name for each wanted tensor. Converters respell names, and invent a lone one."""
    wanted, spare = list(wanted), list(present)
    expected = ", ".join(spare)
    found: dict[str, str] = {}
    for spelling in str, identifier:
        for name in wanted:
            if name not in found and spelling(name) in spare:
                spare.remove(found.setdefault(name, spelling(name)))
    missing = [name for name in wanted if name not in found]
    if len(missing) == len(spare) == 1:
        found[missing.pop()] = spare.pop()
    if missing or (spare and role == "input"):
        raise ValueError(f"the model has the {role}s {expected}; expected {', '.join(wanted)}")
    return found


def as_type(name: str, values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Floats may round. Any other value that would change is an error."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype, order="C", copy=False)
    if converted.dtype.kind != "f" and not np.array_equal(converted, values):
        raise ValueError(f"input {name!r} has values that the model's {converted.dtype} can't hold")
    return converted
