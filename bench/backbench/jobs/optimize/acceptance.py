"""Times the search's favourites afresh, and accepts one on samples that the search never saw."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from backbench.analysis.gate_use import loss
from backbench.analysis.rankings import speedup
from backbench.errors import nothing_could
from backbench.jobs.optimize import reserve, shortlist
from backbench.jobs.optimize.search import Searcher
from backbench.jobs.optimize.trials import Trial
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.processes import check_untimed, measure_each
from backbench.measure.recording import to_record
from backbench.measure.stop_rules import StopRule
from backbench.records.metrics import highest_peak_mib
from backbench.records.row import OfRun, Row
from backbench.records.schema import CaseRecord
from backbench.records.searches import Goal, Result
from backbench.scenario.cases import Case, Sample
from backbench.stats.looks import MIN_PROCESSES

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
) -> Accepted:
    """Take the first favourite that passes at every shape and beats fp32, or else fp32."""
    trials, clock = searcher.trials, searcher.trials.clock
    floats, preferred = shortlist.best_floats(searcher), shortlist.favourites(searcher)
    later_s = reserve.later_s(len(at_other_shapes(floats[0])), searcher)

    def left_s() -> float:
        return clock.budget_s - clock.spent_s - later_s

    # fp32 and the first favourite are always measured, and the others as far as time allows.
    chosen, misses = [*floats, *preferred[:1]], shortlist.near_misses(searcher)
    for trial in [*preferred[1:2], *reversed(misses), *preferred[2:]]:
        if left_s() > reserve.finalists_s(len(chosen) + 1, searcher):
            chosen.append(trial)
    prepared = [trials.preparer.prepare(trials.case(one.candidate, held_out)) for one in chosen]
    brief = [one for trial, one in zip(chosen, prepared, strict=True) if trial in misses]
    ends = measure_each(prepared, Afresh(left_s, brief), trials.workspace)
    records = [to_record(end, run) for end in ends]
    if not (timed := [record for record in records[: len(floats)] if record.blocks]):
        raise nothing_could("run", (f"{one.row.target}: {one.row.reason}" for one in records))
    fastest = min(timed, key=lambda record: record.row.latency_ms or 0)
    finalists = [
        _Finalist(trial, one, _result(trial, record, fastest))
        for trial, one, record in zip(chosen, prepared, records, strict=True)
    ]
    baseline = finalists[records.index(fastest)]
    sound = [one for one in finalists[: len(floats)] if one.result.case.row.status == "ok"]
    fp32 = min(sound or [baseline], key=lambda one: _cost(one.result, searcher.goal))

    rejected = []
    in_order = (one for trial in preferred for one in finalists if one.trial is trial)
    for winner in [*in_order, fp32]:
        if winner is fp32 or _is_better(winner.result, fp32.result, searcher.goal):
            others = map(trials.preparer.prepare, at_other_shapes(winner.trial))
            checks = (check_untimed(one, trials.workspace) for one in others)
            winner.other_shapes = [to_record(check, run) for check in checks]
            missed = [check.row for check in winner.other_shapes if not check.row.is_trusted]
            if winner is fp32 or not missed:
                break
            winner.result = _as_missed(winner.result, missed[0])
        rejected.append(winner.result.case.row.case_id)
    results = [one.result for one in finalists]
    return Accepted(
        results, winner.result, winner.prepared, baseline.result, rejected, winner.other_shapes
    )


def _as_missed(result: Result, elsewhere: Row) -> Result:
    """Turn down a finalist because of its row at another shape."""
    reason = f"{elsewhere.reason}, at {elsewhere.shape}"
    row = result.case.row.replace(status="inaccurate", reason_code="below_gate", reason=reason)
    return result.replace(case=result.case.replace(row=row), outcome="missed")


def front(finalists: Sequence[Result], goal: Goal) -> list[Result]:
    """Keep the finalists that no other beats in both the goal and the quality, the best first.

    Speed is judged by the paired speed-up that the chart draws. Close medians may rank otherwise.
    """

    def shown_cost(result: Result) -> float:
        return -(result.speedup or 0) if goal == "latency" else _cost(result, goal)

    usable = [one for one in finalists if one.outcome != "unusable"]
    return shortlist.front(usable, shown_cost, lambda one: loss(one.case.row))


def _cost(result: Result, goal: Goal) -> float:
    row = result.case.row
    return (row.latency_ms if goal == "latency" else highest_peak_mib(row)) or float("inf")


def _result(trial: Trial, record: CaseRecord, baseline: CaseRecord) -> Result:
    result = Result(case=record, outcome="unusable", float_layers=list(trial.float_layers))
    if not record.blocks:
        return result
    result = result.replace(outcome="passed" if record.row.is_trusted else "missed")
    if record is baseline:
        return result.replace(speedup=1.0, speedup_lo=1.0, speedup_hi=1.0)
    ratio = speedup(record, baseline).ratio
    return result.replace(speedup=ratio.value, speedup_lo=ratio.lo, speedup_hi=ratio.hi)


def _is_better(result: Result, fp32: Result, goal: Goal) -> bool:
    """Say whether a finalist has passed, and beats fp32 by more than chance."""
    if result.outcome != "passed":
        return False
    if goal == "memory":
        return _cost(result, goal) < _cost(fp32, goal) * _CLEAR_SAVING
    return (speedup(result.case, fp32.case).ratio.lo or 0) > 1
