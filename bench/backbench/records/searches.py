"""What `optimize` finds."""

from typing import Literal

from backbench.records.row import Record
from backbench.records.schema import CaseRecord, Header

Goal = Literal["latency", "memory"]
Outcome = Literal["passed", "missed", "hopeless", "untried", "unusable", "overloaded"]
"""A hopeless candidate was no better than one that passed. For an untried one, time ran out.

An overloaded one did not keep up with the scenario's load, or not within its `max_latency_ms`.
"""
Figure = Literal["latency_ms", "throughput_per_s", "p99_ms", "max_rate_per_s"]


class FloatLayer(Record):
    """A layer that a search has left in float, and why."""

    node: str
    """The layer's node."""
    op_type: str
    """The node's operator type."""
    error_share: float | None
    """Its estimated share of the error that quantizing every layer causes."""
    saved_ms: float | None
    """The time that quantizing it would save, after the conversions around it."""
    reason: str
    """Why it stays in float."""


class PartResult(Record):
    """What a search has given one part of an assembly, such as a pipeline's stage, and why."""

    part: str
    """The stage's name."""
    target: str
    """The target that it runs on."""
    precision: str
    """The precision that it runs in."""
    variant: str
    """Its recipe and settings."""
    share: float | None
    """Its share of the baseline's time, or of its size if the goal is memory."""
    reason: str
    """Why the search chose these."""


class Result(Record):
    """A candidate's measurement, and its speed-up over the fastest fp32 case."""

    case: CaseRecord
    speedup: float | None = None
    """The speed-up over the baseline."""
    speedup_lo: float | None = None
    speedup_hi: float | None = None
    outcome: Outcome
    """It `passed` or `missed` the gate; or it was dropped early as `hopeless`, is `untried` since
    time ran out, is `unusable` since it was skipped or failed, or is `overloaded` by the scenario's
    load."""
    float_layers: list[FloatLayer] = []
    """The layers that were left in float."""
    parts: list[PartResult] = []
    """For a pipeline, what each stage was given."""
    screened_as: str | None = None
    """For a finalist under load, the `case_id` of its candidate in `tried`. For a generation in
    `tried` that was timed on fewer tokens, its `case_id` at the real length."""

    @property
    def candidate_id(self) -> str:
        return self.screened_as or self.case.row.case_id


class Search(Record):
    header: Header
    goal: Goal
    """What the search minimised."""
    speedup_of: Figure = "latency_ms"
    """The column that the finalists' speed-ups compare. Those in `tried` compare single calls, or
    are estimated from a generation's first tokens."""
    tried: list[Result]
    """Every candidate that was built, as one process measured it on the search's samples."""
    finalists: list[Result]
    """The candidates that were timed afresh, together, and judged on the held-out samples."""
    winner: Result
    baseline: Result
    """The fastest fp32 case among the finalists."""
    front: list[Result]
    """The finalists that no other beats in both the goal and the quality, with the best in the goal
    first. Some may miss the gate."""
    rejected: list[str]
    """The `case_id` of each favourite that the acceptance turned down, in the search's order."""
    other_shapes: list[CaseRecord]
    """The winner's rows at the scenario's other shapes, which are judged and not timed."""
    calibration_samples: int
    """How many samples calibrated the candidates."""
    search_samples: int
    """How many samples steered the search."""
    held_out_samples: int
    """How many samples were kept from the search, to accept the winner."""
    seconds: float
    """The time until the winner was accepted."""
    budget_s: float
    """The time that was allowed."""
    out_of_time: bool
    """Whether a step was left out for lack of time."""
    left_out: list[str] = []
    """The candidates for which no time was left, each as its target, precision and variant."""
    resumed_trials: int
    """How many measurements were taken from an earlier search that was cut short."""
