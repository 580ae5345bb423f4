"""Judges a change in whether a case runs, where it runs, and whether it passes its gate."""

from backbench.errors import ABSENT_CODES
from backbench.records.comparisons import Verdict
from backbench.records.history import differ_in_padding
from backbench.records.metrics import UNSTEADY_RATE, is_overloaded
from backbench.records.row import Row

_PASSING_FAULTS = ("crash", "timeout", "out_of_memory", "error")
"""The failures that need not recur, so that head's success shows no fix."""
PADDING = "one side's accuracy leaves out padding, and the other's was recorded with it"


def judged(base: Row, head: Row, like_machines: bool) -> tuple[Verdict, str | None]:
    ran_before, runs_now = (row.status in ("ok", "inaccurate") for row in (base, head))
    if base.reason_code in ABSENT_CODES and head.status != "failed":
        return "inconclusive", f"base could not run: {base.reason}"
    if head.reason_code in ABSENT_CODES and not like_machines:
        return "inconclusive", f"head could not run: {head.reason}"
    if not runs_now:
        if base.status == "failed":
            return "unchanged", f"base failed, and head {head.status}: {head.reason}"
        return "regressed", f"newly {head.status}: {head.reason}"
    if base.status == "failed" and base.ran_device and base.reason_code in _PASSING_FAULTS:
        return "inconclusive", f"base ran, and then failed: {base.reason}"
    if not ran_before:
        return "improved", f"it runs now; base {base.status}: {base.reason}"
    for what in "device", "precision":
        before, now = getattr(base, f"ran_{what}"), getattr(head, f"ran_{what}")
        if before and now and before != now:
            return "regressed", f"its real {what} changed from {before} to {now}"
    if head.is_software and not base.is_software:
        return (
            "regressed",
            f"its real device changed from {base.device_name} to {head.software_noun}",
        )
    if is_overloaded(head) and base.latency_ms is not None:
        return "regressed", f"base kept up, and head did not: {head.reason}"
    if base.status != head.status:
        both_judged = base.cosine is not None and head.cosine is not None
        if both_judged and base.model_hash == head.model_hash and differ_in_padding(base, head):
            return "inconclusive", f"{base.status} in base, and {head.status} in head: {PADDING}"
        if head.status == "ok":
            return "improved", "it passes its accuracy gate now"
        return "regressed", f"newly inaccurate: {head.reason}"
    for side, row in ("head", head), ("base", base):
        if row.reason_code == UNSTEADY_RATE:
            return "inconclusive", f"{side} has no highest rate: {row.reason}"
    if is_overloaded(head):
        return "inconclusive", f"neither side kept up: {head.reason}"
    if is_overloaded(base):
        return "improved", f"it keeps up now; base did not: {base.reason}"
    return "unchanged", None
