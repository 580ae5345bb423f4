"""What `optimize` finds."""

from typing import Literal

from backbench.records.row import Record
from backbench.records.schema import CaseRecord, Header

Goal = Literal["latency", "memory"]
Outcome = Literal["passed", "missed", "hopeless", "untried", "unusable"]
"""A hopeless candidate was no better than one that passed. For an untried one, time ran out."""


class FloatLayer(Record):
    """A layer that a search has left in float, and why."""

    node: str
    op_type: str
    error_share: float | None
    """Its part of the error that quantizing every layer causes."""
    saved_ms: float | None
    """The time that quantizing it would save, after the conversions around it."""
    reason: str


class Result(Record):
    """A candidate's measurement, and its speed-up over the fastest fp32 case."""

    case: CaseRecord
    speedup: float | None = None
    speedup_lo: float | None = None
    speedup_hi: float | None = None
    outcome: Outcome
    float_layers: list[FloatLayer] = []


class Search(Record):
    header: Header
    goal: Goal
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
