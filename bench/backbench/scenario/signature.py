"""The model's inputs as the scenario describes them: every axis a size or a named dimension."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from backbench.errors import BackbenchError, suggest
from backbench.models import sources, workloads
from backbench.models.model import Axis, Model, ModelInput, axis_name
from backbench.scenario.schema import InputSpec, Scenario
from backbench.scenario.selection import Selection
from backbench_runners.protocol import Shapes

Sizes = dict[str, int]


@dataclass(frozen=True)
class Input:
    declared: ModelInput
    axes: tuple[Axis, ...]
    spec: InputSpec

    def at(self, sizes: Sizes) -> "Input":
        """With a size fill made a constant."""
        if not self.spec.of:
            return self
        return replace(self, spec=InputSpec(fill=sizes[self.spec.of]))


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Input]

    @property
    def dims(self) -> list[str]:
        axes = (axis for one in self.inputs.values() for axis in one.axes)
        return list(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))

    def shapes(self, sizes: Sizes) -> Shapes:
        return {
            name: [sizes[axis] if isinstance(axis, str) else axis for axis in one.axes]
            for name, one in self.inputs.items()
        }

    def match(self, shapes: dict[str, Sequence[int]], where: str) -> Sizes:
        """The dimensions' sizes that some concrete input shapes imply."""
        sizes: Sizes = {}
        for name, shape in shapes.items():
            axes = self.inputs[name].axes
            problem = f"{where}: {name!r} has shape {list(shape)}; expected {list(axes)}"
            if len(shape) != len(axes):
                raise BackbenchError(problem)
            for axis, size in zip(axes, shape, strict=True):
                if isinstance(axis, int) and axis != size:
                    raise BackbenchError(problem)
                if isinstance(axis, str) and sizes.setdefault(axis, size) != size:
                    raise BackbenchError(f"{problem}, but {axis} is both {sizes[axis]} and {size}")
        return sizes


def resolve(
    scenario: Scenario, model: Model, selection: Selection, ranks: dict[str, int]
) -> Signature:
    """`ranks` come from real samples, for a model that doesn't declare its own."""
    declared = {one.name: one for one in model.inputs}
    for name in scenario.inputs:
        if name not in declared:
            raise BackbenchError(f"the model has no input {name!r}; {suggest(name, declared)}")
    specs = {name: _spec(one, scenario, selection) for name, one in declared.items()}

    # What the scenario says of one input's axis holds wherever the model uses that axis's name.
    renamed: dict[Axis, Axis] = {}
    for name, spec in specs.items():
        own = declared[name].shape
        if spec.shape is None or own is None:
            continue
        pairs = list(zip(own, spec.shape, strict=False))
        if len(own) != len(spec.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise BackbenchError(
                f"`inputs.{name}.shape` is {spec.shape}; the model has {list(own)}"
            )
        renamed = dict(pairs) | renamed

    inputs = {}
    for name, spec in specs.items():
        axes: Sequence[Axis] | None = spec.shape
        if axes is None and (own := declared[name].shape) is not None:
            axes = [renamed.get(axis, axis) for axis in own]
        if axes is None:
            rank = len(selection.shapes[name][0]) if name in selection.shapes else ranks.get(name)
            if rank is None:
                raise BackbenchError(
                    f"input {name!r} has no shape; give one: --shape {name}=1x3x..."
                )
            axes = [axis_name(name, index) for index in range(rank)]
        inputs[name] = Input(declared[name], tuple(axes), spec)

    signature = Signature(inputs)
    used = [
        *scenario.dims,
        *(spec.of for spec in specs.values() if spec.of),
        *(d for rules in scenario.suite.values() for r in rules for d in r.dims),
    ]
    for dim in used:
        if dim not in signature.dims:
            raise BackbenchError(
                f"no input has a dimension {dim!r}; {suggest(dim, signature.dims)}"
            )
    return signature


def _spec(one: ModelInput, scenario: Scenario, selection: Selection) -> InputSpec:
    """The scenario's word on an input, and a built-in workload's where the user is silent."""
    spec = scenario.inputs.get(one.name, InputSpec())
    builtin = sources.is_builtin(scenario.model)
    default = workloads.find(scenario.model).inputs.get(one.name) if builtin else None
    if default is None:
        return spec
    own_names_used = {*scenario.dims, *selection.dims}.intersection(one.shape or ())
    free_form = one.name in selection.shapes and not scenario.dims
    shape = spec.shape or (None if own_names_used or free_form else default.shape)
    return (default if spec.fill is None else spec).model_copy(update={"shape": shape})
