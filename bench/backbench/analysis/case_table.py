"""Builds the case table as a pandas DataFrame. docs/reference/fields.md describes its columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import get_args

import pandas as pd

from backbench.analysis import rankings
from backbench.records.row import Row
from backbench.records.schema import Run

_DTYPES = {float: "float64", int: "Int64", bool: "boolean"}
_SPEEDUP = ["speedup", "speedup_lo", "speedup_hi"]


def case_table(runs: Iterable[Run]) -> pd.DataFrame:
    dtypes = {
        name: _DTYPES[annotation]
        for name, field in Row.model_fields.items()
        for annotation in (field.annotation, *get_args(field.annotation))
        if annotation in _DTYPES
    }
    rows = [row.model_dump() for run in runs for row in run.rows]
    # `astype` stores each column apart. With over 100 such, pandas warns whoever adds one more.
    return pd.DataFrame(rows, columns=list(Row.model_fields)).astype(dtypes).copy()


def annotated_table(runs: Sequence[Run]) -> pd.DataFrame:
    """Return the case table with each run's date and commit, and each case's speed-up."""
    columns = ["started", "commit", *_SPEEDUP, "speedup_over"]
    added = pd.DataFrame(_annotations(runs), columns=columns)
    added["started"] = pd.to_datetime(added["started"], utc=True, format="ISO8601", errors="coerce")
    return case_table(runs).join(added.astype(dict.fromkeys(_SPEEDUP, "float64")))


def _annotations(runs: Sequence[Run]) -> Iterator[tuple[str | float | None, ...]]:
    for run in runs:
        gains = {
            case.row.case_id: (
                *astuple(case.over_baseline.ratio),
                case.over_baseline.baseline.case_id,
            )
            for results in rankings.by_model([run], rankings.Constraints())
            for case in results.ranked_cases
            if case.over_baseline
        }
        for row in run.rows:
            yield run.header.started, run.header.commit, *gains.get(row.case_id, [None] * 4)
