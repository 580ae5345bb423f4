"""The case table and the node table, as pandas DataFrames."""

from collections.abc import Iterable
from typing import Any, get_args

import pandas as pd
from pydantic import BaseModel

from backbench.npu.records import NodeRecord
from backbench.store.records import Row, Run

_DTYPES = {float: "float64", int: "Int64", bool: "boolean"}


def case_table(runs: Iterable[Run]) -> pd.DataFrame:
    return _frame([case.row.model_dump() for run in runs for case in run.cases], Row)


def node_table(runs: Iterable[Run]) -> pd.DataFrame:
    """A row for each node of each emulated case. A list is joined with spaces."""
    rows = [
        {"run_id": case.row.run_id, "case_id": case.row.case_id} | node.model_dump()
        for run in runs
        for case in run.cases
        for node in (case.emulation.nodes if case.emulation else [])
    ]
    for row in rows:
        for key in "input_types", "input_thresholds":
            row[key] = " ".join("none" if item is None else str(item) for item in row[key])
    return _frame(rows, NodeRecord, "run_id", "case_id")


def _frame(rows: list[dict[str, Any]], record: type[BaseModel], *keys: str) -> pd.DataFrame:
    dtypes = {
        name: _DTYPES[kind]
        for name, field in record.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if kind in _DTYPES
    }
    return pd.DataFrame(rows, columns=[*keys, *record.model_fields]).astype(dtypes)
