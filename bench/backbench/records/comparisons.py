"""What `ab`, `compare` and `trend` find."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from backbench.records import facts
from backbench.records.metrics import METRICS, Metric
from backbench.records.profiles import Difference
from backbench.records.row import OfCase, OfRun, Record, StatusName, TimingName
from backbench.records.stages import StageChange

MetricName = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]
"""A name from the table of metrics, or `status`."""
Verdict = Literal["regressed", "inconclusive", "improved", "unchanged"]
"""The verdicts, in the order in which a reviewer should see them."""
Ratio = Annotated[float, Field(gt=0)]
IDENTICAL = "identical"
"""The stop reason of a case that was not timed, because its two sides are the same bytes."""
_LARGEST_AMOUNT = 1e30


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
    untracked_model: bool = False
    """Whether it is inconclusive because neither git nor a build gave each side its own model."""
    output_cosine: float | None = None
    """The cosine of head's outputs and base's. The next two fields compare the same outputs."""
    output_sqnr_db: float | None = None
    output_max_abs_err: float | None = None
    output_left_out: str | None = None
    """The outputs that those figures leave out, and why."""
    operators: list[Difference] = []
    """The operators that slowed down most, if latency has regressed."""
    stages: list[StageChange] = []
    """For a pipeline's latency: its stages, with the one that explains most of the change first."""

    @property
    def is_identical(self) -> bool:
        return self.stop_reason == IDENTICAL

    @property
    def counts(self) -> bool:
        """Whether the row bears on its case's verdict.

        Tails and load times are often too noisy to be shown unchanged. They leave a case
        inconclusive only if they are surely worse, and may be so by more than the threshold.
        """
        metric = next((metric for metric in METRICS if metric.name == self.metric), None)
        if self.verdict != "inconclusive" or metric is None or metric.is_main:
            return True
        ratio = self.ratio or 1, self.ratio_lo, self.ratio_hi
        return is_suspect(metric, self.threshold or 0, *ratio)


class FactChange(Record):
    """A fact that differs between the two sides of a case. Both sides know it."""

    case_id: str
    scenario: str = ""
    fact: MetricName
    """A name from the table of facts. A reader ignores one that it doesn't know."""
    base: facts.FactValue
    head: facts.FactValue

    @model_validator(mode="after")
    def _check_amounts(self) -> Self:
        if (fact := facts.BY_NAME.get(self.fact)) and fact.is_amount:
            for value in self.base, self.head:
                if isinstance(value, str) or not 0 <= value <= _LARGEST_AMOUNT:
                    raise ValueError(f"{self.fact} must be a number from 0 to {_LARGEST_AMOUNT:g}")
        return self


class Agreement(Record):
    """How close head's outputs are to base's in one case, for `ab --min-agreement`."""

    case_id: str
    result: Literal["met", "missed", "unmeasured"]
    cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The lowest over the outputs and samples that could be compared."""
    output: str | None = None
    """The output with that cosine."""
    samples: int | None = None
    """How many samples were compared. Identical sides need none."""
    reason: str | None = None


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
    comparisons: list[Comparison] = Field(fail_fast=True)
    added: list[str]
    removed: list[str]
    failed: dict[str, str]
    """Head's cases that failed, or missed a required gate or `min_agreement`, and why."""
    skipped: list[str]
    """The cases that both sides skipped."""
    warnings: list[str]
    facts: list[FactChange] = Field(default=[], fail_fast=True)
    min_agreement: Annotated[float, Field(gt=0, le=1)] | None = None
    agreements: list[Agreement] = Field(default=[], fail_fast=True)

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
    energy_is_modelled: bool | None = None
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


def worst(comparisons: Iterable[Comparison]) -> Verdict:
    """Sum up the rows of one case, or of many."""
    verdicts = (row.verdict for row in comparisons if row.counts)
    return min(verdicts, key=get_args(Verdict).index, default="inconclusive")


def seems_worse(metric: Metric, threshold: float, ratio: float) -> bool:
    """Say whether an estimate of head over base lies beyond the threshold, on the worse side."""
    return max(ratio, 1 / ratio) > 1 + threshold and metric.is_worse(rose=ratio > 1)


def is_suspect(
    metric: Metric, threshold: float, ratio: float, lo: float | None, hi: float | None
) -> bool:
    """Say whether a metric seems worse, and its interval rules out that nothing has changed."""
    has_changed = lo is not None and hi is not None and not lo <= 1 <= hi
    return has_changed and seems_worse(metric, threshold, ratio)
