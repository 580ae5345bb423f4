"""One case, base against head: interleaved, in fresh pairs of processes, until it is decided."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backbench.changes import judging
from backbench.changes.judging import MEMORIES, Evidence, Pair
from backbench.changes.records import Comparison, Thresholds
from backbench.measure import engine, outputs
from backbench.measure.entrant import Entrant
from backbench.measure.reference import References
from backbench.measure.run import measure_together
from backbench.stats import accuracy
from backbench.stats.latency import Estimate, paired_logs
from backbench.stats.verdict import judge, sequential_ratio
from backbench.store.records import CaseRecord, Process
from backbench_runners.service import read_tensors


@dataclass(frozen=True)
class Terms(engine.StopRule):
    thresholds: Thresholds
    budget_s: float
    alpha: float

    # Pairs of processes are the unit, so more of them beat longer ones. A shared machine's speed
    # changes within 100 ms, so many short turns cancel more of it than a few long ones.
    sampling_ns = 700 * 10**6
    block_ns = 10 * 10**6
    max_rounds = 30
    anchored = False

    def stop_reason(self, members: list[engine.Measurement], elapsed_s: float) -> str | None:
        if len(members) < 2:
            return "unpaired"
        base, head = members
        ratios = [(self.ratio(paired_logs(head.blocks, base.blocks)), self.thresholds.latency)]
        for field in MEMORIES:
            if logs := _memory_logs(base.processes, head.processes, field):
                base_mib = statistics.median(getattr(one, field) for one in base.processes)
                ratios.append((self.ratio(logs), self.thresholds.for_memory(base_mib)))
        if all(judge(*one) != "inconclusive" for one in ratios):
            return "decided"
        return "budget" if elapsed_s * (1 + 1 / len(head.processes)) > self.budget_s else None

    def ratio(self, logs: Sequence[float], is_last: bool = False) -> Estimate:
        return sequential_ratio(logs, self.alpha, is_last)


def alone(one: Entrant) -> CaseRecord:
    """In one process, for about a second."""
    trial = one.trial()
    references = References(one.bench, one.plan, one.contest)
    ends = list(measure_together({trial: references}, engine.Once(), [one.bench]))
    return next(record for _, record in ends if isinstance(record, CaseRecord))


def fight(base: Entrant, head: Entrant, terms: Terms) -> tuple[Pair, list[Comparison]]:
    kept = [one.bench.scratch / "duel.npz" for one in (base, head)]
    trials = {}
    for one, path in zip((base, head), kept, strict=True):
        path.unlink(missing_ok=True)
        trial = one.trial(keep_as=path)
        trials[trial] = References(one.bench, one.plan, one.contest)
    with contextlib.closing(measure_together(trials, terms, [base.bench, head.bench])) as ends:
        records = {trial: record for trial, record in ends if isinstance(record, CaseRecord)}
    pair = Pair(*(records[trial] for trial in trials))
    if pair.is_skipped:
        return pair, []
    random = base.plan.model.random_outputs | head.plan.model.random_outputs
    moved = _moved(kept[0], kept[1], random) if pair.both("latency_ms") else None
    if pair.base.inputs_hash != pair.head.inputs_hash:
        moved = None
    found = judging.compare(pair, lambda f: _evidence(pair, f, terms), terms.thresholds, moved)
    return pair, list(found)


def _evidence(pair: Pair, field: str, terms: Terms) -> Evidence:
    base, head = pair.base, pair.head
    plain = Estimate(getattr(head.row, field) / getattr(base.row, field))
    if base.row.group != head.row.group:
        return Evidence(plain, "the two sides don't fit in memory together, so they took no turns")
    if field == "latency_ms":
        logs = paired_logs(head.blocks, base.blocks)
    else:
        logs = _memory_logs(base.process_details, head.process_details, field)
    ratio = terms.ratio(logs, head.row.stop_reason == "budget") if logs else plain
    if ratio.lo is None:
        return Evidence(ratio, "too few pairs of processes for an interval; raise --budget")
    return Evidence(ratio)


def _memory_logs(base: list[Process], head: list[Process], field: str) -> list[float]:
    sizes = [
        (getattr(one, field), getattr(other, field)) for one, other in zip(base, head, strict=True)
    ]
    return [math.log(after / before) for before, after in sizes] if all(map(all, sizes)) else []


def _moved(base: Path, head: Path, random: frozenset[str]) -> accuracy.Error | None:
    """Over the outputs that both sides have, in one shape."""
    before, after = read_tensors(str(base)), read_tensors(str(head))
    shared = {
        name: values
        for name, values in before.items()
        if name in after and name not in random and outputs.alike(after[name], values)
    }
    errors = [error for error in outputs.compare(after, shared, frozenset()).values() if error]
    return accuracy.worst(errors) if errors else None
