"""Finds a sample's padding masks, and the axes of a model's tensors that they apply to.

What is taken for padding is not judged. So in any doubt, an input is not a padding mask, and an
axis is not its positions.
"""

import re
from collections.abc import Callable, Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from backbench.files import content_key
from backbench.models.model import Model
from backbench.models.pipeline import Pipeline
from backbench.stats.padding import Padding, PositionAxes, PositionAxis
from backbench_runners.protocol import Shapes, Tensors

_MASK_WORDS = {"mask", "masks"}
_ATTENTION_WORDS = {"attention", "attn", "att"}
_NEUTRAL_WORDS = {
    *("input", "inputs", "serving", "default", "text", "txt", "token", "tokens", "seq", "sequence"),
    *("encoder", "decoder", "enc", "dec", "src", "source", "tgt", "lang", "prompt", "sentence"),
    *("query", "question", "context", "ctx", "doc", "document", "passage", "a", "b", "q", "d"),
}
"""Any other word may turn a mask's meaning, as in `key_padding_mask` or `global_attention_mask`."""
_SEQUENCE_WORDS = {"ids", "embeds", "features", "values"}
_ROLE_WORDS = {"input", "inputs", "word", "token", "type", "segment", "position"}
_found_axes: dict[str, PositionAxes] = {}
_found_in_stages: dict[str, dict[str, PositionAxes]] = {}


def padding_masks(model: Model, sample: Tensors) -> dict[str, NDArray[np.bool_]]:
    """Give each padding mask as [batch, positions], true at the real positions."""
    has_tokens = any(one.table_size for one in model.inputs)
    found = {}
    for name, values in sample.items():
        words = _words(_own_name(model, name))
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


def stage_paddings(model: Model, read_sample: Callable[[], Tensors]) -> dict[str, Padding]:
    """Find where a sample is padded in each stage of a pipeline, by the stage's name."""
    pipeline = model.assembly
    assert isinstance(pipeline, Pipeline)
    if not (masks := padding_of(model, read_sample).masks):
        return {part.name: Padding() for part in pipeline.parts}
    shapes = {name: list(values.shape) for name, values in read_sample().items()}
    found = _through_stages(model.digest, pipeline, shapes, masks)
    return {stage: Padding(masks, axes) for stage, axes in found.items()}


def _own_name(model: Model, name: str) -> str:
    """Give an input's name without that of its stage."""
    takers = model.assembly.takers(name) if model.assembly else []
    return takers[0][1] if takers else name


