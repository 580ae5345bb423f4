"""Benchmarks of neural-network inference whose numbers can be trusted.

The public API is what this module and `backbench.plugin` export. The rest is private.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import backbench_runners  # noqa: F401 - opts out of the runtimes' telemetry
from backbench.errors import BackbenchError
from backbench.version import VERSION

if TYPE_CHECKING:
    import onnx
    import pandas as pd

    _Model: TypeAlias = str | PathLike[str] | onnx.ModelProto

__version__ = VERSION
__all__ = ["BackbenchError", "__version__", "load", "run"]


def load(path: str | PathLike[str]) -> "pd.DataFrame":
    """Read a run record, or every record in a folder, as a table with one row per case."""
    from backbench.analysis.case_table import annotated_table
    from backbench.records.store import read_runs

    return annotated_table(read_runs(Path(path)))


def run(
    model_or_scenario: "_Model | Sequence[_Model]",
    *,
    reference: "_Model | None" = None,
    targets: str | Sequence[str] | None = None,
    precisions: str | Sequence[str] | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    prompt_tokens: int | Sequence[int] | None = None,
    new_tokens: int | Sequence[int] | None = None,
    threads: int | None = None,
    quick: bool = False,
    timeout_s: float = 900,
    memory_limit_mib: float | None = None,
    results: str | PathLike[str] = "results",
    data: str | PathLike[str] | None = None,
    calibration: str | PathLike[str] | None = None,
    samples: int | None = None,
    task: str | None = None,
    input: str | Sequence[str] | None = None,
    label: str | None = None,
    processor: str | PathLike[str] | None = None,
    max_drop: float | str | None = None,
    metric: str | None = None,
) -> "pd.DataFrame":
    """Measure as `backbench run` does, and return the table that `load` gives for the run.

    A case that fails or misses its gate is a row with that status. Bad input, and a run in
    which every case is skipped, raise `BackbenchError`.
    """
    arguments = dict(locals())  # first, while the parameters are the only locals
    from backbench.jobs.scripted_run import run_from_script

    return load(run_from_script(arguments.pop("model_or_scenario"), arguments).path)
