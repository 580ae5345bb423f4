"""Starts or resumes a run, and measures one group of cases after another into its record."""

import contextlib
import logging
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.backends.workspace import DEFAULT_LIMITS, Limits
from backbench.errors import BackbenchError
from backbench.measure.forms import Measurement
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.measure.processes import measure_together
from backbench.measure.recording import describe_run, to_record
from backbench.measure.saved_outputs import SavedOutputs
from backbench.measure.stop_rules import Budget, Quick
from backbench.records import store
from backbench.records.row import Row
from backbench.records.schema import AnchorRecord, CaseRecord, Event, Header, Run, Selection
from backbench.scenario import overrides
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.plan import Plan, cases_of

_log = logging.getLogger(__name__)


class Progress:
    """A listener that is told how a job is going. This base class shows nothing."""

    def start(self, record: Path | None, total: int, done: int) -> None: ...
    def activity(self, text: str) -> None: ...
    def finished(self, row: Row) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What doesn't change which cases there are, and so may differ when a run is resumed."""

    results: Path
    limits: Limits = DEFAULT_LIMITS
    save_outputs: Path | None = None
    save_all: bool = False
    """Whether `save_outputs` gets every judged sample, and not only the timed one."""


def launch(
    selection: Selection, settings: Settings, progress: Progress, resumes: bool, cluster: str | None
) -> list[Run]:
    """Return one run for each machine that measured. `cluster` is a Dask scheduler's address."""
    if settings.save_all and not settings.save_outputs:
        raise BackbenchError("--save-all needs a folder; add --save-outputs DIR")
    if cluster is None:
        if resumes:
            return [_resume(selection, settings, progress)]
        return [run(selection.or_default_suite(), settings, progress)]
    if resumes or settings.save_outputs or selection.pythons or selection.artifacts:
        raise BackbenchError("--cluster takes no --resume, --save-outputs, --python or --artifacts")
    if selection.metric or selection.tensorrt_plugins:
        flag = "--metric" if selection.metric else "--tensorrt-plugin"
        raise BackbenchError(f"--cluster takes no {flag}, since it sends no code to the workers")
    try:
        from backbench.jobs.cluster import dispatch
    except ModuleNotFoundError as error:
        fix = "`pip install distributed` (the extra `cluster`)"
        raise BackbenchError(f"--cluster needs Dask, and {error.name} is missing; {fix}") from error
    return dispatch.run(cluster, selection.or_default_suite(), settings, progress)


def _resume(selection: Selection, settings: Settings, progress: Progress) -> Run:
    """Complete the latest run with this selection, or with any if the selection is empty."""
    wanted = None if selection == Selection() else selection.or_default_suite()
    if earlier := _find_resumable(settings.results, wanted):
        if not earlier.missing:
            return earlier
        if earlier.header.selection.metric != selection.metric:  # no file may name code to run
            raise BackbenchError(
                f"{earlier.path} was scored with --metric; add --resume to the run's own command"
            )
        if earlier.header.selection.tensorrt_plugins != selection.tensorrt_plugins:
            raise BackbenchError(
                f"{earlier.path} ran with --tensorrt-plugin; add --resume to the run's own command"
            )
        return run(earlier.header.selection, settings, progress, earlier.path)
    if not wanted:
        raise BackbenchError(f"{settings.results}: there is no run to resume")
    _log.warning("%s has no run with these arguments; starting one", settings.results)
    return run(wanted, settings, progress)


def _find_resumable(results: Path, selection: Selection | None) -> Run | None:
    """Find the latest run with this selection or, without one, prefer an unfinished run."""
    latest = None
    for path, header in reversed(store.list_runs(results)):
        if selection in (None, header.selection):
            found = store.read_run(path)
            if selection or found.missing:
                return found
            latest = latest or found
    return latest


def run(
    selection: Selection,
    settings: Settings,
    progress: Progress | None = None,
    resumed: Path | None = None,
) -> Run:
    progress = progress or Progress()
    if settings.save_outputs:
        settings.save_outputs.mkdir(parents=True, exist_ok=True)
    path = resumed or settings.results / f"{store.new_run_id()}{store.SUFFIX}"
    with open_probe(selection, settings.limits, progress.activity) as probe:
        progress.activity("reading the models")
        plans = probe.plan(selection)
        progress.activity("checking the targets")
        preparer = Preparer(probe, selection.artifacts)
        preparer.check(cases_of(plans))
        header = describe_run(plans, selection, probe, path.stem)
        with store.appending(path) as append:
            if resumed:
                earlier = store.read_run(path)
                _check_unchanged(earlier, header)
                header, to_do = earlier.header, set(earlier.missing)
                append(Event(kind="resumed"))
            else:
                to_do = set(header.case_ids)
                append(header)
            progress.start(path, len(header.case_ids), len(header.case_ids) - len(to_do))
            folder = settings.save_outputs
            saved = SavedOutputs(folder, header.run_id, settings.save_all) if folder else None
            records = measure_cases(plans, to_do, header, preparer, saved)
            with contextlib.closing(records):
                for record in records:
                    append(record)
                    if isinstance(record, CaseRecord):
                        progress.finished(record.row)
            append(Event(kind="finished"))
    return store.read_run(path)


def find_scenarios(selection: Selection, folder: Path = Path()) -> list[LoadedScenario]:
    return overrides.selected(selection, folder, installed())


def measure_cases(
    plans: list[Plan],
    case_ids: set[str],
    header: Header,
    preparer: Preparer,
    saved: SavedOutputs | None = None,
) -> Generator[CaseRecord | AnchorRecord]:
    """Measure the named cases for the run that `header` describes, and yield each record."""
    workspace = preparer.probe.workspace
    for plan in plans:
        sampling = plan.scenario.sampling
        rule = Quick() if header.selection.quick else Budget(sampling.budget_s, sampling.tolerance)
        for group in plan.groups:
            cases = (case for case in group.cases if case.id in case_ids)
            prepared = [replace(preparer.prepare(case), saved=saved) for case in cases]
            with contextlib.closing(measure_together(prepared, rule, workspace)) as ends:
                for end in ends:
                    if isinstance(end, Measurement):
                        yield to_record(end, header.of_run)
                    else:
                        yield end
            workspace.remove_tensors()


def _check_unchanged(earlier: Run, now: Header) -> None:
    then = earlier.header
    for what, same in (
        ("it was started on another machine", then.machine.machine_id == now.machine.machine_id),
        ("library versions have changed", then.versions == now.versions),
        ("backbench now measures in another way", then.method == now.method),
        ("its cases have changed", then.case_ids == now.case_ids),
        ("a scenario, model or sample has changed", then.plan_digest == now.plan_digest),
    ):
        if not same:
            raise BackbenchError(f"{earlier.path}: can't resume, because {what}; start a new run")
