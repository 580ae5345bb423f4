"""What a run record keeps of an emulated case."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from backbench.npu.device import Work


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class NodeRecord(_Record):
    """One node, on the first judged sample. docs/npu.md explains the fields."""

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

    @property
    def work(self) -> Work:
        return Work(self.operations, self.weights)


class Audit(_Record):
    nodes: list[NodeRecord]
    findings: list[str]
    io_bytes: int
    weight_bytes: int
    activation_bytes: int


class Emulation(Audit):
    device: dict[str, Any]
    matched: dict[str, int]
    unmatched: list[str]
    notes: list[str]
    """On the keys of the quant_config that have no effect."""
