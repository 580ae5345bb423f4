"""Finds how much of a case ran on the device and in the precision that were asked for."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from backbench.backends.catalog import installed
from backbench.errors import CaseError
from backbench.precisions import AS_BUILT
from backbench.records.row import OfWorkload, ReadBack, Status
from backbench.scenario.cases import Case
from backbench.targets import device_of
from backbench.wording import listing
from backbench_runners.protocol import Kernel, Operation, Placement

_T = TypeVar("_T")


def read_back(placement: Placement, case: Case) -> tuple[ReadBack, ReadBack, OfWorkload]:
    """Return the read-back, the columns that only the case's backend has, and its streams."""
    analysis, elsewhere = case.model.analyse(case.point.shapes), placement.off_device
    kernels = with_node_macs(placement.kernels, analysis.node_macs)
    ran, by_device = shares(kernels, device_of(case.target), case.arithmetic, analysis.macs)
    found = ran.replace(
        precision_share=ran.precision_share if _names_arithmetic(case) else None,
        threads=placement.threads,
        device_kind=placement.device_kind,
        fallback_nodes=None if elsewhere is None else len(elsewhere),
        fallback_ops=_by_type(elsewhere) if elsewhere else None,
    )
    if placement.device_name:
        found = found.replace(device_name=placement.device_name)
    own = installed().backend(case.target).read_back(by_device) if by_device else ReadBack()
    return found, own, OfWorkload(streams=placement.streams if case.of_workload.requests else None)


def _names_arithmetic(case: Case) -> bool:
    """Say whether a case's precision is one of arithmetic, and not only a kind of file."""
    if case.is_as_stored and case.model.stored_precision not in ("fp16", "bf16"):
        return case.precision in ("int8", "int8-dynamic")
    if case.is_as_stored:  # a 16-bit graph that runs in 16 bits has a case of its own
        return case.precision == f"{case.model.stored_precision}-weights"
    return case.precision != AS_BUILT


def require_as_asked(ran: ReadBack, case: Case) -> None:
    """Raise the CaseError that skips a case which mostly ran elsewhere or in another precision."""
    if ran.device_share is not None and ran.device_share < 0.5:
        device = device_of(case.target)
        reason = f"under half of the arithmetic ran on {device}; most ran on {ran.ran_device}"
        which = f" ({ran.fallback_ops})" if ran.fallback_ops else ""
        raise CaseError("device_fallback", reason + which)
    if (
        not _is_in_doubt(ran, case)
        and not (case.is_as_stored and case.precision == "int8-dynamic")
        and ran.precision_share is not None
        and ran.precision_share < 0.5
    ):
        most = f"most ran in {ran.ran_precision}"
        raise CaseError(
            "precision_fallback", f"under half of the arithmetic ran in {case.arithmetic}; {most}"
        )


def with_doubt(status: Status, ran: ReadBack, case: Case) -> Status:
    """Add to a status that the runtime doesn't say where the case ran."""
    if not _is_in_doubt(ran, case):
        return status
    doubt = f"the runtime doesn't say how much of it ran on {device_of(case.target)}"
    reason = f"{status.reason}; {doubt}" if status.reason else doubt
    return status.replace(reason_code=status.reason_code or "placement_unknown", reason=reason)


def _is_in_doubt(ran: ReadBack, case: Case) -> bool:
    return ran.device_share is None and device_of(case.target) != "cpu"


def _by_type(operations: list[Operation]) -> str:
    counts = Counter(one.op_type for one in operations).most_common()
    return listing((f"{count} {op_type}" for op_type, count in counts), 8)


def shares(
    kernels: Sequence[Kernel], device: str, precision: str, total_macs: int | None
) -> tuple[ReadBack, dict[str, float]]:
    """Return the read-back and each device's share. Weigh by the runtime's cost, or by work."""
    work = effort = _work(kernels, total_macs)
    if any(kernel.cost for kernel in kernels):
        effort = [kernel.cost or 0.0 for kernel in kernels]
        work = [cost if weight else 0.0 for cost, weight in zip(effort, work, strict=True)]
    by_device = _split([kernel.device for kernel in kernels], effort)
    by_precision = _split([kernel.precision for kernel in kernels], work)
    ran_device, ran_precision = _most(by_device, device), _most(by_precision, precision)
    found = ReadBack(
        ran_device=ran_device,
        ran_precision=ran_precision,
        device_share=by_device.get(device, 0.0) if ran_device else None,
        precision_share=by_precision.get(precision, 0.0) if ran_precision else None,
    )
    return found, by_device


def with_node_macs(kernels: Sequence[Kernel], node_macs: Mapping[str, int]) -> list[Kernel]:
    """Count a kernel's work from its ONNX nodes. Kernels that name the same node share it."""
    claims = Counter(node for kernel in kernels for node in set(kernel.nodes))

    def counted(kernel: Kernel) -> Kernel:
        macs = sum(node_macs.get(node, 0) // claims[node] for node in set(kernel.nodes))
        return replace(kernel, macs=macs) if macs and kernel.macs is None else kernel

    return list(map(counted, kernels))


def _work(kernels: Sequence[Kernel], total_macs: int | None) -> list[float]:
    """Give each kernel its work. In a model without any multiply-accumulates, all are equal."""
    counted = [kernel.macs for kernel in kernels if kernel.macs]
    uncounted = sum(kernel.macs is None for kernel in kernels)
    if not counted and not uncounted:
        return [1.0] * len(kernels)
    # Kernels that hide their work share what the model's total leaves, or count as average ones.
    if total_macs and uncounted:
        stand_in = max(total_macs - sum(counted), 1) / uncounted
    else:
        stand_in = sum(counted) / len(counted) if counted else 1.0
    return [stand_in if kernel.macs is None else kernel.macs for kernel in kernels]


def _split(labels: Sequence[_T], weights: Sequence[float]) -> dict[_T, float]:
    sums: dict[_T, float] = defaultdict(float)
    for label, weight in zip(labels, weights, strict=True):
        sums[label] += weight
    total = sum(sums.values())
    return {label: weight / total for label, weight in sums.items()} if total else {}


def _most(split: dict[_T, float], asked: _T) -> _T | None:
    return max(split, key=lambda label: (split[label], label == asked), default=None)
