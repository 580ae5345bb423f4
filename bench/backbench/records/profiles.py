"""What `profile` finds."""

from typing import Annotated, Literal

from pydantic import Field

from backbench.records.row import OfCase, OfRun, Record, Status, TimingName, caveats

Kind = Literal["compute", "layout", "cast"]
Size = Annotated[float, Field(ge=0)]


class Op(Record):
    """One kernel, under the source node that it mostly stands for."""

    node: str | None
    """The source node that the kernel mostly stands for. Null if it maps to none."""
    op_type: str
    """The node's type, or the kernel's own if the runtime added it for the node."""
    scope: str | None = None
    """The node's module, where its name doesn't tell."""
    nodes: list[str] = []
    """All the nodes that it computes. A kernel that the runtime added has none."""
    kernel: str
    """The runtime's name for the kernel."""
    kernel_type: str | None = None
    """The runtime's name for the kernel's type."""
    kind: Kind = "compute"
    """Whether it computes, changes a layout, or casts. Quantizing counts as a cast."""
    time_ms: Size
    """Its time in a typical call."""
    share: Size
    """Its share of the time of all kernels."""
    gmacs: Size | None = None
    """Its multiply-accumulates, in billions."""
    gmacs_per_s: Size | None = None
    """Its rate, in billions of multiply-accumulates a second."""
    traffic_mib: Size | None = None
    """An estimate: the size of its inputs, weights and outputs, as if each were moved once."""
    ran_precision: str | None = None
    """The precision that it ran in."""
    ran_device: str | None = None
    """The device that it ran on."""


class Roof(Record):
    gmacs_per_s: Annotated[float, Field(gt=0)]
    """The target's peak rate, in billions of multiply-accumulates a second."""
    gb_per_s: Annotated[float, Field(gt=0)]
    """The target's memory bandwidth."""


class Footprint(Record):
    """A fresh process's memory, from the import of its runtime to the end of its first call."""

    times_ms: list[float]
    """When each reading was taken."""
    rss_mib: list[float]
    """The process's memory at each of those times."""
    load_starts_ms: float
    """When the load began."""
    call_starts_ms: float
    """When the first call began."""
    peak_rss_mib: float | None
    """The process's peak memory."""


class Peak(Record):
    node: str
    """The node's name."""
    op_type: str
    """The node's operator type."""
    max_abs: float | None
    """The node's largest value in fp32. Null if that is not finite."""


class Layer(Peak):
    """One node's output, against fp32's. The error includes all that came before it."""

    cosine: float | None
    """The cosine similarity of its output with fp32's."""
    sqnr_db: float | None
    """The SQNR of its output against fp32's."""
    finite: bool | None
    """Whether it is finite in the case's precision."""
    lost_db: float | None
    """How far its SQNR is below that of its worst input."""
    is_masked: bool = Field(False, exclude=True)


class Errors(Record):
    layers: list[Layer]
    """Each float layer's error."""
    simulated: bool
    """Whether each output was only rounded to the precision, because the target can't run it."""
    fp16_overflow: Peak | None
    """The first node whose fp32 values fp16 can't hold."""
    findings: list[str]
    """What stands out, in sentences."""


class OperatorProfile(Status, OfRun, OfCase):
    required: bool = False
    """Whether a miss of the gate fails the command."""
    timing: TimingName | None = None
    """How the operators' times were found."""
    device_kind: str | None = None
    """The kind of device, as in the case table."""
    model_hash: str | None = None
    """The hash of the model before any conversion."""
    latency_ms: Size | None = None
    """The latency without the profiler, or the backend's estimate."""
    ops: list[Op] = []
    """The kernels, in the order in which they ran."""
    roof: Roof | None = None
    """The limits of the target, for the roofline."""
    footprint: Footprint | None = None
    """Memory over the load and the first call."""
    errors: Errors | None = None
    """With `--accuracy`, where the precision goes wrong."""

    @property
    def total_ms(self) -> float:
        return sum(op.time_ms for op in self.ops)

    @property
    def mapped_share(self) -> float:
        return sum(op.share for op in self.ops if op.node is not None)

    @property
    def label(self) -> str:
        return self.case_id + caveats(self.timing, self.device_kind)


class Total(Record):
    """The sum over an operator type, or over a module."""

    name: str
    """The operator type, or the module."""
    time_ms: float
    """The time of its kernels."""
    share: float
    """Their share of the time of all kernels."""
    gmacs: float | None
    """Their multiply-accumulates, in billions."""
    kernels: int
    """How many kernels it has."""


class Difference(Record):
    """The change in time of a smallest group of nodes that neither side fused with others."""

    node: str | None
    """The node that the group mostly stands for. Null if its kernels map to none."""
    op_type: str
    """That node's operator type."""
    nodes: list[str]
    """All the nodes of the group."""
    base_ms: float | None
    """The group's time in base. Null if base has none of the nodes."""
    head_ms: float | None
    """The group's time in head. Null if head has none of the nodes."""
    delta_ms: float
    """How much longer head takes."""
