"""Estimates the time that the steps after a search need, and keeps it from the search."""

from backbench.jobs.optimize.loads import Load
from backbench.jobs.optimize.search import Searcher

_PLANNED_PROCESSES = 4
_PLANNED_FINALISTS = 4
_MOST_RESERVED = 0.4
_RESERVED_FOR_LOAD = 0.6
_STEPS_OF_A_TEXT = 16  # its stepped tokens, and as much again for its longer prompt
_WRITING_S = 5.0
"""Writing the folder and the report takes about 4 s for a real model."""


def reserve_time(searcher: Searcher, other_shapes: int, load: Load | None = None) -> None:
    """Keep the search from using the time that the acceptance is likely to need."""
    clock = searcher.trials.clock
    timing_s = min(finalists_s(_PLANNED_FINALISTS, searcher), _MOST_RESERVED * clock.budget_s)
    if load:
        needed_s = finalists_s(_PLANNED_FINALISTS, searcher, load)
        timing_s = min(needed_s, _RESERVED_FOR_LOAD * clock.budget_s)
    clock.reserved_s = timing_s + later_s(other_shapes, searcher)


def later_s(other_shapes: int, searcher: Searcher) -> float:
    """Estimate the time to judge the winner and the reference at other shapes, and to write."""
    return 2 * other_shapes * _judging_s(searcher) + _WRITING_S


def finalists_s(finalists: int, searcher: Searcher, load: Load | None = None) -> float:
    """Estimate the time to measure the finalists, and to compute their reference."""
    row = searcher.baseline.timed_row
    process_s = ((row.load_ms or 0) + 3 * searcher.trials.screening.latency_ms(row)) / 1e3 + 1
    if load:
        process_s += load.process_s(row.latency_ms or 0)
    return (finalists + 1) * _judging_s(searcher) + finalists * _PLANNED_PROCESSES * process_s


def _judging_s(searcher: Searcher) -> float:
    row = searcher.baseline.timed_row
    # A generation's texts take a few steps each, however many tokens are timed.
    steps = min(row.new_tokens or 0, _STEPS_OF_A_TEXT)
    each_ms = row.ttft_ms + steps * (row.tpot_ms or 0) if row.ttft_ms else row.latency_ms
    return ((row.load_ms or 0) + len(searcher.trials.samples) * (each_ms or 0)) / 1e3
