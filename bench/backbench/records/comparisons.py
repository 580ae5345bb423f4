"""What `ab`, `compare` and `trend` find."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from pydantic import Field

from backbench.records.profiles import Difference
from backbench.records.row import OfCase, OfRun, Record, StatusName, TimingName

MetricName = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]
"""A name from the table of metrics, or `status`."""
Verdict = Literal["regressed", "inconclusive", "improved", "unchanged"]
"""The verdicts, in the order in which a reviewer should see them."""
Ratio = Annotated[float, Field(gt=0)]


class Comparison(OfRun, OfCase):
    status: StatusName
    base_status: StatusName
    metric: MetricName
    verdict: Verdict
    ratio: Ratio | None = None
    """Head over base, so above 1 is worse unless the metric is better when higher."""
    ratio_lo: Ratio | None = None
    ratio_hi: Ratio | None = None
    threshold: Annotated[float, Field(ge=0)] | None = None
    base: float | None = None
    head: float | None = None
    unit: str | None = None
    timing: TimingName | None = None
    reason: str | None = None
    processes: int | None = None
    stop_reason: str | None = None
    output_cosine: float | None = None
    """The cosine of head's outputs and base's. The next two fields compare the same outputs."""
    output_sqnr_db: float | None = None
    output_max_abs_err: float | None = None
    output_left_out: str | None = None
    """The outputs that those figures leave out, and why."""
    operators: list[Difference] = []
    """The operators that slowed down most, if latency has regressed."""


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
    """The cases that both sides skipped."""
    warnings: list[str]

    @property
    def fails(self) -> bool:
        return self.verdict == "regressed" or bool(self.failed)


class ChangePoint(Record):
    machine_id: str
    machine: str
    case_id: str
    metric: MetricName
    verdict: Literal["regressed", "improved"]
    timing: TimingName | None
    device_kind: str | None
    run_id: str
    """The first run at the new level."""
    started: str
    previous_run_id: str
    commit_before: str | None
    commit_after: str | None
    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    unit: str | None = None
    cache_hit: bool = False
    """Whether the levels are those of the runs that loaded a cached model."""
    causes: list[str]
    """What else changed there."""
    reason: str | None = None


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=get_args(Verdict).index, default="inconclusive")
