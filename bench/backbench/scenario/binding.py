"""Decides at which sizes a model is measured, from the flags, the scenario and the samples."""

import contextlib
import logging
import math
from collections.abc import Mapping
from itertools import chain, product

from backbench.data.input_aliases import by_own_name
from backbench.errors import BackbenchError
from backbench.models.model import Model
from backbench.records.schema import Selection
from backbench.scenario.expressions import Expression, completed, lacking
from backbench.scenario.schema import Dim, Scenario
from backbench.scenario.shapes import Point, ShapeProfile, Signature, Sizes, point_at
from backbench.wording import listing, shell_word
from backbench_runners.protocol import Shapes

_log = logging.getLogger(__name__)
_MAX_POINTS = 1000
_Choices = Mapping[str, list[int]]


def bind(
    scenario: Scenario, signature: Signature, selection: Selection, data: list[Sizes], model: Model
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
    sized = {*named, *scenario.dims, *in_data}
    computed = {name: one for name, one in signature.expressions.items() if sized >= {*one.parts}}
    _require([dim for dim in signature.dims if dim not in {*sized, *computed}], sized, signature)
    chosen = {
        dim: profile.sizes()
        for dim, profile in scenario.dims.items()
        if dim not in from_shapes[0] and (profile.measure or dim not in in_data)
    } | from_dims
    swept = {dim: sizes for dim, sizes in chosen.items() if dim not in computed}
    if (count := math.prod(map(len, swept.values())) * len(from_shapes)) > _MAX_POINTS:
        raise BackbenchError(f"that is {count} shapes; the limit is {_MAX_POINTS}")
    bound = [
        given | dict(zip(swept, sizes, strict=True))
        for given in from_shapes
        for sizes in product(*swept.values())
    ]
    if unbound := [dim for dim in signature.dims if dim not in bound[0] and dim not in computed]:
        # A size that is chosen for an expression picks the samples that have it.
        picks = [{name: size} for name in computed for size in chosen.get(name, ())] or [{}]
        bound = [
            sizes | found
            for sizes, pick in product(bound, picks)
            for found in _from_data(pick | sizes, unbound, data, scenario)
        ]
    for expression in computed.values():
        bound = _with_computed(bound, expression, named, scenario.dims)

    unique = {point.label: point for point in (point_at(signature, sizes) for sizes in bound)}
    points = sorted(unique.values(), key=lambda point: sum(map(math.prod, point.shapes.values())))
    return _profile(_with_work(points, model), set(named), scenario, signature, computed, model)


def profile_of(
    point: Point, scenario: Scenario, signature: Signature, model: Model
) -> ShapeProfile:
    """Return the profile that a shape would have if no other were selected."""
    expressions = signature.expressions.items()
    computed = {name: one for name, one in expressions if point.sizes.keys() >= {*one.parts}}
    return _profile([point], set(), scenario, signature, computed, model)


def _profile(
    points: list[Point],
    named: set[str],
    scenario: Scenario,
    signature: Signature,
    computed: dict[str, Expression],
    model: Model,
) -> ShapeProfile:
    low, least, opt, high = {}, {}, {}, {}
    for dim in (dim for dim in signature.dims if dim not in computed):
        own = scenario.dims.get(dim)
        sizes = [point.sizes[dim] for point in points]
        sizes += [*own.ends().values(), *own.sizes()] if own else []
        low[dim], high[dim] = min(sizes), max(sizes)
        least[dim] = own.sizes()[0] if own else low[dim]
        opt[dim] = own.ends().get("opt", own.sizes()[-1]) if own else high[dim]
    for name, expression in computed.items():
        sizes = [*expression.extremes(low, high), *(point.sizes[name] for point in points)]
        ends = scenario.dims[name].ends() if name in scenario.dims else {}
        low[name], high[name] = ends.get("min", min(sizes)), ends.get("max", max(sizes))
        parts = (scenario.dims.get(part) for part in expression.parts)
        if "opt" in ends and all(own and own.opt is not None for own in parts):
            completed(opt | {name: ends["opt"]}, {name: expression})  # to refuse a contradiction

    def runnable(sizes: Sizes, otherwise: Point) -> Sizes:
        with contextlib.suppress(BackbenchError):
            sizes = completed(sizes, computed)
            fits = all(low[name] <= sizes[name] <= high[name] for name in computed)
            if fits and not _has_no_work(signature.shapes(sizes), model):
                return sizes
        return otherwise.sizes

    least, opt = runnable(least, points[0]), runnable(opt, points[-1])
    bounds = [signature.shapes(end) for end in (low, opt, high)]
    return ShapeProfile(points, named, low, opt, bounds, least)


def _from_shapes(signature: Signature, selection: Selection) -> list[Sizes]:
    """Pair repeated --shape flags in order. An input that is given once keeps its shape."""
    declared = (one.declared for one in signature.inputs.values())
    flags = by_own_name(selection.shapes, declared, "--shape")
    given = {name: shapes for name, shapes in flags.items() if name in signature.inputs}
    count = max(map(len, given.values()), default=1)
    if any(len(shapes) not in (1, count) for shapes in given.values()):
        raise BackbenchError(f"--shape: give each input either one shape or {count}")
    paired = [{name: s[index % len(s)] for name, s in given.items()} for index in range(count)]
    return [signature.match(shapes, "--shape") for shapes in paired]


def _require(unsized: list[str], sized: set[str], signature: Signature) -> None:
    """Ask for the dimensions that have no size. Of an expression, ask for its parts."""
    if not unsized:
        return
    missing = lacking(unsized, sized, signature.expressions)
    inputs = [
        f"{name} {list(one.axes)}"
        for name, one in signature.inputs.items()
        if set(one.axes).intersection(unsized)
    ]
    flags = " ".join(f"--dim {shell_word(f'{dim}=N')}" for dim in missing)
    raise BackbenchError(
        f"nothing sets the size of {', '.join(missing)} in {'; '.join(inputs[:4])}. "
        f"Add {flags}, or --shape, or `[dims]` or `data` to a scenario"
    )


def _from_data(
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
    ordered = sorted(found, key=lambda values: (math.prod(filter(None, values)), values))
    chosen = (ordered[0], ordered[len(ordered) // 2], ordered[-1])
    return [dict(zip(unbound, values, strict=True)) for values in chosen]


def _with_computed(
    bound: list[Sizes], expression: Expression, named: _Choices, dims: Mapping[str, Dim]
) -> list[Sizes]:
    """Add an expression's size to each combination, and keep those where it is as given.

    A size that the user chose, of the expression or of a part, must be in one that is kept.
    """
    name, own = expression.text, dims.get(expression.text)
    family = (name, *expression.parts)
    chosen = {dim: named[dim] for dim in family if dim in named}
    chosen = chosen or {dim: s for dim in family if dim in dims and (s := dims[dim].measure)}
    kept: list[Sizes] = []
    refused: list[tuple[Sizes, BackbenchError]] = []
    for sizes in bound:
        try:
            size = expression.size(sizes)
            given = [sizes[name]] if name in sizes else chosen.get(name, [size])
            if size not in given:
                raise BackbenchError(expression.contradiction(given, sizes))
            if own and not own.allows(size):
                found = f"the axis {name!r} is {size}{expression.at(sizes)}"
                raise BackbenchError(f"{found}, outside the profile ({own.limits()})")
            kept.append(sizes | {name: size})
        except BackbenchError as error:
            refused.append((sizes, error))
    if not kept:
        raise refused[0][1]
    for dim, wanted in chosen.items():
        for size in sorted({*wanted} - {sizes[dim] for sizes in kept}):
            other = BackbenchError(expression.contradiction([size], kept[0]))
            raise next((error for sizes, error in refused if sizes.get(dim) == size), other)
    return kept


def _with_work(points: list[Point], model: Model) -> list[Point]:
    """Leave out the shapes at which nothing is computed, whose time would be that of a call."""
    idle = [point for point in points if _has_no_work(point.shapes, model)]
    problem = f"a size of 0 leaves the model nothing to compute at {listing(p.label for p in idle)}"
    if len(idle) == len(points):
        empty = (f"{name} {shape}" for name, shape in idle[0].shapes.items() if 0 in shape)
        raise BackbenchError(f"{problem}, so there is nothing to time (empty: {listing(empty)})")
    if idle:
        _log.warning("%s: %s, so that is not measured", model.source, problem)
    return [point for point in points if point not in idle]


def _has_no_work(shapes: Shapes, model: Model) -> bool:
    """Say whether sizes of 0 leave all the outputs empty."""
    if not any(0 in shape for shape in shapes.values()):
        return False
    sizes: set[int | None] = {None}
    if graph := model.graph(shapes):
        read = {name for node in graph.nodes for name in node.inputs} - {*model.outputs}
        ends = (name for node in graph.live() for name in node.outputs if name and name not in read)
        sizes = set(map(graph.elements.get, ends))
    if any(sizes) or sizes == {0}:
        return not any(sizes)
    # The outputs' sizes are not known, so the inputs have to show it.
    axes = (zip(one.shape or (), shapes[one.name], strict=False) for one in model.inputs)
    no_batch = any("batch" in str(axis).casefold() and not size for axis, size in chain(*axes))
    return no_batch or all(0 in shape for shape in shapes.values() if shape)
