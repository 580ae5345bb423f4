"""Times the search's favourites afresh, and accepts one on samples that the search never saw."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from backbench.analysis.gate_use import loss
from backbench.errors import BackbenchError, nothing_could
from backbench.jobs.optimize import loads, reserve, shortlist
from backbench.jobs.optimize.loads import Load
from backbench.jobs.optimize.search import Searcher
from backbench.jobs.optimize.trials import Trial
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.processes import check_untimed, measure_each
from backbench.measure.recording import to_record
from backbench.measure.stop_rules import StopRule
from backbench.records.metrics import UNSTEADY_RATE, highest_peak_mib
from backbench.records.row import OfRun, Row
from backbench.records.schema import CaseRecord
from backbench.records.searches import Figure, Goal, Result
from backbench.scenario.cases import Case, Sample
from backbench.stats.looks import MIN_PROCESSES

_log = logging.getLogger(__name__)
_MOST_PROCESSES = 6
_CLEAR_SAVING = 0.97


@dataclass(frozen=True)
class Afresh(StopRule):
    """Gives all cases as many processes as time allows. No look at the figures ends it sooner."""

    left_s: Callable[[], float]
    brief: Collection[PreparedCase] = ()
    """The cases that can't win, and get only the processes that an interval needs."""
    anchored = False

    def finished(self, members: list[Measurement]) -> dict[Measurement, str]:
        processes = max((len(member.process_s) for member in members), default=0)
        if processes < MIN_PROCESSES:
            return {}
        brief = [member for member in members if member.prepared in self.brief]
        next_s = sum(member.process_s[-1] + 0.5 for member in members if member not in brief)
        is_done = processes >= _MOST_PROCESSES or next_s > self.left_s()
        return dict.fromkeys(members if is_done else brief, "budget")


@dataclass(frozen=True)
class Accepted:
    finalists: list[Result]
    winner: Result
    prepared: PreparedCase
    """The winner's case."""
    baseline: Result
    rejected: list[str]
    other_shapes: list[CaseRecord]
    figure: Figure
    """What the speed-ups are of."""


@dataclass(eq=False)
class _Finalist:
    trial: Trial
    prepared: PreparedCase
    result: Result
    other_shapes: list[CaseRecord] = field(default_factory=list)


def accept(
    searcher: Searcher,
    held_out: Sequence[Sample],
    at_other_shapes: Callable[[Trial], list[Case]],
    run: OfRun,
    load: Load | None = None,
) -> Accepted:
    """Take the first favourite that passes at every shape and beats fp32, or else fp32.

    With a `load`, all are measured under it, and one that fails it can't win.
    """
    trials, clock = searcher.trials, searcher.trials.clock
    floats, preferred = shortlist.best_floats(searcher, bool(load)), shortlist.favourites(searcher)
    later_s = reserve.later_s(len(at_other_shapes(floats[0])), searcher)

    def left_s() -> float:
        return clock.budget_s - clock.spent_s - later_s

    # fp32 and the first favourite are always measured, and the others as far as time allows.
    chosen, misses = [*floats, *preferred[:1]], shortlist.near_misses(searcher)
    for trial in [*preferred[1:2], *reversed(misses), *preferred[2:]]:
        if left_s() > reserve.finalists_s(len(chosen) + 1, searcher, load):
            chosen.append(trial)
    cases = [trials.case(one.candidate) for one in chosen]
    if load:
        kept_s = reserve.finalists_s(len(chosen), searcher, load)
        if kept_s > clock.budget_s:
            message = "measuring the finalists under the load takes about %.0f s, over the --budget"
            _log.warning(message, kept_s)
        cases = load.at_best_settings(cases, trials.preparer, lambda: left_s() > kept_s)
    prepared = [trials.preparer.prepare(replace(case, samples=held_out)) for case in cases]
    brief = [one for trial, one in zip(chosen, prepared, strict=True) if trial in misses]
    ends = measure_each(prepared, Afresh(left_s, brief), trials.workspace)
    records = [to_record(end, run) for end in ends]
    if not (timed := [record for record in records[: len(floats)] if record.blocks]):
        raise nothing_could("run", (f"{one.row.target}: {one.row.reason}" for one in records))
    figure: Figure = load.figure([record.row for record in records]) if load else "latency_ms"
    fastest = min(timed, key=lambda record: loads.cost(record.row, figure))
    if load:
        fastest = timed[load.best([record.row for record in timed])]
    finalists = [
        _Finalist(trial, one, _result(trial, record, fastest, figure, load))
        for trial, one, record in zip(chosen, prepared, records, strict=True)
    ]
    for one in finalists:
        one.result = one.result.replace(parts=searcher.explained(one.trial.candidate))
    baseline = finalists[records.index(fastest)]
    sound = [one for one in finalists[: len(floats)] if one.result.case.row.status == "ok"]
    sound = [one for one in sound if one.result.outcome != "overloaded"]
    fp32 = min(sound or [baseline], key=lambda one: _cost(one.result, searcher.goal, figure))

    rejected = []
    in_order = (one for trial in preferred for one in finalists if one.trial is trial)
    for winner in [*in_order, fp32]:
        if winner is fp32 or _is_better(winner.result, fp32.result, searcher.goal, figure):
            others = map(trials.preparer.prepare, at_other_shapes(winner.trial))
            checks = (check_untimed(one, trials.workspace) for one in others)
            winner.other_shapes = [to_record(check, run) for check in checks]
            missed = [check.row for check in winner.other_shapes if not check.row.is_trusted]
            if winner is fp32 or not missed:
                break
            winner.result = _as_missed(winner.result, missed[0])
        rejected.append(winner.result.case.row.case_id)
    if winner.result.outcome == "overloaded":
        row = winner.result.case.row
        problem = f"nothing within the gate meets `[throughput]`; {row.case_id}: {row.reason}"
        advice = "Lower the load, or raise `max_latency_ms`"
        if row.reason_code == UNSTEADY_RATE:
            advice = "Search again while the machine is idle"
        raise BackbenchError(f"{problem}. {advice}")
    results, shapes = [one.result for one in finalists], winner.other_shapes
    return Accepted(
        results, winner.result, winner.prepared, baseline.result, rejected, shapes, figure
    )


