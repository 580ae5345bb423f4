"""A whole run: plan it, check it, then measure one contest after another into the record."""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import BackbenchError, CaseError
from backbench.measure import engine
from backbench.measure.bench import Bench, open_bench
from backbench.measure.header import describe_run
from backbench.measure.reference import References
from backbench.measure.trial import Trial
from backbench.measure.worker import Limits
from backbench.scenario.plan import Plan
from backbench.scenario.selection import Selection
from backbench.store import reader, writer
from backbench.store.records import SUFFIX, AnchorRecord, CaseRecord, Event, Header, Row, Run


class Progress:
    """Hears how a run is going. This one keeps it to itself."""

    def start(self, record: Path | None, total: int, done: int) -> None: ...
    def activity(self, text: str) -> None: ...
    def finished(self, row: Row) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What doesn't change which cases there are, and so may differ when a run is resumed."""

    results: Path
    limits: Limits
    save_outputs: Path | None = None


def run(
    selection: Selection,
    settings: Settings,
    progress: Progress | None = None,
    resumed: Path | None = None,
) -> Run:
    progress = progress or Progress()
    if settings.save_outputs:
        settings.save_outputs.mkdir(parents=True, exist_ok=True)
    path = resumed or settings.results / f"{writer.new_run_id()}{SUFFIX}"
    with open_bench(selection, settings.limits, progress.activity) as bench:
        progress.activity("reading the models")
        plans = bench.plans()
        progress.activity("checking the targets")
        if bench.prebuilt:
            bench.prebuilt.require_any(plans)
        bench.require_space(plans)
        header = describe_run(bench, plans, path.stem)
        with writer.appending(path) as append:
            if resumed:
                earlier = reader.read_run(path)
                _check_unchanged(earlier, header)
                header, to_do = earlier.header, set(earlier.missing)
                append(Event(kind="resumed", time=writer.now()))
            else:
                to_do = set(header.case_ids)
                append(header)
            progress.start(path, len(header.case_ids), len(header.case_ids) - len(to_do))
            with contextlib.closing(
                measure_cases(bench, plans, to_do, header.run_id, settings.save_outputs)
            ) as records:
                for record in records:
                    append(record)
                    if isinstance(record, CaseRecord):
                        progress.finished(record.row)
            append(Event(kind="finished", time=writer.now()))
    return reader.read_run(path)


def find_resumable(results: Path, selection: Selection | None) -> Run | None:
    """The latest run with this selection. With none, the latest unfinished one comes first."""
    latest = None
    for path, header in reversed(reader.list_runs(results)):
        if selection in (None, header.selection):
            found = reader.read_run(path)
            if selection or found.missing:
                return found
            latest = latest or found
    return latest


def measure_cases(
    bench: Bench, plans: list[Plan], case_ids: set[str], run_id: str, save_to: Path | None = None
) -> Generator[CaseRecord | AnchorRecord]:
    for plan in plans:
        sampling = plan.scenario.sampling
        budget = engine.Budget(sampling.budget_s, sampling.tolerance, bench.selection.quick)
        for contest in plan.contests:
            references = References(bench, plan, contest)
            trials = [
                Trial(bench, plan, contest, case, run_id, save_to)
                for case in contest.cases
                if case.id in case_ids
            ]
            for _, record in measure_together(dict.fromkeys(trials, references), budget, [bench]):
                yield record


def measure_together(
    trials: dict[Trial, References], rule: engine.StopRule, benches: list[Bench]
) -> Generator[tuple[Trial | None, CaseRecord | AnchorRecord]]:
    """Prepare the trials, and interleave those that can be timed. The anchor's has no trial."""
    ready = {}
    for trial, references in trials.items():
        try:
            if trial.is_emulated:
                yield trial, trial.emulate(references)
            else:
                ready[trial.prepare(references)] = trial
        except CaseError as error:
            yield trial, trial.ended(error)
    for bench in benches:
        bench.rest()
    with contextlib.closing(
        engine.measure(list(ready), rule, bench.limits, bench.activity)
    ) as ends:
        for end in ends:
            if isinstance(end, AnchorRecord):
                yield None, end
            else:
                yield ready[end.contender], ready[end.contender].measured(end)
    for bench in benches:
        bench.preparer.forget_samples()


def _check_unchanged(earlier: Run, now: Header) -> None:
    then = earlier.header
    for what, same in (
        ("it was started on another machine", then.machine.machine_id == now.machine.machine_id),
        ("library versions have changed", then.versions == now.versions),
        ("its cases have changed", then.case_ids == now.case_ids),
        ("a scenario, model or sample has changed", then.plan_digest == now.plan_digest),
    ):
        if not same:
            raise BackbenchError(f"{earlier.path}: can't resume, because {what}; start a new run")
