"""Spells a model's outputs, of any kind, as plain arrays of numbers or text.

| output `y` | its parts |
|---|---|
| a tensor | `y` |
| a sequence | `y[length]`, and the parts of `y[0]`, `y[1]` and so on |
| a map, or a sequence of maps with the same keys | `y[keys]` and `y[values]` |
| an optional without a value | `y[none]` |
| anything else | `y[unread]`, which says what it is |
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench_runners.protocol import Tensors

LENGTH, KEYS, VALUES, NONE, UNREAD = "[length]", "[keys]", "[values]", "[none]", "[unread]"


def flatten(outputs: Mapping[str, Any]) -> Tensors:
    parts: Tensors = {}
    for name, value in outputs.items():
        own = dict(_parts(name, value))
        if any(owner(part, outputs) != name for part in own):
            own = {name + UNREAD: np.array("a collection whose parts have another output's name")}
        parts |= own
    return parts


def owner(part: str, outputs: Collection[str]) -> str | None:
    """Name the output that a part belongs to, if it is one of these."""
    while part not in outputs:
        if not part.endswith("]") or "[" not in part:
            return None
        part = part.rpartition("[")[0]
    return part


def from_bfloat16(bits: NDArray[Any]) -> NDArray[np.float32]:
    """Read an array of any 16-bit type as bfloat16, which is the upper half of a float32."""
    widened = bits.view(np.uint16).astype(np.uint32)
    return np.asarray(widened << np.uint32(16)).view(np.float32)


def _parts(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if value is None:
        yield name + NONE, np.zeros(0, bool)
    elif isinstance(value, Mapping):
        keys = sorted(value)
        yield from _tensor(name + KEYS, keys)
        yield from _tensor(name + VALUES, [value[key] for key in keys])
    elif isinstance(value, list | tuple) and _are_like_maps(value):
        keys = sorted(value[0])
        yield from _tensor(name + KEYS, keys)
        yield from _tensor(name + VALUES, [[row[key] for key in keys] for row in value])
    elif isinstance(value, list | tuple):
        yield name + LENGTH, np.array(len(value), np.int64)
        for index, element in enumerate(value):
            yield from _parts(f"{name}[{index}]", element)
    elif isinstance(value, np.ndarray | np.generic | int | float | str | bytes):
        yield from _tensor(name, value)
    else:
        yield name + UNREAD, np.array(f"of the type {type(value).__name__}")


def _are_like_maps(rows: list[Any] | tuple[Any, ...]) -> bool:
    """Say whether a sequence is a table, as ZipMap makes of a classifier's probabilities."""
    return bool(rows) and all(
        isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows
    )


def _tensor(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    try:
        yield name, _plain(np.asarray(value))
    except (TypeError, ValueError):
        yield name + UNREAD, np.array("a tensor of neither numbers nor text")


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """Convert an array to a type that a .npy file holds without pickle."""
    kind = array.dtype.kind
    if kind == "U" or (kind in "biuf" and array.dtype.isbuiltin != 2):
        return array
    if kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if kind in "OST":
        return np.array(list(map(_text, array.ravel().tolist())), str).reshape(array.shape)
    return array.astype(np.float32, casting="safe")  # ml_dtypes adds bfloat16, float8 and int4


def _text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, str):
        return item
    raise TypeError(type(item).__name__)
