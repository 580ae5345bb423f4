"""The case table as a pandas DataFrame."""

from collections.abc import Iterable
from typing import get_args

import pandas as pd

from backbench.store.records import Row, Run

_DTYPES = {float: "float64", int: "Int64", bool: "boolean"}


def case_table(runs: Iterable[Run]) -> pd.DataFrame:
    rows = [case.row.model_dump() for run in runs for case in run.cases]
    dtypes = {
        name: _DTYPES[kind]
        for name, field in Row.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if kind in _DTYPES
    }
    return pd.DataFrame(rows, columns=list(Row.model_fields)).astype(dtypes)
