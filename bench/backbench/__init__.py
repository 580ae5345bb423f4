"""Benchmarks of neural-network inference whose numbers can be trusted.

The public API is what this module exports. Every submodule is private.
"""

from os import PathLike
from typing import TYPE_CHECKING

import backbench_runners  # noqa: F401 - opts out of the runtimes' telemetry
from backbench.errors import BackbenchError

if TYPE_CHECKING:
    import pandas as pd

__version__ = "0.1.0"
__all__ = ["BackbenchError", "__version__", "load"]


def load(path: str | PathLike[str]) -> "pd.DataFrame":
    """Read a run record, or every record in a folder, as a table with one row per case."""
    from pathlib import Path

    from backbench.store.reader import read_runs
    from backbench.store.table import case_table

    return case_table(read_runs(Path(path)))
