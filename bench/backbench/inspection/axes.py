"""From inputs' shapes and ranges to a scenario's named dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass

from backbench.errors import BackbenchError
from backbench.inspection.records import Tensor
from backbench.models.model import Axis, axis_name


@dataclass(frozen=True)
class Span:
    min: int | None = None
    opt: int | None = None
    max: int | None = None


def name_axes(inputs: Sequence[Tensor]) -> tuple[dict[str, list[Axis]], dict[str, Span]]:
    """Inputs whose nameless axis has one place and one range share it, as ids and their mask do."""
    shapes: dict[str, list[Axis]] = {}
    spans: dict[str, Span] = {}
    shared: dict[tuple[int, Span], str] = {}
    for one in (one for one in inputs if one.shape is not None):
        shapes[one.name] = []
        for at, axis in enumerate(one.shape or ()):
            if not isinstance(axis, int):
                span = Span(
                    *(end[at] or None if end else None for end in (one.min, one.opt, one.max))
                )
                if axis is None:
                    axis = axis_name(one.name, at)
                    axis = shared.setdefault((at, span), axis) if span != Span() else axis
                if span != Span() and spans.get(axis, Span()) not in (span, Span()):
                    raise BackbenchError(
                        f"the inputs that share {axis} have different ranges for it"
                    )
                spans[axis] = span if span != Span() else spans.get(axis, span)
            shapes[one.name].append(axis)
    return shapes, spans


def fitted(declared: Tensor, ranged: Tensor) -> Tensor:
    """A model's input, with the range that a profile file has for it."""
    assert ranged.shape is not None
    own = ranged.shape if declared.shape is None else declared.shape
    pairs = list(zip(own, ranged.shape, strict=False))
    if len(own) != len(ranged.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        found = f"{ranged.min} to {ranged.max}"
        raise BackbenchError(f"{ranged.name!r} has the range {found}; the model has {own}")
    shape = [size if axis is None else axis for axis, size in pairs]
    return ranged.model_copy(
        update={"name": declared.name, "dtype": declared.dtype, "shape": shape}
    )
