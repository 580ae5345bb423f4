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
    """Head's status."""
    base_status: StatusName
    """Base's status."""
    metric: MetricName
    """The metric's name, or `status`."""
    verdict: Verdict
    """Where the ratio's interval lies: beyond the threshold, within it, or across it."""
    ratio: Ratio | None = None
    """Head over base, so above 1 is worse unless the metric is better when higher."""
    ratio_lo: Ratio | None = None
    ratio_hi: Ratio | None = None
    threshold: Annotated[float, Field(ge=0)] | None = None
    """The least change that counts, as a share."""
    base: float | None = None
    """Base's figure. In `ab`, it comes from the rounds that `ratio` does, which is the quotient of
    the two. In `compare` it is the stored one, and `ratio` leaves out the machine's own change of
    speed."""
    head: float | None = None
    """Head's figure, found as base's is."""
    unit: str | None = None
    """The unit of both figures."""
    timing: TimingName | None = None
    """Whether the figures were measured, or are estimates."""
    reason: str | None = None
    """What the verdict rests on, where the figures don't show it."""
    processes: int | None = None
    """How many pairs of processes were timed."""
    stop_reason: str | None = None
    """What ended the sampling: `decided`, `budget`, or `identical` if the case was not timed."""
    untracked_model: bool = False
    """Whether it is inconclusive because neither git nor a build gave each side its own model."""
    output_cosine: float | None = None
    """On `ab`'s accuracy row, the cosine of head's outputs and base's."""
    output_sqnr_db: float | None = None
    """On that row, the SQNR of head's outputs against base's."""
    output_max_abs_err: float | None = None
    """On that row, the largest absolute difference between head's outputs and base's."""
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
    """The case whose fact changed."""
    scenario: str = ""
    """That case's scenario."""
    fact: MetricName
    """The fact's name. A reader ignores one that it doesn't know."""
    base: facts.FactValue
    """Its value in base, in the unit of its column in the case table."""
    head: facts.FactValue
    """Its value in head."""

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
    """The case whose two sides were compared."""
    result: Literal["met", "missed", "unmeasured"]
    """Whether the cosine reaches `min_agreement`, or could not be measured."""
    cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The lowest cosine, over the outputs and samples that could be compared."""
    output: str | None = None
    """The output with that cosine."""
    samples: int | None = None
    """How many samples were compared. Identical sides need none."""
    reason: str | None = None
    """Why the result is what it is, where the cosine doesn't show it."""


class Side(Record):
    label: str
    """What the side is called in reports."""
    run_id: str
    """The run that measured it."""
    commit: str | None
    """Its git commit, if that is known."""


class Outcome(Record):
    format: Literal[1] = 1
    """The version of this document's format."""
    method: Literal["ab", "compare"]
    """The command that compared the two sides."""
    verdict: Verdict
    """The worst verdict of any case."""
    base: Side
    """The side that head is compared with."""
    head: Side
    """The side that is judged."""
    machine: str
    """The machine that measured it, in words."""
    comparisons: list[Comparison] = Field(fail_fast=True)
    """One for each metric of each case."""
    added: list[str]
    """The ids of the cases that only head has."""
    removed: list[str]
    """The ids of the cases that only base has."""
    failed: dict[str, str]
    """Head's cases that failed, or missed a required gate or `min_agreement`, and why."""
    skipped: list[str]
    """The cases that both sides skipped."""
    warnings: list[str]
    """What casts doubt on the comparison."""
    facts: list[FactChange] = Field(default=[], fail_fast=True)
    """One for each case and each fact that changed, such as its arithmetic."""
    min_agreement: Annotated[float, Field(gt=0, le=1)] | None = None
    """The cosine that `--min-agreement` asked for."""
    agreements: list[Agreement] = Field(default=[], fail_fast=True)
    """With `--min-agreement`, how close each case's outputs are to base's."""

    @property
    def fails(self) -> bool:
        return self.verdict == "regressed" or bool(self.failed)


class ChangePoint(Record):
    machine_id: str
    """The id of the machine whose history changed."""
    machine: str
    """That machine, in words."""
    case_id: str
    """The case that changed."""
    metric: MetricName
    """The metric's name, or `status`."""
    verdict: Literal["regressed", "improved"]
    """Whether the new level is worse or better."""
    timing: TimingName | None
    """Whether the levels were measured, or are estimates."""
    device_kind: str | None
    """The kind of device, as in the case table."""
    energy_is_modelled: bool | None = None
    """For energy, whether the levels are the hardware's own estimates."""
    run_id: str
    """The first run at the new level."""
    started: str
    """When that run began."""
    previous_run_id: str
    """The last run at the old level."""
    commit_before: str | None
    """The commit of the last run at the old level."""
    commit_after: str | None
    """The commit of the first run at the new level."""
    before: float | None = None
    """The old level."""
    after: float | None = None
    """The new level."""
    ratio: float | None = None
    """The new level over the old one."""
    unit: str | None = None
    """The unit of both levels."""
    cache_hit: bool = False
    """Whether the levels are those of the runs that loaded a cached model."""
    causes: list[str]
    """What else changed there."""
    reason: str | None = None
    """What changed, where no figure shows it."""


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
