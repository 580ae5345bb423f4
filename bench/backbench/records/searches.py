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
    op_type: str
    error_share: float | None
    """Its part of the error that quantizing every layer causes."""
    saved_ms: float | None
    """The time that quantizing it would save, after the conversions around it."""
    reason: str


class PartResult(Record):
    """What a search has given one part of an assembly, such as a pipeline's stage, and why."""

    part: str
    target: str
    precision: str
    variant: str
    share: float | None
    """Its share of the baseline's time, or of its size if the goal is memory."""
    reason: str


class Result(Record):
    """A candidate's measurement, and its speed-up over the fastest fp32 case."""

    case: CaseRecord
    speedup: float | None = None
    speedup_lo: float | None = None
    speedup_hi: float | None = None
    outcome: Outcome
    float_layers: list[FloatLayer] = []
    parts: list[PartResult] = []
    screened_as: str | None = None
    """Its candidate's id, if its row has another: under load, or in a generation cut short."""

    @property
    def candidate_id(self) -> str:
        return self.screened_as or self.case.row.case_id


class Search(Record):
    header: Header
    goal: Goal
    speedup_of: Figure = "latency_ms"
    """The column of the finalists' rows that their speed-ups compare."""
    tried: list[Result]
    """Every candidate, as one process measured it on the search's samples."""
    finalists: list[Result]
    """Those that were timed afresh, together, and judged on the held-out samples."""
    winner: Result
    baseline: Result
    """The fastest fp32 case among the finalists."""
    front: list[Result]
    """The finalists that no other beats in both the goal and the quality, the best goal first."""
    rejected: list[str]
    """The ids of the finalists that the search preferred to the winner, in its order."""
    other_shapes: list[CaseRecord]
    """The winner's outputs, judged at the scenario's other shapes."""
    calibration_samples: int
    search_samples: int
    held_out_samples: int
    seconds: float
    budget_s: float
    out_of_time: bool
    left_out: list[str] = []
    """The candidates for which no time was left, each as its target, precision and variant."""
    resumed_trials: int
    """How many measurements were taken from an earlier search that was cut short."""
