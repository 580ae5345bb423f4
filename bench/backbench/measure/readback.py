"""Turns what a runtime says it ran into a row's fields, and judges it against what was asked."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from backbench import targets
from backbench.errors import CaseError, listing
from backbench.models.model import Analysis
from backbench.precisions import AS_BUILT
from backbench.scenario.cases import Case
from backbench.stats.placement import shares, with_node_macs
from backbench_runners.protocol import Operation, Placement


@dataclass(frozen=True)
class Readback:
    fields: dict[str, Any]
    off_device: list[Operation] | None
    fallback: CaseError | None
    """Set where the case did not run as asked."""
    doubt: str | None


def judge(placement: Placement, case: Case, analysis: Analysis) -> Readback:
    device, precision = targets.device_of(case.target), case.precision
    kernels = with_node_macs(placement.kernels, analysis.node_macs)
    ran, elsewhere = shares(kernels, device, precision, analysis.macs), placement.off_device
    fields = {
        "ran_device": ran.ran_device,
        "ran_precision": ran.ran_precision,
        "device_share": ran.device_share,
        "precision_share": None if precision == AS_BUILT else ran.precision_share,
        "threads": placement.threads,
        "streams": placement.streams if case.load else None,
        "device_kind": placement.device_kind,
        "fallback_nodes": None if elsewhere is None else len(elsewhere),
        "fallback_ops": _by_type(elsewhere) if elsewhere else None,
    }
    if placement.device_name:
        fields["device_name"] = placement.device_name
    if ran.by_device and targets.backend_of(case.target) == "coreml":
        fields |= {f"{unit}_share": ran.by_device.get(unit, 0.0) for unit in ("ane", "gpu", "cpu")}

    fallback, doubt = None, None
    if ran.device_share is None and device != "cpu":
        doubt = f"the runtime doesn't say how much of it ran on {device}"
    elif ran.device_share is not None and ran.device_share < 0.5:
        reason = f"under half of the arithmetic ran on {device}; most ran on {ran.ran_device}"
        which = f" ({fields['fallback_ops']})" if elsewhere else ""
        fallback = CaseError("device_fallback", reason + which)
    elif precision != AS_BUILT and ran.precision_share is not None and ran.precision_share < 0.5:
        reason = f"under half of the arithmetic ran in {precision}; most ran in {ran.ran_precision}"
        fallback = CaseError("precision_fallback", reason)
    return Readback(fields, elsewhere, fallback, doubt)


def _by_type(operations: list[Operation]) -> str:
    counts = Counter(one.op_type for one in operations).most_common()
    return listing((f"{count} {op_type}" for op_type, count in counts), 8)
