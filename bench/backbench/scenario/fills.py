"""Generates the values of the inputs that no real sample gives."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backbench.errors import BackbenchError
from backbench.scenario.schema import Fill
from backbench.scenario.shapes import Input, Sizes
from backbench.tensors import ModelInput
from backbench.validation import listed
from backbench.wording import toml_key


def guess_warning(one: ModelInput) -> str:
    """Say what a guessed input is filled with, and how to set it."""
    fix = f"if that is wrong, set `inputs.{toml_key(one.name)}.fill` in a scenario"
    if one.control is None:
        guess = (
            f"nothing shows what the integer input {one.name!r} means, so it is filled with ones"
        )
        return f'{guess}; {fix}, for a length to "size"'
    values = "ones" if one.control == 1 else one.control_text
    doubt = f"nothing shows the value of the input {one.name!r}, which steers the amount of work"
    return f"{doubt}, so it is filled with {values}; {fix}"


def _is_control(one: Input) -> bool:
    declared = one.declared
    is_mask = "mask" in declared.name.casefold() and any(axis != 1 for axis in one.axes)
    return declared.control is not None and not is_mask and not declared.table_size


def _fill_of(one: Input) -> Fill | None:
    """Return the scenario's fill, or the one that the model implies, or else None."""
    declared = one.declared
    if one.spec.fill is not None:
        return one.spec.fill
    if declared.indexes_state:
        return 0  # the one row that a state has at every batch size
    if _is_control(one):
        return list(declared.control) if isinstance(declared.control, tuple) else declared.control
    if declared.dtype.kind == "b" or "mask" in declared.name.casefold():
        return "mask"
    if declared.table_size:
        return "index"
    if declared.dtype.kind == "f":
        return "normal"
    return "uniform" if declared.dtype.itemsize == 1 else None


class Generator:
    """Generates one input's values, which are seeded, and valid for what they feed."""

    def __init__(self, one: Input, sizes: Sizes) -> None:
        """Refuse a fill that would give invalid values. A size fill is a constant at `sizes`."""
        declared, spec = one.declared, one.spec
        self.name, self._dtype, self._rows = declared.name, declared.dtype, declared.table_size
        self.fill = fill = sizes[spec.of] if spec.of in sizes else _fill_of(one)
        self.is_guess = spec.fill is None and (fill is None or _is_control(one))
        self.identity = self.name, self._dtype, self._rows, fill, spec.low, spec.high
        """All that decides the values, besides the shape and the seed."""
        self._is_whole = fill == "index" or self._dtype.kind != "f"
        if fill == "normal" and self._is_whole:
            self._refuse(f"a normal fill needs a float input, not {self._dtype}")
        elif fill in ("uniform", "index"):
            self._range = low, high = spec.low or 0, self._high(spec.high)
            if low >= high:
                self._refuse(f"low ({low}) must be below high ({high})")
            self._check_values([low, high - 1 if self._is_whole else high])
        elif isinstance(fill, list) and one.axes[-1:] != (len(fill),):
            self._refuse(f"{len(fill)} values don't fit the last axis of {list(one.axes)}")
        elif isinstance(fill, int | float | list):
            self._check_values(listed(fill))

    def generate(self, shape: Sequence[int], seed: Sequence[int]) -> NDArray[Any]:
        fill, dtype = self.fill, self._dtype
        rng = np.random.default_rng([*seed, zlib.crc32(self.name.encode())])
        values: Any
        if fill == "normal":
            values = rng.standard_normal(shape, np.float32)
        elif fill in ("uniform", "index") and self._is_whole:
            low, high = map(int, self._range)
            values = rng.integers(low, high, shape, dtype if dtype.kind in "iu" else np.int64)
        elif fill == "uniform":
            values = rng.uniform(*self._range, shape)
        elif fill == "mask" and shape:
            # The last quarter is padding, so that the model's masking has an effect.
            values = np.broadcast_to(np.arange(shape[-1]) < math.ceil(0.75 * shape[-1]), shape)
        else:
            values = np.full(shape, 1 if fill is None or fill == "mask" else fill)
        return np.array(values, dtype, order="C")

    def _high(self, given: float | None) -> float:
        if given is not None:
            return given
        if not self._is_whole:
            return 1.0
        if not self._rows and self._dtype.itemsize > 1:
            self._refuse("the model doesn't show how large its values may be; set `high`")
        return self._limits()[1] + 1

    def _check_values(self, values: list[float]) -> None:
        least, most = self._limits()
        for value in values:
            if not least <= value <= most or (self._dtype.kind != "f" and value != int(value)):
                holder = f"a table of {self._rows} rows" if self._rows else self._dtype
                self._refuse(f"the value {value} doesn't fit {holder}")

    def _limits(self) -> tuple[float, float]:
        dtype, rows = self._dtype, self._rows
        if dtype.kind == "b":
            return 0, 1
        info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        number = float if dtype.kind == "f" else int
        least, most = number(info.min), number(info.max)
        return (max(least, -rows), min(most, rows - 1)) if rows else (least, most)

    def _refuse(self, problem: str) -> NoReturn:
        raise BackbenchError(f"`inputs.{toml_key(self.name)}`: {problem}")
