"""Finds how much of a case ran on the device and in the precision that were asked for."""

from collections import Counter

from backbench.backends.catalog import installed
from backbench.errors import CaseError
from backbench.measure.shares import shares, with_node_macs
from backbench.precisions import AS_BUILT
from backbench.records.row import OfWorkload, ReadBack, Status
from backbench.scenario.cases import Case
from backbench.targets import device_of
from backbench.wording import listing
from backbench_runners.protocol import ANY_DEVICE, Operation, Placement


def read_back(placement: Placement, case: Case) -> tuple[ReadBack, ReadBack, OfWorkload]:
    """Return the read-back, the columns that only the case's backend has, and its streams."""
    analysis, elsewhere = case.model.analyse(case.point.shapes), placement.off_device
    kernels = with_node_macs(placement.kernels, analysis.node_macs)
    ran, by_device = shares(kernels, device_of(case.target), _expected(case), analysis.macs)
    has_share = _names_arithmetic(case) or (case.is_mixed and ran.precision_share)
    found = ran.replace(
        precision_share=ran.precision_share if has_share else None,
        threads=placement.threads,
        resets_state=placement.resets_state,
        runtime_warning=placement.warning,
        timed_region=placement.timed_region,
        device_kind=placement.device_kind,
        fallback_nodes=None if elsewhere is None else len(elsewhere),
        fallback_ops=by_type(elsewhere) if elsewhere else None,
    )
    if device_of(case.target) == ANY_DEVICE and kernels:
        found = found.replace(device_share=1.0)
    if placement.device_name:
        found = found.replace(device_name=placement.device_name)
    own = installed().backend(case.target).read_back(by_device) if by_device else ReadBack()
    return found, own, OfWorkload(streams=placement.streams if case.of_workload.requests else None)


def _expected(case: Case) -> str:
    """Name the precision of the kernels that count towards a case's share."""
    is_dynamic = case.arithmetic == "int8-dynamic" and not case.model.is_native
    return "int8" if is_dynamic or _is_compressed(case) else case.arithmetic


def _is_compressed(case: Case) -> bool:
    """Say whether a case converts only the weights, so that its file tells if that was done."""
    is_converted = not (case.is_as_stored or case.model.is_native)
    if not is_converted or not case.precision.endswith("-weights"):
        return False
    return not installed().backend(case.target).kernels_name_weights


def _names_arithmetic(case: Case) -> bool:
    """Say whether a case's precision is one of arithmetic, and not only a kind of file."""
    if case.is_as_stored and case.model.stored_precision not in ("fp16", "bf16"):
        return case.precision in ("int8", "int8-dynamic")
    if case.is_as_stored:  # a 16-bit graph that runs in 16 bits has a case of its own
        return case.precision == f"{case.model.stored_precision}-weights"
    return case.precision != AS_BUILT and not _is_compressed(case)


def require_as_asked(ran: ReadBack, case: Case) -> None:
    """Raise the CaseError that skips a case which mostly ran elsewhere or in another precision."""
    device = device_of(case.target)
    if _is_under_half(ran.device_share, ran.ran_device, device):
        most = f"; most ran on {ran.ran_device}" if ran.ran_device else ""
        which = f" ({ran.fallback_ops})" if ran.fallback_ops else ""
        reason = f"under half of the arithmetic ran on {device}{most}{which}"
        raise CaseError("device_fallback", "; ".join(filter(None, (reason, ran.runtime_warning))))
    if not _names_arithmetic(case) or _is_in_doubt(ran, case) or case.is_mixed:
        return
    if case.runs_named_file or (case.is_as_stored and case.precision == "int8-dynamic"):
        return
    if _is_under_half(ran.precision_share, ran.ran_precision, _expected(case)):
        most = f"; most ran in {ran.ran_precision}" if ran.ran_precision else ""
        reason = f"under half of the arithmetic ran in {_expected(case)}{most}"
        raise CaseError("precision_fallback", reason)


def with_doubt(status: Status, ran: ReadBack, case: Case, subject: str = "it") -> Status:
    """Add to a status that it is unknown where the case ran, or in which precision."""
    status = status.with_doubt("placement_unknown", ran.runtime_warning)
    if _is_in_doubt(ran, case):
        device = device_of(case.target)
        code, how = "placement_unknown", f"on {'each device' if device == ANY_DEVICE else device}"
    elif ran.precision_share is None and _names_arithmetic(case):
        code, how = "precision_unknown", f"in {_expected(case)}"
        if 0 < (hidden := ran.unknown_precision_share or 0) < 1:
            how += f", and hides the precision of {hidden:.0%}"
    else:
        return status
    doubt = f"the runtime doesn't say how much of {subject} ran {how}"
    return status.with_doubt(code, doubt)


def _is_under_half(share: float | None, most: str | None, asked: str) -> bool:
    """Where the share is unknown, it may still be certain that something else has more."""
    return most not in (None, asked) if share is None else share < 0.5


def _is_in_doubt(ran: ReadBack, case: Case) -> bool:
    return ran.device_share is None and device_of(case.target) != "cpu"


def by_type(operations: list[Operation]) -> str:
    counts = Counter(one.op_type for one in operations).most_common()
    return listing((f"{count} {op_type}" for op_type, count in counts), 8)
