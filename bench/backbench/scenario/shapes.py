"""Names the axes of a model's inputs, and turns the dimensions' sizes into shapes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from backbench.data.input_aliases import by_own_name
from backbench.data.samples import MAX_SAMPLE_BYTES
from backbench.errors import BackbenchError
from backbench.models import builtin, sources
from backbench.models.model import Model
from backbench.records.schema import Selection
from backbench.scenario.expressions import Expression, among, completed
from backbench.scenario.schema import InputSpec, Scenario
from backbench.tensors import Axis, ModelInput, axis_name
from backbench.validation import check_names
from backbench.wording import shell_word, toml_key
from backbench_runners.protocol import Shapes

Sizes = dict[str, int]


@dataclass(frozen=True)
class Input:
    declared: ModelInput
    axes: tuple[Axis, ...]
    spec: InputSpec


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Input]
    expressions: dict[str, Expression] = field(default_factory=dict)
    """The axes that can be computed from other dimensions."""
    given_parts: tuple[str, ...] = ()
    """The expressions' parts that the user gives a size. They need not be axes themselves."""

    @property
    def axes(self) -> list[str]:
        axes = (axis for one in self.inputs.values() for axis in one.axes)
        return list(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))

    @property
    def dims(self) -> list[str]:
        return list(dict.fromkeys([*self.axes, *self.given_parts]))

    def shapes(self, sizes: Sizes) -> Shapes:
        return {
            name: [sizes[axis] if isinstance(axis, str) else axis for axis in one.axes]
            for name, one in self.inputs.items()
        }

    def shapes_of(self, sample: Sizes, others: Sizes) -> Shapes:
        """Give a sample's shapes. An axis that it lacks is computed, or else is as in `others`."""
        follows = {n for n, one in self.expressions.items() if others.keys() >= {*one.parts}}
        kept = {dim: size for dim, size in others.items() if dim not in follows}
        lacked = {name: self.expressions[name] for name in follows - sample.keys()}
        return self.shapes(completed(kept | sample, lacked))

    def match(self, shapes: Mapping[str, Sequence[int]], where: str) -> Sizes:
        """Find the dimensions' sizes that some concrete input shapes imply."""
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
        try:
            completed(sizes, {name: one for name, one in self.expressions.items() if name in sizes})
        except BackbenchError as error:
            raise BackbenchError(f"{where}: {error}") from error
        return sizes


def resolve(
    scenario: Scenario, model: Model, selection: Selection, ranks: dict[str, int]
) -> Signature:
    """Name every input's axes. `ranks` come from real samples, for a model that declares none."""
    declared = {one.name: one for one in model.inputs}
    scenario = scenario.replace(inputs=by_own_name(scenario.inputs, model.inputs, "`inputs`"))
    selection = selection.replace(shapes=by_own_name(selection.shapes, model.inputs, "--shape"))
    check_names(scenario.inputs, declared, "the model has no input")
    specs = {name: _spec(one, model, scenario, selection) for name, one in declared.items()}

    # What the scenario says of one input's axis holds wherever the model uses that axis's name.
    renamed: dict[Axis, Axis] = {}
    for name, spec in specs.items():
        own = declared[name].shape
        if spec.shape is None or own is None:
            continue
        pairs = list(zip(own, spec.shape, strict=False))
        if len(own) != len(spec.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            problem = f"is {spec.shape}; the model has {list(own)}"
            raise BackbenchError(f"`inputs.{toml_key(name)}.shape` {problem}")
        renamed = dict(pairs) | renamed

    inputs = {}
    for name, spec in specs.items():
        axes: Sequence[Axis] | None = spec.shape
        if axes is None and (own := declared[name].shape) is not None:
            axes = [renamed.get(axis, axis) for axis in own]
        if axes is None:
            rank = len(selection.shapes[name][0]) if name in selection.shapes else ranks.get(name)
            if rank is None:
                flag = f"--shape {shell_word(f'{name}=1x3x...')}"
                raise BackbenchError(f"input {name!r} has no shape; give one: {flag}")
            axes = [axis_name(name, index) for index in range(rank)]
        inputs[name] = Input(declared[name], tuple(axes), spec)

    names = Signature(inputs).axes
    expressions, given = among(names, renamed), {*scenario.dims, *selection.dims}
    parts = (part for one in expressions.values() for part in one.parts if part in given)
    signature = Signature(inputs, expressions, tuple(parts))
    filled = [spec.of for spec in specs.values() if spec.of]
    filtered = [dim for rules in scenario.suite.values() for rule in rules for dim in rule.dims]
    check_names([*scenario.dims, *filtered], signature.dims, "no input has a dimension")
    check_names(filled, names, "no input has a dimension")
    return signature


def _builtin_default(name: str, model: Model) -> InputSpec | None:
    """Find what a built-in model, alone or as a part, says of an input."""
    takers = model.assembly.takers(name) if model.assembly else []
    for source, own in [(part.model.source, own) for part, own in takers] or [(model.source, name)]:
        if sources.is_builtin(source) and own in (defaults := builtin.find(source).inputs):
            return InputSpec(**defaults[own])
    return None


def _spec(one: ModelInput, model: Model, scenario: Scenario, selection: Selection) -> InputSpec:
    """Take what the scenario says of an input, and a built-in model's defaults for the rest."""
    spec = scenario.inputs.get(one.name, InputSpec())
    if not (default := _builtin_default(one.name, model)):
        return spec
    own_names_used = {*scenario.dims, *selection.dims}.intersection(one.shape or ())
    free_form = one.name in selection.shapes and not scenario.dims
    shape = spec.shape or (None if own_names_used or free_form else default.shape)
    return (default if spec.fill is None else spec).replace(shape=shape)


@dataclass(frozen=True)
class Point:
    """One shape to measure."""

    sizes: Sizes
    shapes: Shapes

    @property
    def label(self) -> str:
        if self.sizes:
            return ",".join(f"{dim}={size}" for dim, size in self.sizes.items())
        if len(self.shapes) == 1:
            ((name, shape),) = self.shapes.items()
            return f"{name}={'x'.join(map(str, shape)) or 'scalar'}"
        return "fixed"


@dataclass(frozen=True)
class ShapeProfile:
    points: list[Point]
    """The shapes to measure, from the smallest."""
    named: set[str]
    """The dimensions whose sizes the command line chose."""
    min: Sizes
    opt: Sizes
    bounds: list[Shapes]
    """The inputs' min, opt and max shapes."""
    least: Sizes
    """The smallest sizes that are measured by default. Unlike `min`, the model can run them."""


def point_at(signature: Signature, sizes: Sizes) -> Point:
    point = Point({dim: sizes[dim] for dim in signature.dims}, signature.shapes(sizes))
    item_bytes = {name: one.declared.dtype.itemsize for name, one in signature.inputs.items()}
    size_bytes = sum(math.prod(shape) * item_bytes[name] for name, shape in point.shapes.items())
    if size_bytes > MAX_SAMPLE_BYTES:
        found = f"the inputs at {point.label} would take {size_bytes >> 30} GiB"
        raise BackbenchError(f"{found}; the limit is {MAX_SAMPLE_BYTES >> 30} GiB")
    return point
