"""Plans a run, and finds every mistake in it that can be found before the long work."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from backbench.data.tasks import Task
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.grouping import group_by
from backbench.models.model import Model
from backbench.scenario import (
    compared_files,
    generation,
    interfaces,
    opening,
    overrides,
    task_outputs,
    workloads,
)
from backbench.scenario.backend import Setup
from backbench.scenario.binding import bind
from backbench.scenario.cases import Case, CaseGroup, Sample
from backbench.scenario.expansion import Expander
from backbench.scenario.fills import guess_warning
from backbench.scenario.inputs import Inputs
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.opening import OpenedScenario
from backbench.scenario.parts import single_cases
from backbench.scenario.prompts import Prompts
from backbench.scenario.schema import Scenario
from backbench.scenario.shapes import ShapeProfile, Signature
from backbench.scenario.stage_schema import Stage
from backbench.scenario.stage_wiring import open_pipeline
from backbench.validation import check_names
from backbench.wording import listing

_log = logging.getLogger(__name__)
_MAX_CASES = 10_000


@dataclass(frozen=True)
class Plan:
    name: str
    scenario: Scenario
    signature: Signature
    profile: ShapeProfile
    groups: list[CaseGroup]
    digest: str
    """A hash that changes with anything in the scenario, its models or its samples."""

    @property
    def cases(self) -> list[Case]:
        return [case for group in self.groups for case in group.cases]


def cases_of(plans: Iterable[Plan]) -> list[Case]:
    return [case for plan in plans for case in plan.cases]


class Planner(Expander):
    """Adds to the cases their samples, and the cases of other workloads."""

    def plan(self, scenarios: list[LoadedScenario] | None = None, whole: bool = True) -> list[Plan]:
        """Plan the selection's scenarios, or the given ones.

        Unless they are the `whole` selection, a flag that fits none may be meant for another.
        """
        is_selected = scenarios is None
        if scenarios is None:
            scenarios = overrides.selected(self.selection, Path(), self.catalog)
        opened, plans = [], []
        for loaded in scenarios:
            with _naming(loaded):
                opened.append(self._open(loaded))
        if is_selected:
            compared_files.suggest_reference(opened)
        if whole and not any(one.model.unread for one in opened):
            dims = [dim for one in opened for dim in one.signature.dims]
            inputs = [name for one in opened for name in one.signature.inputs]
            inputs += [name for one in opened for own in one.model.inputs for name in own.aliases]
            check_names(self.selection.dims, dims, "--dim: there is no dynamic dimension")
            check_names(self.selection.shapes, inputs, "--shape: there is no input")
        for one in opened:
            with _naming(one):
                plans.append(self._plan(one))
        count = len(cases_of(plans))
        if count > _MAX_CASES or (whole and not count):
            raise BackbenchError(f"that selects {count} cases; expected 1 to {_MAX_CASES}")
        return plans

    def _open(self, loaded: LoadedScenario) -> OpenedScenario:
        targets = self.selection.targets or loaded.scenario.targets or []

        def open_stage(stage: Stage) -> Model:
            readers = [stage.target] if stage.target else targets
            return self.open_model(stage.model, loaded.folder, readers)

        if source := loaded.scenario.model:
            model = self.open_model(source, loaded.folder, targets, loaded.scenario.generate)
            generation.suggest_new_tokens(loaded.origin, model)
        else:
            model = open_pipeline(loaded, self.selection.shapes, open_stage)
        return opening.opened(
            loaded, model, self.selection, self.cache, self.runtimes.start_service
        )

    def _plan(self, opened: OpenedScenario) -> Plan:
        scenario, signature = opened.scenario, opened.signature
        inputs: Inputs | Prompts
        if scenario.generate:
            inputs, task = Prompts(opened), opened.task
            profile = generation.profile(opened, scenario.generate, self.selection)
        else:
            inputs = Inputs(opened)
            profile = bind(scenario, signature, self.selection, inputs.given_sizes(), opened.model)
            task = _checked_task(opened, profile)
        cases = [replace(case, task=task) for case in self.expand(opened, profile)]
        for model in {case.model.source: case.model for case in cases}.values():
            interfaces.require_scored_outputs(opened.model, model, task)
        cases_at = group_by(cases, lambda case: case.point.label)
        points = [point for point in profile.points if point.label in cases_at]
        if self.selection.quick:  # only the smallest shape for each choice of the named dimensions
            alike = group_by(points, lambda point: tuple(point.sizes[d] for d in profile.named))
            points = [found[0] for found in alike.values()]

        groups = [CaseGroup(point, _sampled(cases_at[point.label], inputs)) for point in points]
        _warn_of_shortfalls(opened, groups)
        _warn_of_cuts(opened, groups)
        _warn_of_guesses(opened, inputs.guessed, groups)
        groups += self._other_workloads(scenario, groups)

        cases = [case for group in groups for case in group.cases]
        models = [opened.model.digest, *(case.model.digest for case in cases)]
        choices = (choice for case in cases for choice in case.part_choices.values())
        models += [choice.model.digest for choice in choices if choice.model]
        setups = [setup.digest for case in cases for setup in _setups(case)]
        scoring = replace(task, why_no_kind="") if task else None  # that message may hold a path
        digest = content_key(scenario.model_dump(), models, _sample_keys(groups), setups, scoring)
        return Plan(opened.name, scenario, signature, profile, groups, digest)

    def _other_workloads(self, scenario: Scenario, groups: list[CaseGroup]) -> list[CaseGroup]:
        """Group each workload's cases apart, or their long turns would leave single calls few."""
        added = []
        for table, group in itertools.product(workloads.tables_of(scenario), groups):
            cases = []
            for case in group.cases:
                if all(self.catalog.backend(one.target).is_timed for one in single_cases(case)):
                    cases += table.cases(case, self.catalog.backend(case.target), self.selection)
            added.append(CaseGroup(group.point, cases))
        return [group for group in added if group.cases]


