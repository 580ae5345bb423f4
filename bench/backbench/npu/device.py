"""A device profile, and the roofline bound that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from backbench.validation import Table
from backbench_runners.npu.blueprint import DUAL, is_float

Rate = Annotated[float, Field(ge=1e-6, le=1e9)]
Cost = Annotated[float, Field(ge=1, le=1e6)]
_WEIGHT_BYTES = {"int8": 1, "int16": 1, DUAL: 2, "int32": 4, "float16": 2, "float32": 4}


class DeviceProfile(Table):
    """The defaults are round figures for a mid-range edge NPU, and no particular chip's."""

    int8_tops: Rate = 40.0
    """Trillions of 8-bit operations a second. A multiply-accumulate is two."""
    bandwidth_gb_s: Rate = 50.0
    """Between the NPU and its memory."""
    cost_16x8: Cost = 2.0
    """How many times as long as int8 an operation on 16-bit activations takes."""
    cost_16x16: Cost = 4.0
    """Likewise with 16-bit weights too."""
    float_gflops: Rate = 20.0
    """The rate of whatever runs in float."""
    accumulator_bits: Annotated[int, Field(ge=8, le=64)] | None = None
    """The width at which sums saturate. By default they never do."""


@dataclass(frozen=True)
class Work:
    operations: int
    weights: int
    """How many constant values it reads."""


def compute_ms(work: Work, precision: str, device: DeviceProfile) -> float:
    if is_float(precision):
        return work.operations / device.float_gflops / 1e6
    cost = {"int8": 1.0, "int16": device.cost_16x8}.get(precision, device.cost_16x16)
    return work.operations * cost / device.int8_tops / 1e9


def weight_bytes(work: Work, precision: str) -> int:
    return work.weights * _WEIGHT_BYTES[precision]


def transfer_ms(size_bytes: float, device: DeviceProfile) -> float:
    return size_bytes / device.bandwidth_gb_s / 1e6


def roofline_ms(nodes: Iterable[tuple[Work, str]], io_bytes: int, device: DeviceProfile) -> float:
    """A lower bound: at best, activations never leave the chip and transfers hide behind work."""
    integer_ms, float_ms, traffic_bytes = 0.0, 0.0, io_bytes
    for work, precision in nodes:
        if is_float(precision):
            float_ms += compute_ms(work, precision, device)
        else:
            integer_ms += compute_ms(work, precision, device)
            traffic_bytes += weight_bytes(work, precision)
    return max(integer_ms + float_ms, transfer_ms(traffic_bytes, device))
