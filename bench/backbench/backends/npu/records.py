"""What a record keeps of an emulated case: its nodes, and the device's rates that time them."""

from typing import Annotated, Any

from pydantic import Field

from backbench.records.row import Record
from backbench.validation import StrictTable
from backbench_runners.npu.spec import DUAL, is_float

Rate = Annotated[float, Field(ge=1e-6, le=1e9)]
Cost = Annotated[float, Field(ge=1, le=1e6)]
WEIGHT_BYTES = {"int8": 1, "int16": 1, DUAL: 2, "int32": 4, "float16": 2, "float32": 4}


class NodeRecord(Record):
    """One node, on the first judged sample. docs/concepts/npu.md explains the fields."""

    node: str
    op_type: str
    unit: str
    precision: str
    input_types: list[str]
    input_thresholds: list[float | None]
    output_type: str | None
    threshold: float | None
    saturated_share: float | None
    zeroed_share: float | None
    range_from: str | None
    accumulator_bits: int | None
    alone_cosine: float | None
    alone_sqnr_db: float | None
    accumulated_cosine: float | None
    accumulated_sqnr_db: float | None
    operations: int
    weights: int


class Audit(Record):
    nodes: list[NodeRecord]
    findings: list[str]
    io_bytes: int
    weight_bytes: int
    activation_bytes: int
    uncounted: list[str] = []
    """The types of the nodes whose work can't be counted. With any, there is no estimate."""


class Emulation(Audit):
    device: dict[str, Any]
    matched: dict[str, int]
    unmatched: list[str]
    notes: list[str]
    """Remarks on the keys of the quant_config that have no effect."""


class DeviceProfile(StrictTable):
    """A device's rates. The defaults are round figures for a mid-range edge NPU, not a real one."""

    int8_tops: Rate = 40.0
    """Trillions of 8-bit operations a second. A multiply-accumulate is two."""
    bandwidth_gb_s: Rate = 50.0
    """The bandwidth between the NPU and its memory."""
    cost_16x8: Cost = 2.0
    """How many times as long as int8 an operation on 16-bit activations takes."""
    cost_16x16: Cost = 4.0
    """How many times as long it takes if the weights have 16 bits too."""
    float_gflops: Rate = 20.0
    """The rate of whatever runs in float."""
    accumulator_bits: Annotated[int, Field(ge=8, le=64)] | None = None
    """The width at which sums saturate. By default they never do."""

    def compute_ms(self, node: NodeRecord, precision: str) -> float:
        if is_float(precision):
            return node.operations / self.float_gflops / 1e6
        cost = {"int8": 1.0, "int16": self.cost_16x8}.get(precision, self.cost_16x16)
        return node.operations * cost / self.int8_tops / 1e9

    def transfer_ms(self, size_bytes: float) -> float:
        return size_bytes / self.bandwidth_gb_s / 1e6

    def roofline_ms(self, audit: Audit) -> float:
        """Give a lower bound, at which activations stay on the chip and transfers overlap work."""
        integer_ms, float_ms, traffic_bytes = 0.0, 0.0, 0
        for node in audit.nodes:
            if is_float(node.precision):
                float_ms += self.compute_ms(node, node.precision)
            else:
                integer_ms += self.compute_ms(node, node.precision)
                traffic_bytes += node.weights * WEIGHT_BYTES[node.precision]
        # Weights that several nodes read, as the trips of a loop do, need to be moved only once.
        traffic_bytes = audit.io_bytes + min(traffic_bytes, audit.weight_bytes)
        return max(integer_ms + float_ms, self.transfer_ms(traffic_bytes))
