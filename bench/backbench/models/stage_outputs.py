"""Finds what a stage's file shows of the outputs that it hands over."""

from collections.abc import Mapping

from backbench.models.model import Model
from backbench.tensors import Axis

OpenShape = list[int | None]
"""A shape in which None is a size that only a run can tell."""


def output_type(model: Model, name: str) -> str | None:
    """Name an output's type as NumPy does, or return None if the file doesn't show it."""
    if not model.outline:
        return None
    from onnx import helper  # onnx takes long to import

    kind = next(value.type for value in model.outline.graph.output if value.name == name)
    if (held := kind.WhichOneof("value")) not in (None, "tensor_type"):
        return f"of the kind {held.removesuffix('_type')}"
    element = kind.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(element).name if element else None


def declared_axes(model: Model, name: str) -> list[Axis | None] | None:
    """Give an output's sizes and dimensions' names as its file states them, if it does."""
    for value in model.outline.graph.output if model.outline else ():
        if value.name == name and value.type.tensor_type.HasField("shape"):
            dims = value.type.tensor_type.shape.dim
            return [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in dims]
    return None


def output_shapes(model: Model, inputs: Mapping[str, OpenShape]) -> dict[str, OpenShape]:
    """Give the shape of each output whose rank is known.

    An exporter takes any name for an axis, so a size counts only if it is inferred or fixed.
    """
    found: dict[str, OpenShape] = {}
    for name in model.outputs:
        if (axes := declared_axes(model, name)) is not None:
            found[name] = [axis if isinstance(axis, int) else None for axis in axes]
    if any(None in shape for shape in inputs.values()):
        return found
    shapes = {name: [size or 0 for size in shape] for name, shape in inputs.items()}
    if model.outline:
        from backbench.models.onnx_inference import infer

        types, _ = infer(model.outline, shapes)
        for name in types.keys() & {*model.outputs}:
            if (tensor := types[name].tensor_type).HasField("shape"):
                sizes = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
                fixed = found.get(name, [])
                if len(fixed) == len(sizes):
                    sizes = [b if a is None else a for a, b in zip(sizes, fixed, strict=True)]
                found[name] = sizes
    elif graph := model.graph(shapes):
        found |= {name: list(shape) for name, shape in graph.output_shapes.items()}
    return found
