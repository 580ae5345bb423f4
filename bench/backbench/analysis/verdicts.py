"""Judges a change, case by case. `ab` and `compare` differ only in where intervals come from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, get_args

from backbench.analysis import (
    fact_changes,
    stage_changes,
    status_changes,
    task_changes,
    timed_regions,
)
from backbench.errors import nothing_could
from backbench.grouping import group_by
from backbench.records.comparisons import IDENTICAL, Comparison, Outcome, Side, Verdict, worst
from backbench.records.history import conditions, differ_in_padding
from backbench.records.metrics import (
    ERROR,
    LATENCY,
    Metric,
    Summary,
    Thresholds,
)
from backbench.records.row import OfCase, OfRun, Row
from backbench.records.schema import CaseRecord, Run
from backbench.stats import accuracy
from backbench.stats.intervals import Estimate
from backbench.wording import listing


@dataclass(frozen=True)
class Evidence:
    ratio: Estimate
    reason: str | None = None
    """What the ratio rests on, or why it has no interval."""
    figures: tuple[float, float] | None = None
    """Base's and head's figures in the turns that the ratio is of, in place of their rows'."""


@dataclass(frozen=True)
class Pair:
    base: CaseRecord
    head: CaseRecord

    @property
    def is_skipped(self) -> bool:
        return self.base.row.status == self.head.row.status == "skipped"

    @property
    def gpu_warning(self) -> str | None:
        base, head = self.base.row.gpu_warning, self.head.row.gpu_warning
        if base and base == head:
            return f"on both sides, {base}"
        sides = (("base", base), ("head", head))
        return "; ".join(f"in {side}, {text}" for side, text in sides if text) or None

    def both(self, metric: Metric) -> tuple[float, float] | None:
        """Return base's figure and head's, if each side has one."""
        base, head = metric.value(self.base.row), metric.value(self.head.row)
        return (base, head) if base and head else None


def judge(ratio: Estimate, threshold: float, metric: Metric) -> Verdict:
    """Judge the interval of head over base. Swapping the sides swaps the verdict."""
    if ratio.lo is None or ratio.hi is None:
        return "inconclusive"
    least, most = 1 / (1 + threshold), 1 + threshold
    if ratio.lo > most or ratio.hi < least:
        return "regressed" if metric.is_worse(rose=ratio.lo > most) else "improved"
    return "unchanged" if least <= ratio.lo and ratio.hi <= most else "inconclusive"


def compare(
    pair: Pair,
    evidence: Callable[[Metric], Evidence],
    thresholds: Thresholds,
    moved: accuracy.Change | None = None,
    like_machines: bool = True,
) -> list[Comparison]:
    """Judge a case's status, and then each metric that has a threshold.

    `evidence` is asked about the noisy metrics that both sides have. `moved` is how far head's
    outputs are from base's.
    """
    verdict, reason = status_changes.judged(pair.base.row, pair.head.row, like_machines)
    found = [_comparison(pair, metric="status", verdict=verdict, reason=reason)]
    if pair.base.row.latency_ms is None or pair.head.row.latency_ms is None:
        return found

    def judge_metric(metric: Metric) -> Comparison | None:
        if not metric.is_comparable(pair.head.row):
            return None
        if metric.summary is Summary.OF_TASK:
            return _of_task(pair, metric, thresholds)
        if metric.summary is Summary.WORST_SAMPLE:
            return _of_outputs(pair, metric, thresholds, moved if metric is ERROR else None)
        return _of_samples(pair, metric, thresholds, evidence)

    for namesakes in group_by(thresholds.judged(), attrgetter("name")).values():
        if judged := list(filter(None, map(judge_metric, namesakes))):
            found.append(min(judged, key=lambda one: get_args(Verdict).index(one.verdict)))
    return found


