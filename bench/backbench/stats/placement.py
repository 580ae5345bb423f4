"""What share of a model's arithmetic ran on the device and in the precision that were asked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from backbench_runners.protocol import Kernel


@dataclass(frozen=True)
class Shares:
    ran_device: str | None
    ran_precision: str | None
    device_share: float | None
    precision_share: float | None


def shares(
    kernels: Sequence[Kernel], device: str, precision: str, total_macs: int | None
) -> Shares:
    """Kernels weigh their multiply-accumulates. In a model without any, each weighs the same."""
    counted = [kernel.macs for kernel in kernels if kernel.macs]
    uncounted = sum(kernel.macs is None for kernel in kernels)
    # Kernels that hide their work share what the model's total leaves, or count as average ones.
    if total_macs and uncounted:
        stand_in = max(total_macs - sum(counted), 1) / uncounted
    else:
        stand_in = sum(counted) / len(counted) if counted else 1.0
    by_device: dict[str, float] = defaultdict(float)
    by_precision: dict[str | None, float] = defaultdict(float)
    for kernel in kernels:
        weight = (stand_in if kernel.macs is None else kernel.macs) if counted or uncounted else 1
        by_device[kernel.device] += weight
        by_precision[kernel.precision] += weight
    total = sum(by_device.values())
    if not total:
        return Shares(None, None, None, None)
    ran_precision = max(by_precision, key=lambda name: (by_precision[name], name == precision))
    return Shares(
        ran_device=max(by_device, key=lambda name: (by_device[name], name == device)),
        ran_precision=ran_precision,
        device_share=by_device[device] / total,
        precision_share=by_precision[precision] / total if ran_precision else None,
    )
