"""Plans a search, runs it within its budget, and has its winner accepted and written."""

from dataclasses import dataclass
from pathlib import Path

from backbench.backends.workspace import DEFAULT_LIMITS, Limits
from backbench.files import content_key
from backbench.jobs.optimize import acceptance, holdout, journal, reserve, shipping
from backbench.jobs.optimize.acceptance import Accepted
from backbench.jobs.optimize.clock import Clock
from backbench.jobs.optimize.decoder_search import DecoderSearcher
from backbench.jobs.optimize.part_search import PartSearcher
from backbench.jobs.optimize.screening import Screening
from backbench.jobs.optimize.search import Searcher
from backbench.jobs.optimize.subject import Subject, subject_of
from backbench.jobs.optimize.trials import Trial, Trials
from backbench.jobs.run import Progress
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.measure.recording import describe_run
from backbench.records import store
from backbench.records.row import Accuracy, Status, TaskScore
from backbench.records.schema import Header, Selection
from backbench.records.searches import Goal, Outcome, Result, Search
from backbench.report.search_tables import case_label


@dataclass(frozen=True, kw_only=True)
class Options:
    output: Path
    goal: Goal = "latency"
    budget_s: float = 300.0
    overwrites: bool = False
    limits: Limits = DEFAULT_LIMITS


class SearchProgress(Progress):
    def best(self, case_id: str, speedup: float, peak_mib: float | None, spent_s: float) -> None:
        """Hear of a new best candidate. Its figures are those of one process."""


def optimize(
    selection: Selection, options: Options, progress: SearchProgress
) -> tuple[Search, Path]:
    """Return what was found, and the path of the winner's file."""
    shipping.check_destination(options.output, options.overwrites)
    clock = Clock(options.budget_s)
    with open_probe(selection, options.limits, progress.activity) as probe:
        progress.activity("reading the model")
        subject, preparer = subject_of(selection, probe), Preparer(probe)
        shipping.check_apart(options.output, subject.loaded, subject.plan.cases[0].source)
        header = describe_run([subject.plan], selection, probe, store.new_run_id())
        key = content_key(
            header.model_dump(include={"plan_digest", "case_ids", "versions", "method"}),
            (header.machine.machine_id, selection.metric),
            [(case.threads, case.options.options) for case in subject.plain.values()],
        )
        with journal.opened(probe.workspace.cache, key, subject.plan.name) as kept:
            samples = subject.samples.searched
            first = next(iter(subject.plain.values()))
            screening = Screening.of(first, options.goal)
            trials = Trials(subject.plain, samples, preparer, kept, clock, header.of_run, screening)

            def announce(best: Trial, baseline: Trial) -> None:
                reserve.reserve_time(searcher, len(subject.other_shapes), subject.load)
                gain = baseline.cost("latency") / best.cost("latency")
                peak_mib = best.timed.row.peak_rss_mib if best.timed else None
                progress.best(best.row.case_id, gain, peak_mib, clock.spent_s)

            named = [] if "all" in selection.precisions else selection.precisions
            # The threads that suit a single call say nothing of those that suit a load.
            may_set_threads = selection.threads is None and not subject.load
            kind: type[Searcher] = PartSearcher if first.model.assembly else Searcher
            if subject.loaded.scenario.generate:
                kind = DecoderSearcher
            searcher = kind(trials, options.goal, named, may_set_threads, announce)
            searcher.run()
            accepted = acceptance.accept(
                searcher,
                subject.samples.held_out,
                lambda trial: subject.at_other_shapes(trial.candidate),
                header.of_run,
                subject.load,
            )
            search = _summed_up(header, subject, searcher, accepted, kept.earlier_trials)
            progress.activity(f"writing {options.output}")
            file = shipping.write(
                search, accepted.prepared, subject.loaded, probe, options.output, options.overwrites
            )
    return search, file


def _summed_up(
    header: Header, subject: Subject, searcher: Searcher, accepted: Accepted, resumed: int
) -> Search:
    clock, goal = searcher.trials.clock, searcher.goal
    return Search(
        header=header.replace(case_ids=[one.case.row.case_id for one in accepted.finalists]),
        goal=goal,
        speedup_of=accepted.figure,
        tried=[_result(trial, searcher) for trial in searcher.trials],
        finalists=accepted.finalists,
        winner=accepted.winner,
        baseline=accepted.baseline,
        front=acceptance.front(accepted.finalists, goal, accepted.figure),
        rejected=accepted.rejected,
        other_shapes=accepted.other_shapes,
        calibration_samples=holdout.count(accepted.prepared.case.calibration),
        search_samples=holdout.count(subject.samples.searched),
        held_out_samples=holdout.count(subject.samples.held_out),
        seconds=clock.spent_s,
        budget_s=clock.budget_s,
        out_of_time=clock.ran_out,
        left_out=[case_label(case.names) for case in searcher.trials.left_out],
        resumed_trials=resumed,
    )


def _result(trial: Trial, searcher: Searcher) -> Result:
    """Join a trial's timing with its accuracy on the most samples."""
    record = trial.timed or trial.judged
    assert record
    if trial.timed and trial.judged:
        fields = {name for part in (Status, Accuracy, TaskScore) for name in part.model_fields}
        judged = trial.judged.row.model_dump(include=fields)
        record = record.replace(row=record.row.replace(**judged))
    outcome: Outcome = "hopeless"
    if not trial.is_usable:
        was_cut_short = trial.row.reason_code == "timeout" and searcher.trials.clock.ran_out
        outcome = "untried" if was_cut_short else "unusable"
    elif trial.is_settled:
        outcome = "passed" if trial.row.is_trusted else "missed"
    elif trial.is_eligible and searcher.cost(trial) < searcher.cost(searcher.best):
        outcome = "untried"
    elif trial.candidate.precision == "fp32":
        outcome = "passed" if trial.row.is_trusted else "missed"
    gain = trial.relative_time and searcher.baseline.cost("latency") / trial.relative_time
    real_id = searcher.trials.case(trial.candidate).id
    return Result(
        case=record,
        screened_as=real_id if searcher.trials.screening.new_tokens else None,
        speedup=gain,
        outcome=outcome,
        float_layers=list(trial.float_layers),
        parts=searcher.explained(trial.candidate),
    )
