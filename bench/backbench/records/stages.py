"""What a record keeps of each stage of a pipeline."""

from typing import Any

from backbench.records.row import Record, TimingName

HAND_OVERS = "hand-overs"
"""What stands in place of a stage's name, for the time between the runtimes' calls."""


class Stage(Record):
    """One stage of one case. docs/reference/json.md explains the fields."""

    stage: str
    """The stage's name."""
    target: str
    """The target that was asked for."""
    precision: str
    """The precision that was asked for."""
    repeats: int
    """How many times in a row it is called."""
    part_id: str | None = None
    """The id of its case when it runs alone, as in `profile`."""
    model_hash: str | None = None
    """The hash of the stage's model."""
    timing: TimingName | None = None
    """Whether its time was measured, or is the emulator's estimate."""
    latency_ms: float | None = None
    """The time of all its repeats. An estimate has no interval."""
    latency_lo_ms: float | None = None
    latency_hi_ms: float | None = None
    share: float | None = None
    """Its share of the case's time. The stages' shares leave that of the hand-overs."""
    cosine: list[float | None] | None = None
    """The cosine after each repeat, against the same repeat of the whole pipeline in fp32."""
    sqnr_db: list[float | None] | None = None
    """The SQNR after each repeat, against the same repeat of the whole pipeline in fp32."""
    ran_device: str | None = None
    """The device that did the stage's work."""
    ran_precision: str | None = None
    """The precision that the stage's work was done in."""
    device_share: float | None = None
    """The share of its arithmetic that ran on the device that was asked for."""
    precision_share: float | None = None
    """The share of its arithmetic that ran in the precision that was asked for."""
    threads: int | None = None
    """The number of threads that its runtime used."""
    recipe: str | None = None
    """How its model was prepared."""
    device_mem_mib: float | None = None
    """For an emulated stage, an estimate of its memory on the NPU."""
    emulation_ms: float | None = None
    """For an emulated stage, the emulator's own time for one repeat."""
    emulation: dict[str, Any] | None = None
    """What a backend that estimates has found. Only that backend reads it."""

    @property
    def is_estimated(self) -> bool:
        return self.timing == "estimated"


class StageChange(Record):
    """The time of one stage, or of the hand-overs, on the two sides of a comparison."""

    stage: str | None
    """The stage's name, or null for the hand-overs."""
    base_ms: float | None
    """Its time in base. Null if base has no such stage."""
    head_ms: float | None
    """Its time in head. Null if head has no such stage."""
    timing: TimingName
    """Whether these times were measured, or are estimates."""

    @property
    def delta_ms(self) -> float:
        return (self.head_ms or 0) - (self.base_ms or 0)
