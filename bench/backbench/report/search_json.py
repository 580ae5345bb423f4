"""A search's result as JSON. docs/reference/json.md describes its fields."""

from pathlib import Path
from typing import Any

from backbench.analysis import settling
from backbench.records.searches import Result, Search

_FACTS = {
    "goal",
    "speedup_of",
    "rejected",
    "calibration_samples",
    "search_samples",
    "held_out_samples",
    "seconds",
    "budget_s",
    "out_of_time",
    "left_out",
    "resumed_trials",
}


def as_json(search: Search, file: Path | None = None) -> dict[str, Any]:
    row = search.winner.case.row
    winner = as_row(search.winner) | {
        "is_settled": settling.is_settled(row),
        "samples_to_settle": settling.samples_to_settle(row),
    }
    return {
        "winner": winner | {"file": str(file)} if file else winner,
        "front": list(map(as_row, search.front)),
        "baseline": as_row(search.baseline),
        "finalists": list(map(as_row, search.finalists)),
        "tried": [as_row(result, is_provisional=True) for result in search.tried],
        "other_shapes": [case.row.model_dump() for case in search.other_shapes],
        **search.model_dump(include=_FACTS),
        **search.header.model_dump(include={"machine", "versions"}),
    }


def as_row(result: Result, is_provisional: bool = False) -> dict[str, Any]:
    """Give a row of the case table, with what the search adds to it."""
    added = result.model_dump(exclude={"case"}) | {"settings": result.case.settings}
    return result.case.row.model_dump() | added | {"is_provisional": is_provisional}
