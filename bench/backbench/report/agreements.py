"""Says what `ab --min-agreement` found. Each failing case's reason is in `Outcome.failed`."""

from collections.abc import Sequence

from backbench.records.comparisons import Outcome
from backbench.wording import cosine, count, listing, short

_WIDTH = 120


def failures(outcomes: Sequence[Outcome]) -> tuple[int, list[str]]:
    """Count the cases that fail for their agreement alone, and sum them up for a headline."""
    results = []
    for outcome in outcomes:
        unmet = {one.case_id: one for one in outcome.agreements if one.result != "met"}
        results += [
            unmet[case_id].result
            for case_id, reason in outcome.failed.items()
            if case_id in unmet and unmet[case_id].reason == reason
        ]
    parts = []
    if missed := results.count("missed"):
        parts.append(f"the outputs moved too far in {count(missed, 'case')}")
    if unmeasured := results.count("unmeasured"):
        parts.append(f"the outputs can't be compared in {count(unmeasured, 'case')}")
    return len(results), parts


def sentences(outcome: Outcome) -> list[str]:
    """Say which cases meet the gate, and what it has not covered."""
    if outcome.min_agreement is None:
        return []
    met = [one for one in outcome.agreements if one.result == "met"]
    cases = count(len(outcome.agreements), "case")
    summary = f"Head's outputs agree with base's to cosine {outcome.min_agreement} in {len(met)} of"
    found = [f"{summary} {cases}."]
    if measured := [one for one in met if one.cosine is not None]:
        lowest = min(measured, key=lambda one: one.cosine or 0)
        where = f"output {short(repr(lowest.output))} of {short(lowest.case_id, _WIDTH)}"
        found = [f"{summary} {cases}; the lowest of those is {cosine(lowest.cosine)}, in {where}."]
    checked = {one.case_id for one in outcome.agreements}
    gaps = [one.reason for one in measured if one.reason]
    if added := sum(case_id not in checked for case_id in outcome.added):
        gaps.append(f"only head has {count(added, 'case')}")
    if outcome.removed:
        gaps.append(f"only base has {count(len(outcome.removed), 'case')}")
    if skipped := sum(case_id not in checked for case_id in outcome.skipped):
        gaps.append(f"{count(skipped, 'case')} can't run here")
    if gaps:
        found.append(f"Not checked for agreement: {listing(short(gap, _WIDTH) for gap in gaps)}.")
    return found
