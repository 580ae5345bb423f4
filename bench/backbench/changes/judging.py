"""One case's verdicts. `ab` and `compare` differ only in where the intervals come from."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from backbench.changes.records import Comparison, Metric, Outcome, Side, Thresholds, worst
from backbench.errors import ABSENT_CODES, listing, nothing_could
from backbench.report.standings import machine_name
from backbench.stats import accuracy
from backbench.stats.latency import Estimate
from backbench.stats.verdict import Verdict, judge
from backbench.store.history import conditions
from backbench.store.records import CaseRecord, Row, Run

ERROR_FLOOR = 1e-5
"""A relative RMS error that fp32's rounding alone can reach."""
MEMORIES = {"peak_rss_mib": "MiB", "device_mem_mib": "MiB on the device"}
_CASE = ("scenario", "target", "precision", "shape", "variant", "case_id", "run_id", "machine_id")

_T = TypeVar("_T")


class Named(Protocol):
    @property
    def scenario(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def precision(self) -> str: ...
    @property
    def shape(self) -> str: ...
    @property
    def variant(self) -> str: ...


def match(
    base: Mapping[_T, Named], head: Mapping[_T, Named], by_name: bool = False
) -> tuple[list[tuple[_T | None, _T]], list[_T]]:
    """Each of head's cases with its counterpart, and those of base's that are left.

    Where each side has one scenario they are counterparts whatever their names, unless `by_name`.
    """
    named = by_name or any(len({c.scenario for c in side.values()}) > 1 for side in (base, head))

    def key(case: Named) -> tuple[str, ...]:
        return case.scenario * named, case.target, case.precision, case.shape, case.variant

    waiting = {key(case): one for one, case in base.items()}
    return [(waiting.pop(key(case), None), one) for one, case in head.items()], [*waiting.values()]


@dataclass(frozen=True)
class Evidence:
    ratio: Estimate
    reason: str | None = None
    """What it rests on, or why it has no interval."""


@dataclass(frozen=True)
class Pair:
    base: CaseRecord
    head: CaseRecord

    @property
    def is_skipped(self) -> bool:
        return self.base.row.status == self.head.row.status == "skipped"

    def both(self, field: str) -> tuple[float, float] | None:
        base, head = getattr(self.base.row, field), getattr(self.head.row, field)
        return (base, head) if base and head else None


def relative_error(sqnr_db: float) -> float:
    return max(10 ** (-sqnr_db / 20), ERROR_FLOOR)


def compare(
    pair: Pair,
    evidence: Callable[[str], Evidence],
    thresholds: Thresholds,
    moved: accuracy.Error | None = None,
    like_machines: bool = True,
) -> Iterator[Comparison]:
    """`evidence` is asked about a field of the row that both sides have."""
    base, head = pair.base.row, pair.head.row
    shared = head.model_dump(include=set(_CASE)) | {"status": head.status}

    def comparison(metric: Metric, **fields: Any) -> Comparison:
        return Comparison(metric=metric, base_status=base.status, **shared, **fields)

    def figure(metric: Metric, field: str, unit: str) -> Comparison | None:
        if not (values := pair.both(field)):
            return None
        found = Evidence(_exact(*values)) if head.is_estimated else evidence(field)
        threshold = thresholds.latency if metric == "latency" else thresholds.for_memory(values[0])
        software = "a software adapter ran it" * (base.is_software or head.is_software)
        return comparison(
            metric,
            **_judged(found.ratio, threshold, *values),
            unit=unit,
            timing=head.timing,
            reason="; ".join(filter(None, (software, found.reason))) or None,
            processes=head.processes,
            stop_reason=head.stop_reason,
        )

    verdict, reason = _status(base, head, like_machines)
    yield comparison("status", verdict=verdict, reason=reason)
    if base.latency_ms is None or head.latency_ms is None:
        return
    if latency := figure("latency", "latency_ms", "ms"):
        yield latency
    # An emulator's own size says nothing of the device's.
    fields = ["device_mem_mib"] if head.is_estimated else list(MEMORIES)
    if memories := [found for f in fields if (found := figure("memory", f, MEMORIES[f]))]:
        yield next(one for one in memories if one.verdict == worst(m.verdict for m in memories))
    drift = {f"output_{name}": value for name, value in vars(moved).items()} if moved else {}
    if judged := _accuracy(pair, thresholds.accuracy, bool(moved)):
        yield comparison("accuracy", unit="relative RMS error", **judged, **drift)


def _exact(base: float, head: float) -> Estimate:
    return Estimate(head / base, head / base, head / base)


def _judged(ratio: Estimate, threshold: float, base: float, head: float) -> dict[str, Any]:
    figures = {"ratio": ratio.value, "ratio_lo": ratio.lo, "ratio_hi": ratio.hi}
    verdict = judge(ratio, threshold)
    return figures | {"verdict": verdict, "threshold": threshold, "base": base, "head": head}


def _accuracy(pair: Pair, threshold: float, has_drift: bool) -> dict[str, Any] | None:
    base, head = pair.base.row, pair.head.row
    if base.sqnr_db is None or head.sqnr_db is None:
        if base.sqnr_db is head.sqnr_db and not has_drift:
            return None
        side, row = ("head", head) if head.sqnr_db is None else ("base", base)
        return {"verdict": "inconclusive", "reason": f"{side} has {row.reason or 'no figure'}"}
    errors = relative_error(base.sqnr_db), relative_error(head.sqnr_db)
    ratio, reason = _exact(*errors), None
    if not math.isclose(*errors):
        if pair.base.inputs_hash != pair.head.inputs_hash:
            reason = "the two sides were judged on different inputs"
        elif base.reference != head.reference:
            ratio, reason = Estimate(ratio.value), "the two sides have different references"
    return _judged(ratio, threshold, *errors) | {"reason": reason}


def _status(base: Row, head: Row, like_machines: bool) -> tuple[Verdict, str | None]:
    ran_before, runs_now = (row.status in ("ok", "inaccurate") for row in (base, head))
    if base.reason_code in ABSENT_CODES and head.status != "failed":
        return "inconclusive", f"base could not run: {base.reason}"
    if head.reason_code in ABSENT_CODES and not like_machines:
        return "inconclusive", f"head could not run: {head.reason}"
    if not runs_now:
        if base.status == "failed":
            return "unchanged", f"base failed, and head {head.status}: {head.reason}"
        return "regressed", f"newly {head.status}: {head.reason}"
    if not ran_before:
        return "improved", f"it runs now; base {base.status}: {base.reason}"
    for what in "device", "precision":
        before, now = getattr(base, f"ran_{what}"), getattr(head, f"ran_{what}")
        if before and now and before != now:
            return "regressed", f"its real {what} changed from {before} to {now}"
    if head.is_software and not base.is_software:
        return "regressed", f"its real device changed from {base.device_name} to a software adapter"
    if base.status != head.status:
        if head.status == "ok":
            return "improved", "it passes its accuracy gate now"
        return "regressed", f"newly inaccurate: {head.reason}"
    return "unchanged", None


def conclude(
    method: str,
    sides: tuple[Run, Run],
    labels: tuple[str, str],
    pairs: list[Pair],
    comparisons: list[Comparison],
    warnings: list[str],
) -> Outcome:
    base, head = sides
    if all(case.row.status == "skipped" for run in sides for case in run.cases):
        raise nothing_could("run", (f"{case.row.target}: {case.row.reason}" for case in head.cases))

    def side(run: Run, label: str) -> Side:
        git = run.header.git
        return Side(label=label, run_id=run.header.run_id, commit=git.commit if git else None)

    def unpaired(run: Run, paired: set[str]) -> list[str]:
        return [case.row.case_id for case in run.cases if case.row.case_id not in paired]

    return Outcome.model_validate(
        {
            "method": method,
            "verdict": worst(one.verdict for one in comparisons),
            "base": side(base, labels[0]),
            "head": side(head, labels[1]),
            "machine": machine_name(head.header.machine),
            "comparisons": comparisons,
            "added": unpaired(head, {pair.head.row.case_id for pair in pairs}),
            "removed": unpaired(base, {pair.base.row.case_id for pair in pairs}),
            "failed": {c.row.case_id: c.row.reason or "" for c in head.cases if c.row.fails_run},
            "skipped": [pair.head.row.case_id for pair in pairs if pair.is_skipped],
            "warnings": warnings,
        }
    )


def differences(base: Run, head: Run, pairs: list[Pair]) -> list[str]:
    """What else differs between the sides, and may be the cause of any change."""
    before, after = conditions(base.header), conditions(head.header)
    found = [
        f"{name} differs: {before[name]} in base, {after[name]} in head"
        for name in before
        if name in after and before[name] != after[name]
    ]
    timed = [pair for pair in pairs if pair.both("latency_ms")]
    for what, read in ("threads", attrgetter("row.threads")), ("inputs", attrgetter("inputs_hash")):
        if ids := [p.head.row.case_id for p in timed if read(p.base) != read(p.head)]:
            found.append(f"the {what} differ in {listing(ids, 2)}")
    return found
