"""Works out what a search is about: one model, its targets, its shapes and its samples."""

import logging
from dataclasses import dataclass, replace

from backbench.backends.candidates import Candidate
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.grouping import group_by
from backbench.jobs.optimize import holdout
from backbench.jobs.optimize.holdout import Holdout
from backbench.jobs.optimize.loads import Load
from backbench.jobs.run import find_scenarios
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe
from backbench.precisions import QUANTIZED
from backbench.records.schema import Selection
from backbench.scenario.cases import Case
from backbench.scenario.expressions import computable
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.parts import single_cases
from backbench.scenario.plan import Plan
from backbench.scenario.workloads import Throughput, tables_of
from backbench.wording import listing

_log = logging.getLogger(__name__)
_GENERATED_SAMPLES = 16


@dataclass(frozen=True)
class Subject:
    loaded: LoadedScenario
    plan: Plan
    plain: dict[str, Case]
    """Each target's case of the model as it is stored, at the shape that is timed."""
    samples: Holdout
    other_shapes: list[dict[str, Case]]
    """Likewise, with the samples that hold any held-out example."""
    load: Load | None = None
    """What the finalists are measured under, if not single calls."""

    def at_other_shapes(self, candidate: Candidate) -> list[Case]:
        """Make the cases that run a candidate's one file at the shapes that are not timed."""
        files = single_cases(candidate.case(self.plain[candidate.target]))
        if any(installed().backend(one.target).converts_per_shape for one in files):
            return []
        calibration = self.plain[candidate.target].calibration
        cases = (one[candidate.target] for one in self.other_shapes if candidate.target in one)
        return [candidate.case(replace(case, calibration=calibration)) for case in cases]


def subject_of(selection: Selection, probe: Probe) -> Subject:
    loaded = _one_scenario(selection)
    scenario = loaded.scenario
    if emulated := [t for t in selection.targets if not installed().backend(t).is_timed]:
        raise BackbenchError(f"--target: {emulated[0]} is emulated; `backbench tune` searches it")
    _check_stages(loaded)
    count = scenario.accuracy.samples or (None if scenario.data else _GENERATED_SAMPLES)
    searched = scenario.replace(
        variant={},
        suite={},
        shape_mode="dynamic" if scenario.shape_mode == "dynamic" else "static",
        accuracy=scenario.accuracy.replace(samples=count),
        target={name: table.replace(model=None) for name, table in scenario.target.items()},
    )
    # The int8 cases bring the calibration samples, and are judged on none of them.
    both = selection.replace(precisions=["fp32", "int8"])
    (plan,) = probe.plan(both, [replace(loaded, scenario=searched)])
    unloaded = (group for group in plan.groups if not group.cases[0].of_workload.requests)
    by_shape = [cases for group in unloaded if (cases := _plain_cases(group.cases))]
    if not by_shape:
        raise BackbenchError(f"{loaded.origin}: no target is real hardware; name one with -t")

    def distance(cases: dict[str, Case]) -> int:
        sizes = next(iter(cases.values())).point.sizes
        return sum(abs(size - plan.profile.opt.get(dim, size)) for dim, size in sizes.items())

    timed = min(by_shape, key=distance)
    _check_model(next(iter(timed.values())), loaded.origin)
    tables = (table for table in tables_of(plan.scenario) if isinstance(table, Throughput))
    load = next((Load.of(table, selection) for table in tables), None)
    if load and not load.table.rate_per_s:
        timed = _best_batch(timed, by_shape, load, probe)
    case = next(iter(timed.values()))
    halves = holdout.halved(case.samples, scenario.seed)
    if not halves.searched:
        raise BackbenchError(
            f"{loaded.origin}: there is one sample to judge at {case.shape}; the search needs one "
            "at least, and its acceptance another, so add data or raise --samples"
        )
    if not case.samples[0].real:
        message = "%s: the inputs are generated, so the accuracy is only indicative; give --data"
        _log.warning(message, loaded.origin)
    others = [_unseen(cases, halves) for cases in by_shape if cases is not timed]
    return Subject(loaded, plan, timed, halves, [cases for cases in others if cases], load)


def _best_batch(
    nearest: dict[str, Case], by_shape: list[dict[str, Case]], load: Load, probe: Probe
) -> dict[str, Case]:
    """Of the shapes that differ only in their batch, take fp32's most items per second."""

    def other_sizes(cases: dict[str, Case]) -> dict[str, int]:
        sizes = next(iter(cases.values())).point.sizes
        following = {load.table.batch_dim, *computable(sizes)}
        return {dim: size for dim, size in sizes.items() if dim not in following}

    alike = [cases for cases in by_shape if other_sizes(cases) == other_sizes(nearest)]
    if len(alike) == 1:
        return nearest
    if not load.table.max_latency_ms and (requests := load.table.requests):
        load = replace(load, table=load.table.replace(requests=[max(requests)]))  # to save time
    tried = [(cases, one) for cases in alike for c in cases.values() for one in load.settings(c)]
    return tried[load.screened([one for _, one in tried], Preparer(probe))][0]


def _check_stages(loaded: LoadedScenario) -> None:
    for stage in loaded.scenario.stage:
        where = f"{loaded.origin}: stage {stage.name!r}"
        if stage.target and not installed().backend(stage.target).is_timed:
            problem = f"{stage.target} is emulated, and no estimate may choose a winner"
            advice = "give it a real target, or search its model alone with `backbench tune`"
            raise BackbenchError(f"{where}: {problem}; {advice}")
        if stage.own_model:
            raise BackbenchError(f"{where} has an `own_model`; search the original scenario")


def _one_scenario(selection: Selection) -> LoadedScenario:
    found = find_scenarios(selection)
    if len(found) != 1:
        names = listing(loaded.name for loaded in found)
        raise BackbenchError(f"optimize takes one model or scenario; found {len(found)}: {names}")
    return found[0]


def _plain_cases(cases: list[Case]) -> dict[str, Case]:
    """Give each target's first case the samples of its last, which is the one that calibrates."""
    timed = (case for case in cases if installed().backend(case.target).is_timed)
    found = {}
    for target, own in group_by(timed, lambda case: case.target).items():
        plain = next((case for case in own if case.is_as_stored), own[0])
        int8 = next((case for case in own if case.calibration), plain)
        # A shortfall of samples was reported at planning, and each half would repeat it.
        accuracy = plain.definition.accuracy.replace(samples=None)
        definition = plain.definition.replace(accuracy=accuracy)
        found[target] = replace(
            plain, samples=int8.samples, calibration=int8.calibration, definition=definition
        )
    return found


def _unseen(cases: dict[str, Case], halves: Holdout) -> dict[str, Case]:
    unseen = holdout.unseen(next(iter(cases.values())).samples, halves.searched)
    return {target: replace(case, samples=unseen) for target, case in cases.items() if unseen}


def _check_model(case: Case, origin: str) -> None:
    model = case.source
    if model.is_native:
        problem = "a compiled model can't be converted; name the ONNX model that it was made from"
        raise BackbenchError(f"{origin}: {problem}")
    if model.stored_precision in QUANTIZED:
        problem = f"the model is already quantized to {model.stored_precision}"
        raise BackbenchError(f"{origin}: {problem}; name the fp32 model that it was made from")
    if random := listing(map(repr, sorted(model.random_outputs))):
        problem = f"the model has random outputs, so no gate can judge it: {random}"
        raise BackbenchError(f"{origin}: {problem}")
