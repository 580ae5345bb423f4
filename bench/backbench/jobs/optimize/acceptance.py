"""Times the search's favourites afresh, and accepts one on samples that the search never saw."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from backbench.analysis.gate_use import gate_use, loss
from backbench.analysis.rankings import speedup
from backbench.errors import nothing_could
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

_T = TypeVar("_T")
_MOST_FAVOURITES = 3
_MOST_MISSES = 2
_MOST_PROCESSES = 6
_PLANNED_PROCESSES = 4
_PLANNED_FINALISTS = 4
_MOST_RESERVED = 0.4
_CLEAR_SAVING = 0.97
_WORTH_A_LOOSER_GATE = 0.9
_RIVAL_FLOAT = 1.15
_SAFE_USE = 0.1
"""An fp32 that uses no more than this share of the gate will pass on the held-out samples too."""
_WRITING_S = 8.0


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


def favourites(searcher: Searcher) -> list[Trial]:
    """List, best first, the passing candidates that beat fp32 and that no other beats in both.

    This order is fixed before any held-out sample is seen. Each is a safer choice than the last.
    """
    to_beat = min(map(searcher.cost, searcher.floats))
    passing = [t for t in searcher.trials if t.is_eligible and t.passes]
    better = [t for t in passing if searcher.cost(t) < to_beat]
    return front(better, searcher.cost, lambda trial: trial.noise_db)[:_MOST_FAVOURITES]


def _near_misses(searcher: Searcher) -> list[Trial]:
    """List those that a looser gate would buy: the best of all, and the nearest to the gate."""
    to_beat = searcher.cost(searcher.best) * _WORTH_A_LOOSER_GATE
    reduced = (trial for trial in searcher.trials if trial.candidate.precision != "fp32")
    missed = (t for t in reduced if t.is_eligible and t.is_settled)
    better = [trial for trial in missed if searcher.cost(trial) < to_beat]
    found = front(better, searcher.cost, lambda trial: loss(trial.row))
    return found if len(found) <= _MOST_MISSES else [found[0], found[-1]]


def front(
    items: Sequence[_T], cost: Callable[[_T], float], error: Callable[[_T], float]
) -> list[_T]:
    """Keep the items that no other beats in both figures, from the lowest cost."""
    kept: list[_T] = []
    for item in sorted(items, key=lambda item: (cost(item), error(item))):
        if not kept or error(item) < error(kept[-1]):
            kept.append(item)
    return kept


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
    trials, clock, preferred = searcher.trials, searcher.trials.clock, favourites(searcher)
    floats = _best_floats(searcher)
    later_s = _later_s(len(at_other_shapes(floats[0])), searcher)

    def left_s() -> float:
        return clock.budget_s - clock.spent_s - later_s

    chosen, misses = [*floats, *preferred[:1]], _near_misses(searcher)
    for trial in [*preferred[1:2], *reversed(misses), *preferred[2:]]:
        if left_s() > _seconds_for(len(chosen) + 1, searcher):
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
    fp32 = min(sound or [baseline], key=lambda one: cost(one.result, searcher.goal))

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


def reserve_time(searcher: Searcher, other_shapes: int) -> None:
    """Keep the search from using the time that the acceptance is likely to need."""
    clock = searcher.trials.clock
    timing_s = min(_seconds_for(_PLANNED_FINALISTS, searcher), _MOST_RESERVED * clock.budget_s)
    clock.reserved_s = timing_s + _later_s(other_shapes, searcher)


def _later_s(other_shapes: int, searcher: Searcher) -> float:
    """Estimate the time to judge the winner and the reference at other shapes, and to write."""
    return 2 * other_shapes * _judging_s(searcher) + _WRITING_S


def _seconds_for(finalists: int, searcher: Searcher) -> float:
    """Estimate the time to measure the finalists, and to compute their reference."""
    row = searcher.baseline.timed_row
    process_s = ((row.load_ms or 0) + 3 * (row.latency_ms or 0)) / 1e3 + 1
    return (finalists + 1) * _judging_s(searcher) + finalists * _PLANNED_PROCESSES * process_s


def _judging_s(searcher: Searcher) -> float:
    row = searcher.baseline.timed_row
    return ((row.load_ms or 0) + len(searcher.trials.samples) * (row.latency_ms or 0)) / 1e3


def cost(result: Result, goal: Goal) -> float:
    row = result.case.row
    return (row.latency_ms if goal == "latency" else highest_peak_mib(row)) or float("inf")


def _best_floats(searcher: Searcher) -> list[Trial]:
    """Take each target's fastest fp32 that may be the fastest of all, and the best for the goal.

    A runtime or a setting may approximate, so one that is sure to pass is added if none of them is.
    """
    limit = searcher.baseline.cost("latency") * _RIVAL_FLOAT
    by_time = sorted(searcher.floats, key=lambda trial: -trial.cost("latency"))
    found = {t.candidate.target: t for t in by_time if t.cost("latency") <= limit}.values()
    best = min(searcher.floats, key=searcher.cost)
    chosen = [best, *(trial for trial in found if trial is not best)]
    safe = [trial for trial in searcher.floats if gate_use(trial.row) <= _SAFE_USE]
    if safe and not any(trial in safe for trial in chosen):
        chosen.append(min(safe, key=searcher.cost))
    return chosen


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
        return cost(result, goal) < cost(fp32, goal) * _CLEAR_SAVING
    return (speedup(result.case, fp32.case).ratio.lo or 0) > 1
