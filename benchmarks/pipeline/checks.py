"""Runs the shipped `text-to-image` at 64 pixels, in turns with a plain script."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.stats

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.jobs.run import Progress, Settings, run
from backbench.models import builtin
from backbench.records.row import Row
from backbench.records.schema import Selection
from backbench.scenario import loading
from backbench.targets import backend_of
from benchmarks.agreement import PeerTurns
from benchmarks.common import Finding

_SCENARIO = loading.SHIPPED / "text-to-image.toml"
_TOLERANCE = 0.05
_MOST_ERROR = 1e-5
"""Of the largest value. The order of a sum may depend on where its operands lie in memory."""
_IS_SMALL = os.environ.get("PIPELINE_SMALL") == "1"
_LEAST_PAIRS, _BUDGET_S = (1, 0) if _IS_SMALL else (6, 80)
_SPINNING_TURNS = 1 if _IS_SMALL else 10


def check(folder: Path) -> Iterator[Finding]:
    stages = loading.read(_SCENARIO, installed()).scenario.stage
    for stage in stages:
        (folder / stage.name).mkdir()  # each writes its weights beside it
        builtin.build(stage.model).save(folder / stage.name / "model.onnx")
    steps = max(stage.repeat for stage in stages)
    for target in "openvino:cpu", "onnxruntime:cpu":
        row = _quick_run(folder, target)
        pairs: list[tuple[float, float]] = []
        deadline = time.monotonic() + _BUDGET_S
        while len(pairs) < _LEAST_PAIRS or time.monotonic() < deadline:
            with _script(folder, backend_of(target), row, steps) as script:
                ours_ms = _quick_run(folder, target, script).latency_ms
            assert ours_ms
            pairs.append((ours_ms, float(np.median(script.times_ms))))
        yield _same_outputs(folder, row)
        measured, ratio = _ratio(pairs)
        wanted = f"a pipeline's latency is within {_TOLERANCE:.0%} of a plain script's on {target}"
        yield Finding(wanted, measured, abs(ratio - 1) <= _TOLERANCE)
    yield _cost_of_spinning(folder, row, steps)


def _quick_run(folder: Path, target: str, progress: Progress | None = None) -> Row:
    selection = Selection(
        scenarios=[str(_SCENARIO)],
        targets=[target],
        precisions=["fp32"],
        dims={"side": [8]},
        quick=True,
    )
    saved = None if progress else folder / "saved"
    settings = Settings(results=folder / "results", limits=Limits(), save_outputs=saved)
    (row,) = run(selection, settings, progress).rows
    if row.status != "ok":
        sys.exit(f"{row.case_id}: {row.reason}")
    return row


@contextlib.contextmanager
def _script(folder: Path, runtime: str, row: Row, steps: int) -> Iterator[PeerTurns]:
    """Start the script on the sample and the threads of an earlier run."""
    script = Path(__file__).with_name("plain_chain.py")
    arguments = script, runtime, folder / str(row.outputs_file), row.threads, steps
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder
    ) as process:
        try:
            yield PeerTurns(process)
        finally:
            process.kill()


def _same_outputs(folder: Path, row: Row) -> Finding:
    with np.load(folder / str(row.outputs_file)) as saved:
        ours, theirs = saved["image"], np.load(folder / "image.npy")
    error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    measured = f"they differ by {error:.1e} of the largest value" if error else "bit for bit"
    wanted = f"a pipeline's outputs equal a plain script's on {row.target}"
    return Finding(wanted, measured, ours.shape == theirs.shape and error <= _MOST_ERROR)


def _cost_of_spinning(folder: Path, row: Row, steps: int) -> Finding:
    with (
        _script(folder, "spinning", row, steps) as spinning,
        _script(folder, "onnxruntime", row, steps) as stopping,
    ):
        pairs = [
            (float(np.median(spinning.take_turn())), float(np.median(stopping.take_turn())))
            for _ in range(_SPINNING_TURNS)
        ]
    name = "the script with ONNX Runtime's idle threads spinning, over the same with them stopped"
    return Finding(name, _ratio(pairs)[0], None)


def _ratio(pairs: list[tuple[float, float]]) -> tuple[str, float]:
    first, second = zip(*pairs, strict=True)
    logs = np.log(first) - np.log(second)
    ratio = float(np.exp(np.median(logs)))
    low, high = np.exp(scipy.stats.quantile_test(logs).confidence_interval())
    times = f"{np.median(first):.1f} ms against {np.median(second):.1f} ms, {len(pairs)} pairs"
    return f"{ratio:.3f} (95% interval {low:.3f} to {high:.3f}; {times})", ratio
