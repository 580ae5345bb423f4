"""Measures base and head now, case by case, and keeps a record of each."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from backbench.changes import duel, judging
from backbench.changes.duel import Terms
from backbench.changes.records import Comparison, Outcome, Thresholds
from backbench.errors import BackbenchError, CaseError, listing
from backbench.measure.bench import open_bench
from backbench.measure.entrant import Entrant, entrants
from backbench.measure.header import describe_run
from backbench.measure.run import Progress, Settings
from backbench.profiling import passes, totals
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.selection import Selection
from backbench.stats.verdict import ALPHA
from backbench.store import reader, writer
from backbench.store.records import SUFFIX, Event, Git, Header, Run

FOLDER = "ab"
"""Within the results. These records are no part of the history."""
_MOST_OPERATORS = 5


@dataclass(frozen=True)
class Side:
    label: str
    scenarios: list[LoadedScenario]
    selection: Selection
    git: Git | None
    from_git: bool = False
    """It may then lack what head has, and is matched with it by name alone."""
    warnings: list[str] = field(default_factory=list)


def measure(
    base: Side,
    head: Side,
    settings: Settings,
    thresholds: Thresholds,
    budget_s: float,
    explains: bool,
    progress: Progress,
) -> tuple[Outcome, Run]:
    """Also returns head's run."""
    stem = writer.new_run_id()
    paths = [settings.results / FOLDER / f"{stem}-{side}{SUFFIX}" for side in ("base", "head")]
    pairs, comparisons = [], list[Comparison]()
    with contextlib.ExitStack() as stack:
        head_header, after = stack.enter_context(_opened(head, paths[1].stem, settings, progress))
        base_header, before = stack.enter_context(_opened(base, paths[0].stem, settings, progress))
        matches, removed = judging.match(
            {one: one.case for one in before}, {one: one.case for one in after}, base.from_git
        )
        if not base.from_git and not any(old for old, _ in matches):
            has = (listing((one.case.id for one in side), 2) for side in (before, after))
            raise BackbenchError("no case is in both sides: base has {}; head has {}".format(*has))
        count = sum(bool(old) and _may_run(new) for old, new in matches)
        terms = Terms(thresholds, budget_s, ALPHA / max(count, 1))
        to_base, to_head = (stack.enter_context(writer.appending(path)) for path in paths)
        to_base(base_header.model_copy(update={"case_ids": [o.case.id for o, _ in matches if o]}))
        to_head(head_header)
        progress.start(paths[1], len(matches), 0)
        for old, new in matches:
            if old:
                pair, found = duel.fight(old, new, terms)
                to_base(pair.base)
                pairs.append(pair)
                comparisons += (_explained(one, old, new) if explains else one for one in found)
            record = pair.head if old else duel.alone(new)  # an added case must not fail
            to_head(record)
            progress.finished(record.row)
        for append in to_base, to_head:
            append(Event(kind="finished", time=writer.now()))
    runs = reader.read_run(paths[0]), reader.read_run(paths[1])
    warnings = base.warnings + judging.differences(*runs, pairs)
    outcome = judging.conclude("ab", runs, (base.label, head.label), pairs, comparisons, warnings)
    return outcome.model_copy(update={"removed": [one.case.id for one in removed]}), runs[1]


@contextlib.contextmanager
def _opened(
    side: Side, run_id: str, settings: Settings, progress: Progress
) -> Iterator[tuple[Header, list[Entrant]]]:
    with open_bench(side.selection, settings.limits, progress.activity) as bench:
        progress.activity(f"reading {side.label}")
        plans = bench.plans(side.scenarios, whole=not side.from_git)
        bench.require_space(plans)
        header = describe_run(bench, plans, run_id).model_copy(update={"git": side.git})
        yield header, entrants(bench, plans, run_id)


def _explained(comparison: Comparison, base: Entrant, head: Entrant) -> Comparison:
    """The profiler runs once the verdict is in, and in processes of its own."""
    if (comparison.metric, comparison.verdict) != ("latency", "regressed"):
        return comparison
    before, after = (done.profile for done in passes.run([base, head], passes.Brief()))
    found = totals.differences(before.ops, after.ops) if before.ops and after.ops else []
    if after.timing != comparison.timing:  # estimates can't account for a measurement
        found = []
    least_ms = max([one.delta_ms for one in found], default=0) / 10
    slower = [one for one in found[:_MOST_OPERATORS] if one.delta_ms > max(least_ms, 0)]
    return comparison.model_copy(update={"operators": slower})


def _may_run(one: Entrant) -> bool:
    try:
        one.bench.artifact(one.plan, one.case)
    except CaseError:
        return False
    return True
