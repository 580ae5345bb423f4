"""Decides which shapes are measured, from the profile, the command line and the samples."""

import itertools
import math
from dataclasses import dataclass

from backbench.errors import BackbenchError
from backbench.scenario.samples import MAX_SAMPLE_BYTES
from backbench.scenario.schema import Scenario
from backbench.scenario.selection import Selection
from backbench.scenario.signature import Signature, Sizes
from backbench_runners.protocol import Shapes

_MAX_POINTS = 1000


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

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes.values()))


@dataclass(frozen=True)
class Profile:
    points: list[Point]
    """Smallest first."""
    named: set[str]
    """The dimensions whose sizes the command line chose."""
    min: Sizes
    opt: Sizes
    max: Sizes


def bind(
    scenario: Scenario, signature: Signature, selection: Selection, data: list[Sizes]
) -> Profile:
    """`data` has the sizes of each real sample."""
    from_shapes = _from_shapes(signature, selection)
    from_dims = {dim: sizes for dim, sizes in selection.dims.items() if dim in signature.dims}
    for dim in from_dims.keys() & from_shapes[0].keys():
        raise BackbenchError(f"both --dim and --shape set {dim}; use one of them")
    for dim, sizes in (
        from_dims | {d: [s[d] for s in from_shapes] for d in from_shapes[0]}
    ).items():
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
    points = sorted(unique.values(), key=lambda point: point.elements)
    low, opt, high = {}, {}, {}
    for dim in signature.dims:
        own = scenario.dims.get(dim)
        declared = (
            [size for size in (own.min, own.opt, own.max, *own.sizes()) if size] if own else []
        )
        sizes = declared + [point.sizes[dim] for point in points]
        low[dim], high[dim] = min(sizes), max(sizes)
        opt[dim] = (own.opt or own.sizes()[-1]) if own else high[dim]
    return Profile(points, {*from_dims, *from_shapes[0]}, low, opt, high)


def point_at(signature: Signature, sizes: Sizes) -> Point:
    point = Point({dim: sizes[dim] for dim in signature.dims}, signature.shapes(sizes))
    size_bytes = sum(
        math.prod(shape) * signature.inputs[name].declared.dtype.itemsize
        for name, shape in point.shapes.items()
    )
    if size_bytes > MAX_SAMPLE_BYTES:
        raise BackbenchError(
            f"the inputs at {point.label} would take {size_bytes >> 30} GiB; "
            f"the limit is {MAX_SAMPLE_BYTES >> 30} GiB"
        )
    return point


def _from_shapes(signature: Signature, selection: Selection) -> list[Sizes]:
    """Repeated --shape flags go together in order; an input given once keeps its shape."""
    given = {name: shapes for name, shapes in selection.shapes.items() if name in signature.inputs}
    count = max(map(len, given.values()), default=1)
    if any(len(shapes) not in (1, count) for shapes in given.values()):
        raise BackbenchError(f"--shape: give each input either one shape or {count}")
    return [
        signature.match({name: s[index % len(s)] for name, s in given.items()}, "--shape")
        for index in range(count)
    ]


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
    """The smallest, middle and largest of the samples' shapes."""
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
