"""Finds where the default suite's time goes once the cache is warm."""

import contextlib
import io
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from backbench.cli.app import app
from backbench.measure.worker import Worker
from benchmarks.common import Finding

_CALLS, _REST = "model calls", "planning, comparing outputs and the report"
_PURPOSES = {
    **dict.fromkeys(("infer", "warm", "take_turn"), _CALLS),
    **dict.fromkeys(("starting", "open"), "starting processes"),
    "load": "loading models",
    "placement": "reading back what ran",
}


def shares(folder: Path) -> Iterator[Finding]:
    """Run the suite again in this folder, and add up the waits for workers by their purpose."""
    spent, reply = Counter[str](), Worker._reply

    def timed_reply(worker: Worker[Any], step: str, timeout_s: float) -> Any:
        started = time.perf_counter()
        try:
            return reply(worker, step, timeout_s)
        finally:
            is_anchor = "anchor" in worker.service_name
            purpose = "the anchor" if is_anchor else _PURPOSES.get(step, _REST)
            spent[purpose] += round(1e6 * (time.perf_counter() - started))

    started = time.perf_counter()
    with (
        mock.patch.object(Worker, "_reply", timed_reply),
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        app(["run", "--report", "reports"], standalone_mode=False)
    total_us = round(1e6 * (time.perf_counter() - started))
    spent[_REST] += total_us - spent.total()
    other = 1 - spent.pop(_CALLS) / total_us
    parts = "; ".join(f"{name} {us / total_us:.1%}" for name, us in spent.most_common())
    measured = f"{other:.1%} of {total_us / 1e6:.0f} s ({parts})"
    yield Finding("under 15% of a warm suite outside model calls", measured, other < 0.15)