def _words(name: str) -> set[str]:
    return {word.casefold() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _position_axes(model: Model, shapes: Shapes, masks: Collection[str]) -> PositionAxes:
    if isinstance(model.assembly, Pipeline):
        by_stage = _through_stages(model.digest, model.assembly, shapes, masks)
        return by_stage[model.assembly.last_part.name]
    found = _through_operators(model, shapes, masks) if model.outline else {}
    if len(masks) == 1 and not found.keys() >= set(model.outputs):
        return _through_sizes(model, shapes, *masks) | found
    return found


def _through_stages(
    digest: str, pipeline: Pipeline, shapes: Shapes, masks: Collection[str]
) -> dict[str, PositionAxes]:
    """Follow each mask's axes from the stages that take it, along the feeds, to all outputs."""
    if known := _found_in_stages.get(key := content_key(digest, shapes, list(masks))):
        return known
    uses = pipeline.uses(shapes)
    found: dict[str, PositionAxes] = {}
    for part, stage in zip(pipeline.parts, pipeline.stages, strict=True):
        use, own = uses[part.name], PositionAxes()
        found[part.name] = own
        if use.least != use.most:
            continue
        if taken := [name for name, whole in stage.given.items() if whole in masks]:
            for tensor, axes in _position_axes(part.model, use.shapes, taken).items():
                own[tensor] = [one | {"mask": stage.given[one["mask"]]} for one in axes]
        fed = {feed.input: found[feed.stage].get(feed.output, []) for feed in stage.fed}
        for tensor, axis in _carried(part.model, use.shapes, fed):
            if axis not in own.setdefault(tensor, []):
                own[tensor].append(axis)
    _found_in_stages[key] = {
        part.name: {
            name: axes for name, axes in found[part.name].items() if name in part.model.outputs
        }
        for part in pipeline.parts
    }
    return _found_in_stages[key]


def _carried(model: Model, shapes: Shapes, fed: PositionAxes) -> Iterator[tuple[str, PositionAxis]]:
    """Yield the axes of a model's outputs that run over the same positions as its inputs' do."""
    if not model.outline or not any(fed.values()):
        return
    from backbench.models.onnx_axes import SharedAxes  # onnx takes long to import

    shared = SharedAxes(model.outline, shapes)
    for name, one in ((name, one) for name, axes in fed.items() for one in axes):
        rows = {} if one["batch_axis"] is None else shared.like(name, one["batch_axis"])
        positions = shared.like(name, one["axis"])
        for output in model.outputs:
            batch_axis = rows[output][0] if len(rows.get(output, ())) == 1 else None
            for axis in positions.get(output, ()):
                yield output, one | {"axis": axis, "batch_axis": batch_axis}


def _through_operators(model: Model, shapes: Shapes, masks: Collection[str]) -> PositionAxes:
    """Follow each mask's axes through an ONNX graph."""
    from backbench.models.onnx_axes import SharedAxes  # onnx takes long to import

    assert model.outline
    shared, found = SharedAxes(model.outline, shapes), PositionAxes()
    for mask in masks:
        rows = shared.like(mask, 0)
        for name in (mask, *_new_tokens(model, shapes, mask)):
            for tensor, axes in shared.like(name, 1).items():
                batch_axis = rows[tensor][0] if len(rows.get(tensor, ())) == 1 else None
                found.setdefault(tensor, []).extend(
                    PositionAxis(mask=mask, axis=axis, size=shapes[name][1], batch_axis=batch_axis)
                    for axis in axes
                )
    return found


def _through_sizes(model: Model, shapes: Shapes, mask: str) -> PositionAxes:
    """Find the outputs' axes that grow and shrink with a model's only sequence."""
    sequences = _sequences(model, shapes)
    if not all(_goes_with(name, mask) for name in sequences):
        return {}  # exporters give the axes of two sequences one name
    aligned = [name for name in sequences if shapes[name][:2] == shapes[mask]]
    inputs = [mask, *aligned, *_new_tokens(model, shapes, mask)]
    rows, found = _following(model, shapes, inputs, 0), PositionAxes()
    for output, axes in _following(model, shapes, inputs, 1).items():
        batch_axis = min(rows.get(output, ()), default=None)
        found[output] = [
            PositionAxis(mask=mask, axis=axis, size=size, batch_axis=batch_axis)
            for axis, size in axes.items()
        ]
    return found


def _following(
    model: Model, shapes: Shapes, inputs: Collection[str], axis: int
) -> dict[str, dict[int, int]]:
    """Give each output's axes, with their sizes, that follow one dynamic axis of some inputs.

    An exporter takes any name that it is given, so names count only if no shape can be inferred.
    """
    declared = {one.name: one.shape for one in model.inputs if one.shape and one.name in shapes}
    sizes = {declared[name][axis]: shapes[name][axis] for name in inputs if name in declared}
    if not all(isinstance(name, str) and size > 1 for name, size in sizes.items()):
        return {}
    shorter = shapes | {
        name: [size - (own in sizes) for size, own in zip(shapes[name], axes, strict=True)]
        for name, axes in declared.items()
    }
    before, after = (
        graph.output_shapes if graph else {} for graph in map(model.graph, (shapes, shorter))
    )
    found = {}
    for output in model.outline.graph.output if model.outline else ():
        names = [dim.dim_param for dim in output.type.tensor_type.shape.dim]
        found[output.name] = {at: sizes[name] for at, name in enumerate(names) if name in sizes}
    for name, shape in before.items():
        pairs = enumerate(zip(shape, after.get(name, ()), strict=False))
        found[name] = {at: a for at, (a, b) in pairs if a in sizes.values() and b == a - 1}
    return found


def _sequences(model: Model, shapes: Shapes) -> list[str]:
    """Name the inputs that hold tokens, or a vector for each position."""
    return [
        one.name
        for one in model.inputs
        if len(shapes.get(one.name, ())) >= 2
        and (one.table_size or _words(one.name) & _SEQUENCE_WORDS)
        and not _words(one.name) & {"past", *_MASK_WORDS}
    ]


def _goes_with(name: str, mask: str) -> bool:
    """Say whether two names are of one sequence, as `decoder_input_ids` and its mask are."""
    general = _SEQUENCE_WORDS | _ROLE_WORDS | _MASK_WORDS | _ATTENTION_WORDS
    return _words(name) - general == _words(mask) - general


def _new_tokens(model: Model, shapes: Shapes, mask: str) -> list[str]:
    """Name a decoder's new tokens. Its mask covers the past tokens first, and then these."""
    pasts = {shape[-2] for name, shape in shapes.items() if "past" in _words(name) and shape[1:]}
    return [
        name
        for name in _sequences(model, shapes)
        if _goes_with(name, mask) and shapes[mask][1] - shapes[name][1] in pasts
    ]