def _as_missed(result: Result, elsewhere: Row) -> Result:
    """Turn down a finalist because of its row at another shape."""
    reason = f"{elsewhere.reason}, at {elsewhere.shape}"
    row = result.case.row.replace(status="inaccurate", reason_code="below_gate", reason=reason)
    return result.replace(case=result.case.replace(row=row), outcome="missed")


def front(finalists: Sequence[Result], goal: Goal, figure: Figure = "latency_ms") -> list[Result]:
    """Keep the finalists that no other beats in both the goal and the quality, the best first.

    Speed is judged by the paired speed-up that the chart draws. Close medians may rank otherwise.
    """

    def shown_cost(result: Result) -> float:
        has_speedup = goal == "latency" and result.speedup
        return -(result.speedup or 0) if has_speedup else _cost(result, goal, figure)

    usable = [one for one in finalists if one.outcome not in ("unusable", "overloaded")]
    return shortlist.front(usable, shown_cost, lambda one: loss(one.case.row))


def _cost(result: Result, goal: Goal, figure: Figure) -> float:
    row = result.case.row
    return loads.cost(row, figure) if goal == "latency" else highest_peak_mib(row) or float("inf")


def _result(
    trial: Trial, record: CaseRecord, baseline: CaseRecord, figure: Figure, load: Load | None
) -> Result:
    result = Result(case=record, outcome="unusable", float_layers=list(trial.float_layers))
    if load:
        result = result.replace(screened_as=trial.row.case_id)
    if not record.blocks:
        return result
    result = result.replace(outcome="passed" if record.row.is_trusted else "missed")
    if load and record.row.status == "ok" and (reason := load.breach(record.row)):
        told = record.replace(row=record.row.replace(reason=reason))
        result = result.replace(case=told, outcome="overloaded")
    if record is baseline and record.row.latency_ms:
        return result.replace(speedup=1.0, speedup_lo=1.0, speedup_hi=1.0)
    if not (ratio := loads.gain(record, baseline, figure)):
        return result
    return result.replace(speedup=ratio.value, speedup_lo=ratio.lo, speedup_hi=ratio.hi)


def _is_better(result: Result, fp32: Result, goal: Goal, figure: Figure) -> bool:
    """Say whether a finalist has passed, and beats fp32 by more than chance."""
    if result.outcome != "passed":
        return False
    if fp32.outcome == "overloaded":
        return True
    if goal == "memory":
        return _cost(result, goal, figure) < _cost(fp32, goal, figure) * _CLEAR_SAVING
    ratio = loads.gain(result.case, fp32.case, figure)
    return not ratio or (ratio.lo or 0) > 1  # without a ratio, fp32 has no figure to beat
