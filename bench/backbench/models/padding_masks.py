"""Finds a sample's padding masks, and the axes of a model's tensors that they apply to.

What is taken for padding is not judged. So in any doubt, an input is not a padding mask, and an
axis is not its positions.
"""

import re
from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from backbench.files import content_key
from backbench.models.model import Model
from backbench.stats.padding import Padding, PositionAxes, PositionAxis
from backbench.tensors import ModelInput
from backbench_runners.protocol import Shapes, Tensors

_MASK_WORDS = {"mask", "masks"}
_ATTENTION_WORDS = {"attention", "attn", "att"}
_NEUTRAL_WORDS = {
    *("input", "inputs", "serving", "default", "text", "txt", "token", "tokens", "seq", "sequence"),
    *("encoder", "decoder", "enc", "dec", "src", "source", "tgt", "lang", "prompt", "sentence"),
    *("query", "question", "context", "ctx", "doc", "document", "passage", "a", "b", "q", "d"),
}
"""Any other word may turn a mask's meaning, as in `key_padding_mask` or `global_attention_mask`."""
_TOKEN_WORDS = {"input", "inputs", "ids", "embeds", "word", "token", "type", "segment", "position"}
_found_axes: dict[str, PositionAxes] = {}


def padding_masks(model: Model, sample: Tensors) -> dict[str, NDArray[np.bool_]]:
    """Give each padding mask as [batch, positions], true at the real positions."""
    has_tokens = any(one.table_size for one in model.inputs)
    found = {}
    for name, values in sample.items():
        words = _words(name)
        is_named = words & _MASK_WORDS and words <= _MASK_WORDS | _ATTENTION_WORDS | _NEUTRAL_WORDS
        if not is_named or values.ndim != 2 or not values.any():
            continue
        real = values == 1
        if not (real | (values == 0)).all():
            continue
        # Only `attention_mask` has one meaning everywhere. PyTorch's own masks are true at padding.
        if "attention" not in words:
            real_comes_first = (real[:, :-1] >= real[:, 1:]).all()
            if not (has_tokens and real_comes_first) or values.dtype.kind == "b":
                continue
        found[name] = real
    return found


def padding_of(model: Model, read_sample: Callable[[], Tensors]) -> Padding:
    """Find where a sample is padded, in the model's outputs and in the tensors within it."""
    if not any(_words(one.name) & _MASK_WORDS for one in model.inputs):
        return Padding()
    sample = read_sample()
    masks = padding_masks(model, sample)
    if all(mask.all() for mask in masks.values()):
        return Padding()
    shapes = {name: list(values.shape) for name, values in sample.items()}
    if (key := content_key(model.digest, shapes, list(masks))) not in _found_axes:
        _found_axes[key] = _position_axes(model, shapes, masks)
    return Padding(masks, _found_axes[key])


def _words(name: str) -> set[str]:
    return {word.casefold() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _position_axes(model: Model, shapes: Shapes, masks: Collection[str]) -> PositionAxes:
    if model.outline is None:
        return {}
    from backbench.models.onnx_axes import SharedAxes  # onnx takes long to import

    shared, found = SharedAxes(model.outline, shapes), PositionAxes()
    for mask in masks:
        rows = shared.like(mask, 0)
        for name in (mask, *_new_tokens(model, shapes, mask)):
            for tensor, axes in shared.like(name, 1).items():
                batch_axis = min(rows[tensor]) if len(rows.get(tensor, ())) == 1 else None
                found.setdefault(tensor, []).extend(
                    PositionAxis(mask=mask, axis=axis, size=shapes[name][1], batch_axis=batch_axis)
                    for axis in axes
                )
    if len(masks) == 1:
        found = _by_axis_names(model, shapes, *masks, shared.shapes) | found
    return found


def _sequences(model: Model, shapes: Shapes) -> list[ModelInput]:
    """List the inputs that hold tokens, or their embeddings."""
    return [
        one
        for one in model.inputs
        if len(shapes.get(one.name, ())) >= 2
        and (one.table_size or _words(one.name) & {"ids", "embeds"})
    ]


def _goes_with(name: str, mask: str) -> bool:
    """Say whether two names are of one sequence, as `decoder_input_ids` and its mask are."""
    return _words(name) - _TOKEN_WORDS == _words(mask) - _MASK_WORDS - _ATTENTION_WORDS - {"input"}


def _new_tokens(model: Model, shapes: Shapes, mask: str) -> list[str]:
    """Name a decoder's new tokens. Its mask covers the past tokens first, and then these."""
    pasts = [shape for name, shape in shapes.items() if "past" in _words(name)]
    return [
        one.name
        for one in _sequences(model, shapes)
        if _goes_with(one.name, mask)
        and any(shapes[mask][1] - shapes[one.name][1] in shape[-2:-1] for shape in pasts)
    ]


def _by_axis_names(
    model: Model, shapes: Shapes, mask: str, inferred: Mapping[str, tuple[int, ...]]
) -> PositionAxes:
    """Go by the outputs' declared axes, for graphs with operators that can't be followed."""
    from backbench.models.onnx_axes import declared_axes, shapes_at

    if not all(_goes_with(one.name, mask) for one in _sequences(model, shapes)):
        return {}  # exporters give the axes of two sequences one name
    assert model.outline
    declared = {one.name: one.shape or () for one in model.inputs}
    sizes = {
        declared[name][1]: shapes[name][1]
        for name in (mask, *_new_tokens(model, shapes, mask))
        if len(declared[name]) > 1 and isinstance(declared[name][1], str)
    }
    found, shorter = PositionAxes(), None
    for output, axes in declared_axes(model.outline).items():
        for axis, name in enumerate(axes):
            if name not in sizes:
                continue
            if output in inferred:  # an exporter takes any name that it is given
                shorter = shorter or shapes_at(model.outline, _shortened(shapes, declared, sizes))
                if shorter.get(output, ())[axis : axis + 1] != (sizes[name] - 1,):
                    continue
            rows = axes.index(declared[mask][0]) if declared[mask][0] in axes else None
            found.setdefault(output, []).append(
                PositionAxis(mask=mask, axis=axis, size=sizes[name], batch_axis=rows)
            )
    return found


def _shortened(
    shapes: Shapes, declared: Mapping[str, tuple[int | str, ...]], names: Collection[int | str]
) -> Shapes:
    """Take one position off each axis that has one of the names."""
    return {
        name: [size - (axis in names) for size, axis in zip(shape, declared[name], strict=True)]
        if declared.get(name)
        else shape
        for name, shape in shapes.items()
    }
