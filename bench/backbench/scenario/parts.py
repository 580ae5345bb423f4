"""Derives a plain case of single calls for each part of an assembly."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from backbench.machine import usable_cores
from backbench.models.assemblies import Part, PartUse
from backbench.models.model import Model
from backbench.precisions import AS_BUILT, QUANTIZED, arithmetic_of, with_weights
from backbench.records.row import OfWorkload
from backbench.scenario.cases import Case, PartChoice, Recipe
from backbench.scenario.schema import TargetOptions
from backbench.scenario.shapes import Point
from backbench_runners.protocol import Shapes
from backbench_runners.workloads import Workload


def part_cases(case: Case) -> dict[str, Case]:
    """Give each part's case by the part's name, or nothing if the model is a single file.

    They have no samples, since only a run of the whole shows what a part is given.
    """
    if not (assembly := case.model.assembly):
        return {}
    uses = assembly.uses(case.point.shapes)
    ends = [assembly.uses(end) for end in case.bounds] if case.dynamic else [uses] * 3
    return {
        part.name: _part_case(case, part, uses[part.name], [end[part.name] for end in ends])
        for part in assembly.parts
    }


def single_cases(case: Case) -> list[Case]:
    """List the cases that each load one file: the case's parts, or else the case itself."""
    return list(part_cases(case).values()) or [case]


def extreme_shapes(pick: Callable[[Sequence[int]], int], all_shapes: Sequence[Shapes]) -> Shapes:
    """Take the `min` or the `max` along each axis of the inputs that the first shapes have."""
    return {
        name: list(map(pick, zip(*(one[name] for one in all_shapes if name in one), strict=True)))
        for name in all_shapes[0]
    }


def part_named_in(variant: str) -> str | None:
    """Find the part's name in the variant of a part's case."""
    key, _, name = variant.rpartition(",")[2].partition("=")
    return name if key == "part" else None


def _bounds(use: PartUse, ends: list[PartUse]) -> list[Shapes]:
    """Give a part's min, opt and max shapes, from its uses at those of the whole."""
    least = extreme_shapes(min, [one.least for one in (use, *ends)])
    most = extreme_shapes(max, [one.most for one in (use, *ends)])
    return [use.shapes] * 3 if least == most else [least, ends[1].shapes, most]


def _part_case(case: Case, part: Part, use: PartUse, ends: list[PartUse]) -> Case:
    choice = case.part_choices.get(part.name, PartChoice())
    target = choice.target or case.target
    own_options = case.options if target == case.target else case.definition.options_of(target)
    options, converted = choice.options or own_options, choice.converted or case.converted
    model = choice.model or part.model
    precision, is_as_stored = _precision(case, choice, model)
    is_as_the_whole = (target, precision) == (case.target, case.precision)
    bounds = _bounds(use, ends)
    return Case(
        scenario=case.scenario,
        target=target,
        precision=precision,
        point=Point(case.point.sizes, use.shapes),
        variant=case.labelled(part=part.name).variant,
        definition=case.definition,
        source=_source(case, part),
        model=model,
        dynamic=bounds[0] != bounds[2],
        bounds=bounds,
        options=options,
        threads=_threads(case, options),
        is_as_stored=is_as_stored and not converted,
        converted=converted,
        file_role=case.file_role,
        recipe=choice.recipe
        or (_share_of(case.recipe, model, use) if is_as_the_whole else Recipe()),
        setup=choice.setup or (case.setup if is_as_the_whole else None),
        decoder=use.decoder,
        workload=Workload(),
        of_workload=OfWorkload(),
    )


def _share_of(recipe: Recipe, model: Model, use: PartUse) -> Recipe:
    """Keep the whole's float layers that a part has. They name a decoder's, and no encoder's."""
    if not recipe.float_layers:
        return recipe
    graph = model.graph(use.shapes) if use.decoder else None
    own = {name for node in (graph.nodes if graph else ()) for name in (node.name, *node.outputs)}
    return replace(recipe, float_layers=tuple(one for one in recipe.float_layers if one in own))


def _precision(case: Case, choice: PartChoice, model: Model) -> tuple[str, bool]:
    """Give a part's precision, and whether that names what its file already is."""
    if choice.converted or case.converted:
        return choice.precision or case.precision, False
    stored = _stored_precision(model)
    converts_nothing = case.is_as_stored or case.model.is_native or case.runs_named_file
    if model.is_native:
        takes_its_own = converts_nothing or model.stored_precision == AS_BUILT
        inherited = model.stored_precision if takes_its_own else case.precision
        return choice.precision or inherited, False
    if choice.precision:
        asked = choice.precision
    elif converts_nothing and (case.model.is_native or model.stored_precision != case.precision):
        asked = stored or "fp32"
    else:
        asked = case.precision
    if stored and asked in (stored, arithmetic_of(stored)):
        return stored, True
    return asked, False


def _stored_precision(model: Model) -> str:
    """Name the precision that runs a quantized or 16-bit file as it is, or "" for any other."""
    if not (storage := model.storage):
        return ""
    if storage.precision in QUANTIZED:
        return storage.precision
    return "" if storage.weights == "fp32" or storage.is_default else with_weights(storage.weights)


def _source(case: Case, part: Part) -> Model:
    """Find the same part of the scenario's own model, if it has one with the same inputs."""
    names = {one.name for one in part.model.inputs}
    for other in case.source.assembly.parts if case.source.assembly else ():
        if other.name == part.name and {one.name for one in other.model.inputs} == names:
            return other.model
    return part.model


def _threads(case: Case, options: TargetOptions) -> int:
    is_from_a_flag = case.threads != (case.options.threads or usable_cores())
    return case.threads if is_from_a_flag else options.threads or case.threads