def of_identical(
    pair: Pair, thresholds: Thresholds, moved: accuracy.Change | None
) -> list[Comparison]:
    """Judge a case whose sides are the same bytes. It was checked once, and has no times."""
    row = pair.head.row
    found = compare(pair, lambda metric: Evidence(_exact(1, 1)), thresholds, moved)
    if row.status not in ("ok", "inaccurate"):
        return found
    for name, (metric, *_) in group_by(thresholds.judged(), attrgetter("name")).items():
        has_rate = row.requests and not row.rate_per_s
        if row.is_estimated or (metric.summary is Summary.RATE and not has_rate):
            continue
        if not metric.applies_to(row) or metric.summary is Summary.OF_CYCLES:
            continue
        if metric.summary is Summary.OF_TASK:
            found += filter(None, [_of_task(pair, metric, thresholds)])
        elif metric.summary is Summary.WORST_SAMPLE:
            found += filter(None, [_of_outputs(pair, metric, thresholds, moved)])
        else:
            ratios = dict.fromkeys(("ratio", "ratio_lo", "ratio_hi"), 1.0)
            limit = {"threshold": thresholds.of(metric), "unit": metric.unit}
            found.append(_comparison(pair, metric=name, verdict="unchanged", **ratios, **limit))
    reason = "identical on both sides, so not timed"
    return [one.replace(verdict="unchanged", reason=reason, stop_reason=IDENTICAL) for one in found]


def _comparison(pair: Pair, **fields: Any) -> Comparison:
    case = pair.head.row.model_dump(include={*OfCase.model_fields, *OfRun.model_fields, "status"})
    return Comparison(**case, base_status=pair.base.row.status, **fields)


def _judged(
    pair: Pair, metric: Metric, values: tuple[float, float], ratio: Estimate, thresholds: Thresholds
) -> Comparison:
    threshold = thresholds.of(metric, values[0])
    return _comparison(
        pair,
        metric=metric.name,
        verdict=judge(ratio, threshold, metric),
        ratio=ratio.value,
        ratio_lo=ratio.lo,
        ratio_hi=ratio.hi,
        threshold=threshold,
        base=values[0],
        head=values[1],
        unit=metric.unit,
    )


def _exact(base: float, head: float) -> Estimate:
    return Estimate(head / base, head / base, head / base)


def _of_samples(
    pair: Pair, metric: Metric, thresholds: Thresholds, evidence: Callable[[Metric], Evidence]
) -> Comparison | None:
    """Judge a metric that differs from one process to the next."""
    base, head = pair.base.row, pair.head.row
    if not (values := pair.both(metric)):
        if metric.summary is not Summary.PERCENTILE or base.is_estimated or head.is_estimated:
            return None
        reason = "too few calls for this percentile"
        return _comparison(pair, metric=metric.name, verdict="inconclusive", reason=reason)
    if base.is_estimated != head.is_estimated:
        reason = f"base is {base.timing}, and head is {head.timing}"
        return _comparison(pair, metric=metric.name, verdict="inconclusive", reason=reason)
    if (before := metric.kind_of_memory(base)) != (now := metric.kind_of_memory(head)):
        reason = f"base's memory is {before}, and head's is {now}"
        return _comparison(pair, metric=metric.name, verdict="inconclusive", reason=reason)
    # An estimate has no noise, unless it includes times that were measured, as a pipeline's does.
    is_exact = head.is_estimated and not (metric is LATENCY and pair.head.blocks)
    found = Evidence(_exact(*values)) if is_exact or metric.is_exact else evidence(metric)
    stages = stage_changes.between(pair.base, pair.head, found.ratio) if metric is LATENCY else []
    values = found.figures or values
    software = next(
        (f"{row.software_noun} ran it" for row in (head, base) if row.is_software), None
    )
    modelled = "the figures are modelled" if metric.caveat(base) or metric.caveat(head) else None
    disturbed = pair.gpu_warning if metric.follows_anchor else None
    is_of_calls = metric.follows_anchor and not metric.is_of_cold_start
    region = timed_regions.change(base, head) if is_of_calls else None
    return _judged(pair, metric, values, found.ratio, thresholds).replace(
        timing=head.timing,
        reason="; ".join(filter(None, (software, modelled, disturbed, region, found.reason)))
        or None,
        processes=head.processes,
        stop_reason=head.stop_reason,
        stages=stages,
    )


