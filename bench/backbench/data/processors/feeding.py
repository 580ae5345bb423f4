"""Fits a processor's arrays to the inputs that the model declares."""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.errors import BackbenchError
from backbench.tensors import Axis, ModelInput
from backbench.wording import listing
from backbench_runners.protocol import Tensors

MASK_NAMES = ("attention_mask", "input_mask", "attn_mask", "mask")
NO_MASK = (
    "the model has no attention mask among its inputs, so it takes the padding for data, and its "
    "answers may differ from those on each sample at its own length"
)
_log = logging.getLogger(__name__)


def find_input(inputs: Sequence[ModelInput], names: Collection[str]) -> ModelInput | None:
    """Find the input with one of the names, whatever an exporter has added around it."""
    for one in inputs:
        if re.sub(r"^serving_default_|[:.]\d+$", "", one.name.casefold()) in names:
            return one
    return None


def match_inputs(
    arrays: Tensors, inputs: Sequence[ModelInput], main: ModelInput
) -> dict[str, ModelInput]:
    """Find the input for each of a processor's arrays that has one. The first goes to `main`."""
    first, *rest = arrays
    matched = {first: main}
    for key in rest:
        one = find_input(inputs, MASK_NAMES if key in MASK_NAMES else [key])
        if one and one != main and has_rank(one, arrays[key].ndim + 1):
            matched[key] = one
    return matched


def wrong_shape(
    place: str, given: Sequence[int], name: str, shape: Sequence[Axis]
) -> BackbenchError:
    return BackbenchError(
        f"{place}: the processor gives the shape {list(given)}, but each sample of the input "
        f"{name!r} has {list(shape)}; change the processor's config or the input's sizes"
    )


class PaddingWarning:
    """Says, when the first sample is padded, why that may change the model's answers."""

    def __init__(self, text: str | None) -> None:
        self._text = text

    def give(self) -> None:
        if self._text:
            _log.warning(self._text)
        self._text = None


def has_rank(one: ModelInput, rank: int) -> bool:
    return one.shape is None or len(one.shape) == rank


def fixed_size(one: ModelInput, axis: int) -> int | None:
    size = None if one.shape is None else one.shape[axis]
    return size if isinstance(size, int) else None


def describe(inputs: Iterable[ModelInput]) -> str:
    def shape(one: ModelInput) -> str:
        return "" if one.shape is None else f" [{', '.join(map(str, one.shape))}]"

    return listing((f"{one.name!r} ({one.dtype}{shape(one)})" for one in inputs), most=6)


def unsuited(data: str, expected: str, inputs: Sequence[ModelInput]) -> BackbenchError:
    return BackbenchError(
        f"the data is {data}, but the model takes {describe(inputs) or 'no input'}; expected "
        f"{expected}. For other inputs, give the samples as .npz files"
    )


def as_row(values: NDArray[Any], wanted: ModelInput, place: str) -> NDArray[Any]:
    """Add the first axis, and convert to the model's type. Only floats may lose bits."""
    with np.errstate(all="ignore"):
        converted = values.astype(wanted.dtype, order="C")
    if values.dtype.kind == wanted.dtype.kind == "f":
        is_intact = np.isfinite(converted).all()
    else:
        is_intact = np.array_equal(converted, values)
    if not is_intact:
        raise BackbenchError(
            f"{place}: the processor gives {values.dtype} values from {values.min():g} to "
            f"{values.max():g}, which don't fit the model's {wanted.name!r} ({wanted.dtype})"
        )
    return converted[np.newaxis]
