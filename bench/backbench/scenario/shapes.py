"""Names the axes of a model's inputs, and decides at which sizes they are measured."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backbench.data.samples import MAX_SAMPLE_BYTES
from backbench.errors import BackbenchError
from backbench.models import builtin, sources
from backbench.models.model import Model
from backbench.records.schema import Selection
from backbench.scenario.schema import InputSpec, Scenario
from backbench.tensors import Axis, ModelInput, axis_name
from backbench.validation import check_names
from backbench_runners.protocol import Shapes

Sizes = dict[str, int]
_MAX_POINTS = 1000


@dataclass(frozen=True)
class Input:
    declared: ModelInput
    axes: tuple[Axis, ...]
    spec: InputSpec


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
        return sizes


def resolve(
    scenario: Scenario, model: Model, selection: Selection, ranks: dict[str, int]
) -> Signature:
    """Name every input's axes. `ranks` come from real samples, for a model that declares none."""
    declared = {one.name: one for one in model.inputs}
    check_names(scenario.inputs, declared, "the model has no input")
    specs = {name: _spec(one, scenario, selection) for name, one in declared.items()}

    # What the scenario says of one input's axis holds wherever the model uses that axis's name.
    renamed: dict[Axis, Axis] = {}
    for name, spec in specs.items():
        own = declared[name].shape
        if spec.shape is None or own is None:
            continue
        pairs = list(zip(own, spec.shape, strict=False))
        if len(own) != len(spec.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            problem = f"is {spec.shape}; the model has {list(own)}"
            raise BackbenchError(f"`inputs.{name}.shape` {problem}")
        renamed = dict(pairs) | renamed

    inputs = {}
    for name, spec in specs.items():
        axes: Sequence[Axis] | None = spec.shape
        if axes is None and (own := declared[name].shape) is not None:
            axes = [renamed.get(axis, axis) for axis in own]
        if axes is None:
            rank = len(selection.shapes[name][0]) if name in selection.shapes else ranks.get(name)
            if rank is None:
                flag = f"--shape {name}=1x3x..."
                raise BackbenchError(f"input {name!r} has no shape; give one: {flag}")
            axes = [axis_name(name, index) for index in range(rank)]
        inputs[name] = Input(declared[name], tuple(axes), spec)

    signature = Signature(inputs)
    filled = [spec.of for spec in specs.values() if spec.of]
    filtered = [dim for rules in scenario.suite.values() for rule in rules for dim in rule.dims]
    check_names([*scenario.dims, *filled, *filtered], signature.dims, "no input has a dimension")
    return signature


def _spec(one: ModelInput, scenario: Scenario, selection: Selection) -> InputSpec:
    """Take what the scenario says of an input, and a built-in model's defaults for the rest."""
    spec = scenario.inputs.get(one.name, InputSpec())
    defaults = builtin.find(scenario.model).inputs if sources.is_builtin(scenario.model) else {}
    if one.name not in defaults:
        return spec
    default = InputSpec(**defaults[one.name])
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


def bind(
    scenario: Scenario, signature: Signature, selection: Selection, data: list[Sizes]
) -> ShapeProfile:
    """Give every dimension its sizes. `data` has the sizes of each real sample."""
    from_shapes = _from_shapes(signature, selection)
    from_dims = {dim: sizes for dim, sizes in selection.dims.items() if dim in signature.dims}
    for dim in from_dims.keys() & from_shapes[0].keys():
        raise BackbenchError(f"both --dim and --shape set {dim}; use one of them")
    named = from_dims | {dim: [sizes[dim] for sizes in from_shapes] for dim in from_shapes[0]}
    for dim, sizes in named.items():
        for size in sizes:
            if dim in scenario.dims and not scenario.dims[dim].allows(size):
                limits = scenario.dims[dim].limits()
                raise BackbenchError(f"{dim}={size} is outside the profile ({limits})")

    in_data = {dim for sizes in data for dim in sizes}
    swept = {
        dim: profile.sizes()
        for dim, profile in scenario.dims.items()
        if dim not in from_shapes[0] and (profile.measure or dim not in in_data)
    } | from_dims
    if (count := math.prod(map(len, swept.values())) * len(from_shapes)) > _MAX_POINTS:
        raise BackbenchError(f"that is {count} shapes; the limit is {_MAX_POINTS}")
    bound = [
        given | dict(zip(swept, sizes, strict=True))
        for given in from_shapes
        for sizes in itertools.product(*swept.values())
    ]
    if unbound := [dim for dim in signature.dims if dim not in bound[0]]:
        _require(unbound, in_data, signature)
        bound = [full for sizes in bound for full in _complete(sizes, unbound, data, scenario)]

    unique = {point.label: point for point in (point_at(signature, sizes) for sizes in bound)}
    points = sorted(unique.values(), key=lambda point: sum(map(math.prod, point.shapes.values())))
    low, opt, high = {}, {}, {}
    for dim in signature.dims:
        own = scenario.dims.get(dim)
        ends = (own.min, own.opt, own.max, *own.sizes()) if own else ()
        sizes = [*filter(None, ends), *(point.sizes[dim] for point in points)]
        low[dim], high[dim] = min(sizes), max(sizes)
        opt[dim] = (own.opt or own.sizes()[-1]) if own else high[dim]
    bounds = [signature.shapes(end) for end in (low, opt, high)]
    return ShapeProfile(points, set(named), low, opt, bounds)


def point_at(signature: Signature, sizes: Sizes) -> Point:
    point = Point({dim: sizes[dim] for dim in signature.dims}, signature.shapes(sizes))
    item_bytes = {name: one.declared.dtype.itemsize for name, one in signature.inputs.items()}
    size_bytes = sum(math.prod(shape) * item_bytes[name] for name, shape in point.shapes.items())
    if size_bytes > MAX_SAMPLE_BYTES:
        found = f"the inputs at {point.label} would take {size_bytes >> 30} GiB"
        raise BackbenchError(f"{found}; the limit is {MAX_SAMPLE_BYTES >> 30} GiB")
    return point


def _from_shapes(signature: Signature, selection: Selection) -> list[Sizes]:
    """Pair repeated --shape flags in order. An input that is given once keeps its shape."""
    given = {name: shapes for name, shapes in selection.shapes.items() if name in signature.inputs}
    count = max(map(len, given.values()), default=1)
    if any(len(shapes) not in (1, count) for shapes in given.values()):
        raise BackbenchError(f"--shape: give each input either one shape or {count}")
    paired = [{name: s[index % len(s)] for name, s in given.items()} for index in range(count)]
    return [signature.match(shapes, "--shape") for shapes in paired]


def _require(unbound: list[str], in_data: set[str], signature: Signature) -> None:
    if missing := [dim for dim in unbound if dim not in in_data]:
        inputs = [
            f"{name} {list(one.axes)}"
            for name, one in signature.inputs.items()
            if set(one.axes).intersection(missing)
        ]
        flags = " ".join(f"--dim {dim}=N" for dim in missing)
        raise BackbenchError(
            f"nothing sets the size of {', '.join(missing)} in {'; '.join(inputs[:4])}. "
            f"Add {flags}, or --shape, or `[dims]` or `data` to a scenario"
        )


def _complete(
    sizes: Sizes, unbound: list[str], data: list[Sizes], scenario: Scenario
) -> list[Sizes]:
    """Bind the unbound dimensions to the smallest, middle and largest of the samples' shapes."""
    allowed = [
        sample
        for sample in data
        if all(dim in sample for dim in unbound)
        and all(scenario.dims[dim].allows(sample[dim]) for dim in unbound if dim in scenario.dims)
    ]
    if not allowed:
        what = "every sample in `data`" if scenario.data else "the model's default shape"
        raise BackbenchError(f"{what} is outside the profile of {', '.join(unbound)}")
    fitting = [s for s in allowed if all(s.get(dim, size) == size for dim, size in sizes.items())]
    found = {tuple(sample[dim] for dim in unbound) for sample in fitting or allowed}
    ordered = sorted(found, key=lambda values: (math.prod(values), values))
    chosen = (ordered[0], ordered[len(ordered) // 2], ordered[-1])
    return [sizes | dict(zip(unbound, values, strict=True)) for values in chosen]
