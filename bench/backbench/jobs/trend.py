"""Finds the change points in a history, and charts it."""

import gc
from pathlib import Path

from backbench.analysis.trend import Series, analyse
from backbench.errors import BackbenchError
from backbench.files import require_writable
from backbench.records import history, store
from backbench.records.metrics import Thresholds
from backbench.report import trend as trend_report


def trend(
    folders: list[Path], match: str, thresholds: Thresholds, output: Path
) -> tuple[list[Series], Path]:
    """Return the series of the cases that fit `match`, and the path of their page."""
    require_writable(output)
    for folder in folders:
        store.require_any(folder)
    was_collecting = gc.isenabled()
    gc.disable()  # it would walk the growing history again and again, and find nothing
    try:
        if not (series := analyse(history.read(folders), match, thresholds)):
            like = f" like {match!r}" if match else ""
            raise BackbenchError(f"no run has measured a case{like}")
        return series, trend_report.write(series, output)
    finally:
        if was_collecting:
            gc.enable()
