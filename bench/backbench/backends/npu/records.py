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
    """One node, on the first judged sample. docs/concepts/npu.md explains the node report."""

    node: str
    """The node's name. A node without one is `Op_index`."""
    op_type: str
    """The node's operator type."""
    unit: str
    """`integer`; `float`, as the config asks; or `fallback`, in float for want of an integer
    kernel."""
    precision: str
    """The precision that it ran in."""
    input_types: list[str]
    """The type of each operand."""
    input_thresholds: list[float | None]
    """The threshold of each operand; the largest, where they are per channel."""
    output_type: str | None
    """The type of its output."""
    threshold: float | None
    """The threshold of its output; the largest, where they are per channel."""
    saturated_share: float | None
    """The share of the float model's values beyond the threshold, in its worst input or output."""
    zeroed_share: float | None
    """The share of the nonzero values that round to zero, in its worst input or output."""
    range_from: str | None
    """The node upstream at which that tensor's range jumped a hundredfold."""
    accumulator_bits: int | None
    """The bits that its largest sum needed, with the bias and the sign."""
    alone_cosine: float | None
    """Its output's cosine when its inputs are the float model's."""
    alone_sqnr_db: float | None
    """Its output's SQNR when its inputs are the float model's."""
    accumulated_cosine: float | None
    """Its output's cosine with the error of the whole model up to it."""
    accumulated_sqnr_db: float | None
    """Its output's SQNR with the error of the whole model up to it."""
    operations: int
    """Its arithmetic. A multiply-accumulate is two operations."""
    weights: int
    """How many constants it reads."""


class Audit(Record):
    nodes: list[NodeRecord]
    """Every node."""
    findings: list[str]
    """What stands out, in sentences."""
    io_bytes: int
    """The size of the model's inputs and outputs."""
    weight_bytes: int
    """The size of the weights, as the NPU would hold them."""
    activation_bytes: int
    """The peak size of the live activations, in graph order."""
    uncounted: list[str] = []
    """The types of the nodes whose work can't be counted. With any, there is no estimate."""


class Emulation(Audit):
    device: dict[str, Any]
    """The device profile that the estimates rest on."""
    matched: dict[str, int]
    """How many nodes of each operator type the quant_config's `node_config` names."""
    unmatched: list[str]
    """The names in the quant_config that the model lacks."""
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
