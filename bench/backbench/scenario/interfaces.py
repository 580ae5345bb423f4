"""Checks that another model can take a model's samples, and be judged against its outputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from backbench.data.tasks import Task
from backbench.errors import BackbenchError
from backbench.models.model import Model
from backbench.tensors import Axis, ModelInput
from backbench.validation import check_names
from backbench_runners.compiling import match_names
from backbench_runners.protocol import Shapes

_Shape = Sequence[Axis] | None


def check_same(model: Model, other: Model) -> None:
    """Require a model's inputs and outputs of another form of it, which may add outputs."""
    if model.unread or other.unread:
        return
    if other.is_native:  # its runner converts the inputs' types
        try:
            wanted, present = ([one.name for one in m.inputs] for m in (model, other))
            match_names(wanted, present, "input")
            match_names(model.outputs, other.outputs, "output")
        except ValueError as error:
            raise BackbenchError(f"{other.source}: {error}") from error
    elif _kinds(other) != _kinds(model):
        found = f"{other.source} has the inputs {_listed(other.inputs)}"
        raise BackbenchError(f"{found}; expected {_listed(model.inputs)}")
    else:
        check_names(model.outputs, other.outputs, f"{other.source} has no output")


def check_comparable(reference: Model, other: Model, measured: Iterable[Shapes]) -> None:
    """Require of a file that is compared with the reference that it runs at these shapes."""
    shared = tuple(name for name in reference.outputs if name in other.outputs)
    if shared and not other.is_native:  # it may lack some, and is judged on the others
        reference = replace(reference, outputs=shared)
    check_same(reference, other)
    if other.is_native:  # it may spell its tensors otherwise
        return
    for problem in _other_shapes(reference, other):
        raise BackbenchError(f"{other.source}: {problem}, so they are not forms of one model")
    for shapes in measured:
        for one in other.inputs:
            if not _can_be_equal(one.shape, shapes.get(one.name)):
                raise BackbenchError(
                    f"{other.source}: input {one.name!r} has shape {list(one.shape or ())}, and "
                    f"can't take {shapes[one.name]}; choose sizes that fit every file with --dim"
                )


def require_scored_outputs(reference: Model, other: Model, task: Task | None) -> None:
    """Refuse a file that lacks an output which the task is scored on."""
    for name in lacking_outputs(reference, other):
        if task and task.output in (None, name):
            raise BackbenchError(
                f"{other.source} has no output {name!r}, which the task is scored on; "
                "name one that every file has as `task.output` in a scenario"
            )


def are_alike(model: Model, other: Model) -> bool:
    """Say whether two models have the same inputs and outputs, in whichever width."""
    has_same_names = _kinds(model) == _kinds(other) and set(model.outputs) == set(other.outputs)
    return has_same_names and not any(_other_shapes(model, other))


def lacking_outputs(model: Model, other: Model) -> list[str]:
    """List a model's outputs that another form of it doesn't have."""
    if other.is_native:
        return []
    return [name for name in model.outputs if name not in other.outputs]


def other_input_types(model: Model, other: Model) -> dict[str, str]:
    """Name the types that a model's samples must be converted to, for another form of it."""
    if other.is_native:
        return {}
    types = {one.name: one.dtype for one in model.inputs}
    differing = (one for one in other.inputs if one.name in types and one.dtype != types[one.name])
    return {one.name: one.dtype.name for one in differing}


def _kinds(model: Model) -> dict[str, bool]:
    """Say of each input whether it is a float. Between floats and integers, a scale is missing."""
    return {one.name: one.dtype.kind == "f" for one in model.inputs}


def _listed(inputs: Iterable[ModelInput]) -> str:
    return ", ".join(sorted(f"{one.name} ({one.dtype})" for one in inputs))


def _other_shapes(model: Model, other: Model) -> Iterator[str]:
    """Describe each tensor whose shapes in two models can't be equal."""
    expected = _declared_shapes(model)
    for tensor, shape in _declared_shapes(other).items():
        if not _can_be_equal(shape, expected.get(tensor)):
            yield f"{tensor} has shape {shape}, but in {model.source} it has {expected[tensor]}"


def _declared_shapes(model: Model) -> dict[str, list[Axis]]:
    shapes = {f"input {i.name!r}": list(i.shape) for i in model.inputs if i.shape is not None}
    for value in model.outline.graph.output if model.outline else ():
        if dims := value.type.tensor_type.shape.dim:
            axes = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in dims]
            shapes[f"output {value.name!r}"] = axes
    return shapes


def _can_be_equal(shape: _Shape, other: _Shape) -> bool:
    if shape is None or other is None:
        return True
    return len(shape) == len(other) and all(
        a == b or isinstance(a, str) or isinstance(b, str)
        for a, b in zip(shape, other, strict=True)
    )
