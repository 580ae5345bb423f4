"""Splits a sample's inputs and outputs into items, and takes the padding out of each."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.data.examples import Example
from backbench.measure.tasks.items import Item
from backbench.scenario.cases import Case
from backbench.scenario.task_outputs import batch_size
from backbench.stats.padding import Padding
from backbench_runners.output_parts import KEYS
from backbench_runners.protocol import Tensors


def examples_of(case: Case, index: int) -> list[Example]:
    """List what each judged row of a sample holds. Without raw data, a row has only a place."""
    sample, rows = case.samples[index], batch_size(case.point.shapes)
    if sample.examples:
        return list(sample.examples)
    place = sample.place or f"{'sample' if sample.real else 'generated sample'} {index + 1}"
    return [Example(f"{place}[{row}]" if rows > 1 else place) for row in range(rows)]


def items_of(
    case: Case,
    index: int,
    outputs: Tensors,
    reference: Tensors,
    padding: Padding,
    per_token: Collection[str | None] = (),
) -> Iterator[Item]:
    """Yield the items of one sample.

    `per_token` names tensors that are [batch, tokens, ...] if their sizes are those of the mask,
    even where the model's file doesn't show it.
    """
    rows, inputs = batch_size(case.point.shapes), functools.cache(case.samples[index].tensors)

    def row_of(tensors: Callable[[], Tensors], row: int) -> Tensors:
        found = {}
        for name, values in tensors().items():
            if values.shape[:1] == (rows,) and not name.endswith(KEYS):
                real = padding.real(name, values.shape)
                if real is None and name in per_token:
                    real = _by_mask(padding, values, least_rank=3 if name in reference else 2)
                found[name] = _trimmed(values[row, ...], None if real is None else real[row, ...])
            elif rows == 1 or name.endswith(KEYS):
                found[name] = values
        return found

    for row, example in enumerate(examples_of(case, index)):
        own, theirs = row_of(lambda: outputs, row), row_of(lambda: reference, row)
        yield Item(example, own, theirs, functools.partial(row_of, inputs, row))


def _by_mask(padding: Padding, values: NDArray[Any], least_rank: int) -> NDArray[np.bool_] | None:
    masks = [mask for mask in padding.masks.values() if mask.shape == values.shape[:2]]
    if len(masks) != 1 or values.ndim < least_rank:
        return None
    layout = masks[0].shape + (1,) * (values.ndim - 2)
    return np.broadcast_to(masks[0].reshape(layout), values.shape)


def _trimmed(values: NDArray[Any], real: NDArray[np.bool_] | None) -> NDArray[Any]:
    """Drop, along each axis, the positions that hold only padding."""
    if real is None:
        return values
    for axis in range(values.ndim):
        kept = real.any(axis=tuple(other for other in range(values.ndim) if other != axis))
        if not kept.all():
            values = values.compress(kept, axis)
    return values
