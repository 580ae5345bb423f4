"""What `ab`, `compare` and `trend` find."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import Field

from backbench.profiling.records import Difference
from backbench.stats.verdict import Verdict
from backbench.store.records import OfResult, Record, Status

Metric = Literal["latency", "memory", "accuracy", "status"]
Ratio = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class Thresholds:
    """Smaller changes don't matter. All but the MiB are shares of the base's figure."""

    latency: float = 0.02
    memory: float = 0.05
    memory_mib: float = 10.0
    accuracy: float = 0.25

    def for_memory(self, base_mib: float) -> float:
        return max(self.memory, self.memory_mib / base_mib)


class Comparison(OfResult):
    base_status: Status
    metric: Metric
    verdict: Verdict
    ratio: Ratio | None = None
    """Head over base, so above 1 is worse."""
    ratio_lo: Ratio | None = None
    ratio_hi: Ratio | None = None
    threshold: Annotated[float, Field(ge=0)] | None = None
    base: float | None = None
    head: float | None = None
    unit: str | None = None
    timing: Literal["measured", "estimated"] | None = None
    reason: str | None = None
    processes: int | None = None
    stop_reason: str | None = None
    output_cosine: float | None = None
    """Of head's outputs against base's, on the same inputs. Likewise the next two."""
    output_sqnr_db: float | None = None
    output_max_abs_err: float | None = None
    operators: list[Difference] = []
    """For a regression in latency: those that slowed down most."""


class Side(Record):
    label: str
    run_id: str
    commit: str | None


class Outcome(Record):
    format: Literal[1] = 1
    method: Literal["ab", "compare"]
    verdict: Verdict
    base: Side
    head: Side
    machine: str
    comparisons: list[Comparison]
    added: list[str]
    removed: list[str]
    failed: dict[str, str]
    """Head's cases that failed, or missed a required gate, whatever base's did, and why."""
    skipped: list[str]
    """On both sides."""
    warnings: list[str]

    @property
    def fails(self) -> bool:
        return self.verdict == "regressed" or bool(self.failed)


class ChangePoint(Record):
    machine_id: str
    machine: str
    case_id: str
    metric: Metric
    verdict: Literal["regressed", "improved"]
    timing: Literal["measured", "estimated"] | None
    device_kind: str | None
    run_id: str
    """The first run at the new level."""
    started: str
    previous_run_id: str
    commit_before: str | None
    commit_after: str | None
    before: float | None
    after: float | None
    ratio: float | None
    unit: str | None
    causes: list[str]
    """What else changed there."""
    reason: str | None = None


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=get_args(Verdict).index, default="inconclusive")
