"""Generated inputs: seeded, and valid for what they feed."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.errors import BackbenchError
from backbench.scenario.schema import Fill
from backbench.scenario.signature import Input, Signature


def fill_of(one: Input) -> Fill | None:
    """The scenario's fill, or the one that the model implies. None where nothing says."""
    declared = one.declared
    if one.spec.fill is not None:
        return one.spec.fill
    if declared.dtype.kind == "b" or "mask" in declared.name.casefold():
        return "mask"
    if declared.table_size:
        return "index"
    if declared.dtype.kind == "f":
        return "normal"
    return "uniform" if declared.dtype.itemsize == 1 else None


def guessed(signature: Signature) -> list[str]:
    return [name for name, one in signature.inputs.items() if fill_of(one) is None]


def identity(one: Input) -> tuple[object, ...]:
    """All that decides the values, besides the shape and the seed."""
    declared, spec = one.declared, one.spec
    return declared.name, declared.dtype, declared.table_size, fill_of(one), spec.low, spec.high


def check(one: Input) -> None:
    """Refuse a fill that would give invalid values."""
    fill, declared = fill_of(one), one.declared
    where = f"`inputs.{declared.name}`"
    if fill == "normal" and declared.dtype.kind != "f":
        raise BackbenchError(f"{where}: a normal fill needs a float input, not {declared.dtype}")
    if fill in ("uniform", "index"):
        low, high = _range(one)
        if low >= high:
            raise BackbenchError(f"{where}: low ({low}) must be below high ({high})")
        extremes = [low, high - 1 if _is_whole(one) else high]
    elif isinstance(fill, int | float):
        extremes = [fill]
    elif isinstance(fill, list):
        if one.axes[-1:] != (len(fill),):
            shape = list(one.axes)
            raise BackbenchError(f"{where}: {len(fill)} values don't fit the last axis of {shape}")
        extremes = fill
    else:
        return
    least, most = _limits(one)
    for value in extremes:
        if not least <= value <= most or (declared.dtype.kind != "f" and value != int(value)):
            holder = (
                f"a table of {declared.table_size} rows" if declared.table_size else declared.dtype
            )
            raise BackbenchError(f"{where}: the value {value} doesn't fit {holder}")


def generate(one: Input, shape: Sequence[int], seed: Sequence[int]) -> NDArray[Any]:
    fill, dtype = fill_of(one), one.declared.dtype
    rng = np.random.default_rng([*seed, zlib.crc32(one.declared.name.encode())])
    values: Any
    if fill == "normal":
        values = rng.standard_normal(shape, np.float32)
    elif fill in ("uniform", "index") and _is_whole(one):
        low, high = _range(one)
        values = rng.integers(int(low), int(high), shape, dtype if dtype.kind in "iu" else np.int64)
    elif fill == "uniform":
        values = rng.uniform(*_range(one), shape)
    elif fill == "mask" and shape:
        # The last quarter is padding, so that the model's masking is put to work.
        values = np.broadcast_to(np.arange(shape[-1]) < math.ceil(0.75 * shape[-1]), shape)
    else:
        values = np.full(shape, 1 if fill is None or fill == "mask" else fill)
    return np.array(values, dtype, order="C")


def _is_whole(one: Input) -> bool:
    return fill_of(one) == "index" or one.declared.dtype.kind != "f"


def _limits(one: Input) -> tuple[float, float]:
    dtype, rows = one.declared.dtype, one.declared.table_size
    if dtype.kind == "b":
        return 0, 1
    info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    least, most = (float(info.min), float(info.max)) if dtype.kind == "f" else (info.min, info.max)
    return (max(least, -rows), min(most, rows - 1)) if rows else (least, most)


def _range(one: Input) -> tuple[float, float]:
    declared, high = one.declared, one.spec.high
    if high is None and not _is_whole(one):
        high = 1.0
    if high is None and (declared.table_size or declared.dtype.itemsize == 1):
        high = _limits(one)[1] + 1
    if high is None:
        raise BackbenchError(
            f"`inputs.{declared.name}`: the model doesn't show how large its values may be; "
            "set `high`"
        )
    return one.spec.low or 0, high
