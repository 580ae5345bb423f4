"""What a record keeps of each stage of a pipeline."""

from typing import Any

from backbench.records.row import Record, TimingName

HAND_OVERS = "hand-overs"
"""What stands in place of a stage's name, for the time between the runtimes' calls."""


class Stage(Record):
    """One stage of one case. docs/reference/results.md explains the fields."""

    stage: str
    target: str
    precision: str
    repeats: int
    part_id: str | None = None
    """The id of its case when it runs alone, as in `profile`."""
    model_hash: str | None = None
    timing: TimingName | None = None
    latency_ms: float | None = None
    """The time of all its repeats."""
    latency_lo_ms: float | None = None
    latency_hi_ms: float | None = None
    share: float | None = None
    """The shares of the stages and of the hand-overs add up to 1."""
    cosine: list[float | None] | None = None
    """After each repeat, against the same stage and repeat of the whole pipeline in fp32."""
    sqnr_db: list[float | None] | None = None
    ran_device: str | None = None
    ran_precision: str | None = None
    device_share: float | None = None
    precision_share: float | None = None
    threads: int | None = None
    recipe: str | None = None
    device_mem_mib: float | None = None
    """Only for an emulated stage, as an estimate."""
    emulation_ms: float | None = None
    """The emulator's own time for one repeat."""
    emulation: dict[str, Any] | None = None
    """What a backend that estimates has found. Only that backend reads it."""

    @property
    def is_estimated(self) -> bool:
        return self.timing == "estimated"


class StageChange(Record):
    """The time of one stage, or of the hand-overs, on the two sides of a comparison."""

    stage: str | None
    """None stands for the hand-overs."""
    base_ms: float | None
    """None if that side has no such stage."""
    head_ms: float | None
    timing: TimingName

    @property
    def delta_ms(self) -> float:
        return (self.head_ms or 0) - (self.base_ms or 0)
