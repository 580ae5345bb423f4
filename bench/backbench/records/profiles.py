"""What `profile` finds."""

from typing import Annotated, Literal

from pydantic import Field

from backbench.records.row import OfCase, OfRun, Record, Status, TimingName, caveats

Kind = Literal["compute", "layout", "cast"]
Size = Annotated[float, Field(ge=0)]


class Op(Record):
    """One kernel, under the source node that it mostly stands for."""

    node: str | None
    """The source node, or None if the kernel maps to none."""
    op_type: str
    """The node's type, or the kernel's own if the runtime added it for the node."""
    scope: str | None = None
    """The node's module, where its name doesn't tell."""
    nodes: list[str] = []
    """All the nodes that it computes. A kernel that the runtime added has none."""
    kernel: str
    kernel_type: str | None = None
    kind: Kind = "compute"
    time_ms: Size
    share: Size
    gmacs: Size | None = None
    gmacs_per_s: Size | None = None
    traffic_mib: Size | None = None
    """The size of its inputs, weights and outputs, as if each were moved once."""
    ran_precision: str | None = None
    ran_device: str | None = None


class Roof(Record):
    gmacs_per_s: Annotated[float, Field(gt=0)]
    gb_per_s: Annotated[float, Field(gt=0)]


class Footprint(Record):
    """A fresh process's memory, from the import of its runtime to the end of its first call."""

    times_ms: list[float]
    rss_mib: list[float]
    load_starts_ms: float
    call_starts_ms: float
    peak_rss_mib: float | None


class Peak(Record):
    node: str
    op_type: str
    max_abs: float | None
    """The node's largest value in fp32, or None if that is not finite."""


class Layer(Peak):
    """One node's output, against fp32's. The error includes all that came before it."""

    cosine: float | None
    sqnr_db: float | None
    finite: bool | None
    """Whether it is finite in the case's precision."""
    lost_db: float | None
    """How far its SQNR is below that of its worst input."""
    is_masked: bool = Field(False, exclude=True)


class Errors(Record):
    layers: list[Layer]
    simulated: bool
    """Whether each output was only rounded to the precision, because the target can't run it."""
    fp16_overflow: Peak | None
    """The first node whose fp32 values fp16 can't hold."""
    findings: list[str]


class OperatorProfile(Status, OfRun, OfCase):
    required: bool = False
    timing: TimingName | None = None
    """How the operators' times were found."""
    device_kind: str | None = None
    model_hash: str | None = None
    latency_ms: Size | None = None
    """The latency without the profiler, or the backend's estimate."""
    ops: list[Op] = []
    """The kernels, in the order in which they ran."""
    roof: Roof | None = None
    footprint: Footprint | None = None
    errors: Errors | None = None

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
    time_ms: float
    share: float
    gmacs: float | None
    kernels: int


class Difference(Record):
    """The change in time of a smallest group of nodes that neither side fused with others."""

    node: str | None
    op_type: str
    nodes: list[str]
    base_ms: float | None
    """A side's time is None if it has none of the nodes."""
    head_ms: float | None
    delta_ms: float
