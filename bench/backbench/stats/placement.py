"""What share of a model's arithmetic ran on the device and in the precision that were asked."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from backbench_runners.protocol import Kernel

_T = TypeVar("_T")


@dataclass(frozen=True)
class Shares:
    ran_device: str | None
    ran_precision: str | None
    device_share: float | None
    precision_share: float | None
    by_device: dict[str, float]


def shares(
    kernels: Sequence[Kernel], device: str, precision: str, total_macs: int | None
) -> Shares:
    """Kernels weigh their multiply-accumulates, or the runtime's cost where it gives one."""
    work = _work(kernels, total_macs)
    if any(kernel.cost for kernel in kernels):
        effort = [kernel.cost or 0.0 for kernel in kernels]
        work = [cost if weight else 0.0 for cost, weight in zip(effort, work, strict=True)]
    else:
        effort = work
    by_device = _split([kernel.device for kernel in kernels], effort)
    by_precision = _split([kernel.precision for kernel in kernels], work)
    ran_device, ran_precision = _most(by_device, device), _most(by_precision, precision)
    return Shares(
        ran_device=ran_device,
        ran_precision=ran_precision,
        device_share=by_device.get(device, 0.0) if ran_device else None,
        precision_share=by_precision.get(precision, 0.0) if ran_precision else None,
        by_device=by_device,
    )


def with_node_macs(kernels: Sequence[Kernel], node_macs: Mapping[str, int]) -> list[Kernel]:
    """Count a kernel's work from its ONNX nodes. Kernels that name the same node share it."""
    claims = Counter(node for kernel in kernels for node in set(kernel.nodes))

    def counted(kernel: Kernel) -> Kernel:
        macs = sum(node_macs.get(node, 0) // claims[node] for node in set(kernel.nodes))
        return replace(kernel, macs=macs) if macs and kernel.macs is None else kernel

    return list(map(counted, kernels))


def _work(kernels: Sequence[Kernel], total_macs: int | None) -> list[float]:
    """In a model without any multiply-accumulates, each kernel weighs the same."""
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
