"""What `profile` finds."""

from typing import Annotated, Literal

from pydantic import Field

from backbench.store.records import OfResult, Record

Kind = Literal["compute", "layout", "cast"]
Size = Annotated[float, Field(ge=0)]


class Op(Record):
    """One kernel, under the source node that it mostly stands for."""

    node: str | None
    """None where it maps to nothing."""
    op_type: str
    """The node's. A kernel that the runtime added for the node has its own."""
    scope: str | None = None
    """The node's module, where its name doesn't tell."""
    nodes: list[str] = []
    """All that it computes. Empty for one that was added."""
    kernel: str
    kernel_type: str | None = None
    kind: Kind = "compute"
    time_ms: Size
    share: Size
    gmacs: Size | None = None
    gmacs_per_s: Size | None = None
    traffic_mib: Size | None = None
    """An estimate: its inputs, weights and outputs, each moved once."""
    ran_precision: str | None = None
    ran_device: str | None = None


class Roof(Record):
    gmacs_per_s: Annotated[float, Field(gt=0)]
    gb_per_s: Annotated[float, Field(gt=0)]


class Footprint(Record):
    """Of a fresh process, from the import of its runtime to the end of its first call."""

    times_ms: list[float]
    rss_mib: list[float]
    load_starts_ms: float
    call_starts_ms: float
    peak_rss_mib: float | None


class Layer(Record):
    """One node's output, against fp32's. The error includes all that came before it."""

    node: str
    op_type: str
    max_abs: float | None
    """In fp32. None where it is not finite."""
    cosine: float | None
    sqnr_db: float | None
    finite: bool | None
    """In the case's precision."""
    lost_db: float | None
    """How far its SQNR is below that of its worst input."""


class Overflow(Record):
    node: str
    op_type: str
    max_abs: float | None


class Errors(Record):
    layers: list[Layer]
    simulated: bool
    """Whether each output was only rounded to the precision, because the target can't run it."""
    fp16_overflow: Overflow | None
    """The first node whose fp32 values fp16 can't hold."""
    findings: list[str]


class Profile(OfResult):
    reason_code: str | None = None
    reason: str | None = None
    required: bool = False
    timing: Literal["measured", "estimated"] | None = None
    """Of the operators."""
    device_kind: str | None = None
    model_hash: str | None = None
    latency_ms: Size | None = None
    """Of calls without the profiler, or the emulator's estimate."""
    ops: list[Op] = []
    """In the order in which they ran."""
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
        estimated, software = self.timing == "estimated", self.device_kind == "software"
        return self.case_id + " (estimated)" * estimated + " (software adapter)" * software


class Total(Record):
    """Of an operator type, or a module."""

    name: str
    time_ms: float
    share: float
    gmacs: float | None
    kernels: int


class Difference(Record):
    """Of the fewest nodes that neither side has fused with others."""

    node: str | None
    op_type: str
    nodes: list[str]
    base_ms: float | None
    """None where that side has none of them."""
    head_ms: float | None
    delta_ms: float