def _of_outputs(
    pair: Pair, metric: Metric, thresholds: Thresholds, moved: accuracy.Change | None
) -> Comparison | None:
    """Judge a metric that follows from the outputs, and so has no noise."""
    base, head = pair.base.row, pair.head.row
    if values := pair.both(metric):
        ratio, reason = _exact(*values), None
        if not math.isclose(*values):
            same_count = base.accuracy_samples == head.accuracy_samples
            if differ_in_padding(base, head):
                ratio, reason = Estimate(ratio.value), status_changes.PADDING
            elif not (same_count and pair.base.has_inputs_of(pair.head)):
                reason = "the two sides were judged on different inputs"
            elif base.reference != head.reference:
                ratio, reason = Estimate(ratio.value), "the two sides have different references"
        found = _judged(pair, metric, values, ratio, thresholds)
    elif moved or metric.value(base) or metric.value(head):
        side, row = ("base", base) if metric.value(head) else ("head", head)
        reason = f"{side} has {row.reason or 'no figure'}"
        found = _comparison(pair, metric=metric.name, verdict="inconclusive", unit=metric.unit)
    else:
        return None
    drift = {f"output_{name}": value for name, value in vars(moved).items()} if moved else {}
    return found.replace(reason=reason, **drift)


def _of_task(pair: Pair, metric: Metric, thresholds: Thresholds) -> Comparison | None:
    if pair.base.row.task_score is None and pair.head.row.task_score is None:
        return None
    unjudged = _comparison(pair, metric=metric.name, verdict="inconclusive")
    return task_changes.judged(unjudged, pair.base.row, pair.head.row, thresholds.of(metric))


def conclude(
    method: Literal["ab", "compare"],
    sides: tuple[Run, Run],
    labels: tuple[str, str],
    pairs: list[Pair],
    comparisons: list[Comparison],
    not_run: Sequence[Row] = (),
) -> Outcome:
    """Sum up the cases' verdicts. If every case was skipped, raise BackbenchError.

    `not_run` has the cases of base that its record lacks, because head doesn't have them.
    """
    base, head = sides
    if all(row.status == "skipped" for row in base.rows + head.rows):
        raise nothing_could("run", (f"{row.target}: {row.reason}" for row in head.rows))
    in_base = {pair.base.row.case_id for pair in pairs}
    in_head = {pair.head.row.case_id for pair in pairs}
    added = [row for row in head.rows if row.case_id not in in_head]
    removed = [row for row in (*base.rows, *not_run) if row.case_id not in in_base]
    facts = [change for pair in pairs for change in fact_changes.of_case(pair.base, pair.head)]
    facts += fact_changes.of_reshaped(removed, added, (pair.head.row for pair in pairs))
    return Outcome(
        method=method,
        verdict=worst(comparisons),
        base=Side(label=labels[0], run_id=base.header.run_id, commit=base.header.commit),
        head=Side(label=labels[1], run_id=head.header.run_id, commit=head.header.commit),
        machine=head.header.machine.label,
        comparisons=comparisons,
        added=[row.case_id for row in added],
        removed=[row.case_id for row in removed],
        failed={row.case_id: row.reason or "" for row in head.rows if row.fails_run},
        skipped=[pair.head.row.case_id for pair in pairs if pair.is_skipped],
        warnings=_differences(base, head, pairs),
        facts=facts,
    )


def _differences(base: Run, head: Run, pairs: list[Pair]) -> list[str]:
    """Say what else differs between the sides, and so may be the cause of a change."""
    before, after = conditions(base.header), conditions(head.header)
    changed = (name for name in before if name in after and before[name] != after[name])
    found = [f"{name} differs: {before[name]} in base, {after[name]} in head" for name in changed]
    timed = [pair for pair in pairs if pair.both(LATENCY)]
    unlike = {
        "threads": [pair for pair in timed if pair.base.row.threads != pair.head.row.threads],
        "inputs": [pair for pair in timed if not pair.base.has_inputs_of(pair.head)],
    }
    for what, some in unlike.items():
        if some:
            found.append(f"the {what} differ in {listing((p.head.row.case_id for p in some), 2)}")
    if disturbed := [pair.head.row.case_id for pair in timed if pair.gpu_warning]:
        found.append(f"the GPU was throttled or shared in {listing(disturbed, 2)}")
    return found
