"""Compares two stored runs. They took no turns, so only the history can say what is noise."""

from functools import partial
from pathlib import Path

from backbench.analysis import counterparts, noise, verdicts
from backbench.analysis.verdicts import Evidence, Pair
from backbench.errors import BackbenchError
from backbench.grouping import group_by
from backbench.records import history, store
from backbench.records.comparisons import Comparison, Outcome
from backbench.records.history import PastResult
from backbench.records.metrics import Metric, Thresholds
from backbench.records.schema import Run
from backbench.stats.looks import ALPHA
from backbench.wording import count


def compare(base_name: str, head_name: str, results: Path, thresholds: Thresholds) -> Outcome:
    base, head = _find(base_name, results), _find(head_name, results)
    before, after = base.header.machine, head.header.machine
    same_machine = before.machine_id == after.machine_id
    alike = [
        result
        for result in history.read([results, base.path.parent, head.path.parent], skip_newer=True)
        if result.run.run_id != head.header.run_id
        and result.run.machine.hardware_id == after.hardware_id
        and (result.run.machine.machine_id == after.machine_id or not same_machine)
    ]
    past = group_by(alike, lambda result: result.row.case_id)

    cases = {id(case.row): case for case in base.cases + head.cases}
    matches, _ = counterparts.match(base.rows, head.rows)
    pairs = [Pair(cases[id(old)], cases[id(new)]) for old, new in matches if old]
    judged = [pair for pair in pairs if not pair.is_skipped]
    in_base, in_head = history.of_run(base), history.of_run(head)
    comparisons: list[Comparison] = []
    for pair in judged:
        ids = dict.fromkeys((pair.base.row.case_id, pair.head.row.case_id))
        own = [result for case_id in ids for result in past.get(case_id, [])]
        sides = in_base[pair.base.row.case_id], in_head[pair.head.row.case_id]
        evidence = partial(_evidence, pair, sides, own, thresholds, ALPHA / len(judged))
        comparisons += verdicts.compare(pair, evidence, thresholds, like_machines=same_machine)

    labels = base.header.run_id, head.header.run_id
    outcome = verdicts.conclude("compare", (base, head), labels, pairs, comparisons)
    warnings = list(outcome.warnings)
    for side, run in ("base", base), ("head", head):
        if run.missing:
            warnings.append(f"{side} is unfinished, and lacks {count(len(run.missing), 'case')}")
        if not (run.header.machine.cpu or run.header.machine.name):
            warnings.append(f"{side} doesn't say which machine it ran on")
    return outcome.replace(warnings=warnings)


def _find(name: str, results: Path) -> Run:
    runs = store.find_runs([name], results)
    if len(runs) > 1:
        raise BackbenchError(f"{name}: the folder has {len(runs)} runs; name one of them")
    return runs[0]


def _evidence(
    pair: Pair,
    sides: tuple[PastResult, PastResult],
    past: list[PastResult],
    thresholds: Thresholds,
    alpha: float,
    metric: Metric,
) -> Evidence:
    own_alpha = alpha * thresholds.share_of_alpha(metric, pair.head.row)
    return noise.evidence(sides, (pair.base, pair.head), past, own_alpha, metric)