def _checked_task(opened: OpenedScenario, profile: ShapeProfile) -> Task | None:
    if not opened.task:
        return None
    labels = (one.example.class_index for one in (opened.raw.judged if opened.raw else ()))
    highest = max((label for label in labels if label is not None), default=None)
    return task_outputs.checked(opened.task, opened.model, profile.points[0].shapes, highest)


def _sampled(cases: list[Case], inputs: Inputs | Prompts) -> list[Case]:
    """Give the cases of one shape their samples, each as if it were the only case."""
    judged = functools.cache(functools.partial(inputs.judged, cases[0].point))
    common = functools.cache(functools.partial(inputs.calibration, cases[0].point))
    filled = []
    for case in cases:
        calibration: list[Sample] = []
        if setups := _setups(case):
            calibration = inputs.calibration(case.point, setups[0])
        elif any(map(_is_quantized_here, single_cases(case))):
            calibration = common()
        samples = judged(calibrates=bool(calibration))
        guessed = [] if samples[0].real else inputs.guessed
        filled.append(
            replace(case, samples=samples, calibration=calibration, guessed_inputs=guessed)
        )
    return filled


def _setups(case: Case) -> list[Setup]:
    return [one.setup for one in single_cases(case) if one.setup]


def _is_quantized_here(case: Case) -> bool:
    is_converted = case.precision != case.model.stored_precision and not case.model.is_native
    return is_converted and case.precision in ("int8", "fp8")


def _sample_keys(groups: list[CaseGroup]) -> list[str]:
    """List the keys of the shared calibration samples, and then those of each group's own."""

    def distinct(sets: Iterable[Sequence[Sample]]) -> list[str]:
        found = dict.fromkeys(tuple(sample.key for sample in samples) for samples in sets)
        return list(itertools.chain(*found))

    keys = distinct(case.calibration for g in groups for case in g.cases if not _setups(case))
    for group in groups:
        keys += distinct(case.samples for case in group.cases)
        keys += distinct(case.calibration for case in group.cases if _setups(case))
    return keys


@contextlib.contextmanager
def _naming(loaded: LoadedScenario) -> Iterator[None]:
    """Start each message with the file that the user named, unless it is there already."""
    try:
        yield
    except BackbenchError as error:
        if loaded.origin in str(error):
            raise
        raise BackbenchError(f"{loaded.origin}: {error}") from error


def _warn_of_shortfalls(loaded: LoadedScenario, groups: list[CaseGroup]) -> None:
    short = (case for group in groups for case in group.cases if case.shortfall)
    for shortfall, cases in group_by(short, lambda case: case.shortfall).items():
        _log.warning("%s: %s: %s", loaded.origin, listing((c.id for c in cases), 2), shortfall)


def _warn_of_cuts(loaded: LoadedScenario, groups: list[CaseGroup]) -> None:
    for case in (group.cases[0] for group in groups):
        if cut := sum(sample.cut for sample in case.samples):
            message = "%s: %d of the %d judged samples are cut to fit %s"
            shape = case.shape if case.point.sizes else "the model's fixed shape"
            if loaded.scenario.generate:
                shape = "the length at which a text is judged"
            _log.warning(message, loaded.origin, cut, case.sample_count, shape)


def _warn_of_guesses(loaded: OpenedScenario, guessed: list[str], groups: list[CaseGroup]) -> None:
    generated = [group.point.label for group in groups if not group.cases[0].samples[0].real]
    if generated and loaded.scenario.data:
        message = "%s: `data` has no sample at %s, so the inputs there are generated"
        _log.warning(message, loaded.origin, "; ".join(generated))
    for name in guessed if generated else ():
        _log.warning("%s: %s", loaded.origin, guess_warning(loaded.signature.inputs[name].declared))
