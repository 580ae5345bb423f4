"""Sets the figures of `backbench run` under arrivals beside theory's, and beside LoadGen's."""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import scipy.stats
from onnx import TensorProto

from backbench.backends.catalog import installed
from backbench.grouping import group_by
from backbench.models import sources
from backbench.models.builtin.graph import Builder
from backbench.models.cache import Cache
from backbench.records.schema import CaseRecord
from backbench.records.store import read_run
from backbench.wording import number
from benchmarks.agreement import MINILM
from benchmarks.arrivals.fixed_service import SERVICE_MS, STALL_MS, FixedServiceRunner
from benchmarks.common import Finding, backbench, output

_TOLERANCE = 0.10
_SAMPLING_S = {0.5: 15, 0.8: 50}
"""By load. The fuller a queue, the more requests its mean wait needs."""
_STALLED_RATE = 500
_BUDGET_CALLS = 10
_SEARCH_S = 6
"""A search outlasts this budget. It gets three processes, or one if that takes over 40 s."""
_TRIAL_S = 15


def _run(folder: Path, lines: list[str], target: str, *flags: object) -> CaseRecord:
    """Run a scenario in fp32, and return its last case: the one with arrivals, if it has any."""
    (folder / "case.toml").write_text("\n".join(lines), encoding="utf-8")
    results = Path(tempfile.mkdtemp(dir=folder))
    backbench(folder, "run", "case.toml", "-t", target, "-p", "fp32", "--results", results, *flags)
    (path,) = results.glob("*.jsonl")
    return max(read_run(path).cases, key=lambda case: case.workload is not None)


def _run_stand_in(folder: Path, device: str, lines: list[str], *flags: object) -> CaseRecord:
    """Run on the stand-in, which only that run finds as a plug-in."""
    package = folder / "site" / "fixed_service-1.0.dist-info"
    package.mkdir(parents=True, exist_ok=True)
    runner = f"{FixedServiceRunner.__module__}:{FixedServiceRunner.__name__}"
    (package / "METADATA").write_text("Name: fixed-service\nVersion: 1.0\n", encoding="utf-8")
    (package / "entry_points.txt").write_text(f"[backbench.runners]\nfixed = {runner}\n", "utf-8")
    paths = package.parent, Path(__file__).parents[2], os.environ.get("PYTHONPATH")
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(map(str, filter(None, paths)))):
        lines = ["model = 'tiny.onnx'", *lines]
        return _run(folder, lines, f"fixed:{device}", "--threads", 1, *flags)


def queueing(folder: Path) -> Iterator[Finding]:
    graph = Builder("tiny")
    x = graph.input("x", TensorProto.FLOAT, [8, 8])
    graph.op("", "MatMul", x, x)
    graph.output("y", [8, 8])
    graph.save(folder / "tiny.onnx")
    for load in _SAMPLING_S:
        yield _mean_wait(folder, load)

    lines = [f"throughput.rate_per_s = {_STALLED_RATE}"]
    row = _run_stand_in(folder, "stalling", lines, "--quick").row
    measured = f"p99 is {number(row.p99_ms)} ms, with one stalled call in {row.samples}"
    met = abs((row.p99_ms or 0) / STALL_MS - 1) <= _TOLERANCE
    yield Finding(f"a stall of {STALL_MS:,} ms shows in p99", row.reason or measured, met)


def _mean_wait(folder: Path, load: float) -> Finding:
    lines = [
        f"throughput.rate_per_s = {load * 1e3 / SERVICE_MS}",
        f"sampling = {{budget_s = {_SAMPLING_S[load]}, tolerance = 0.002}}",
    ]
    case = _run_stand_in(folder, "steady", lines)
    row, target = case.row, f"the mean wait at {load:.0%} load within {_TOLERANCE:.0%} of M/D/1's"
    if row.wait_ms is None or row.service_ms is None:
        return Finding(target, f"there is none: {row.reason}", False)
    theory_ms = load * SERVICE_MS / (2 * (1 - load))
    means_ms = [
        statistics.fmean(ns / 1e6 for block in blocks for ns in block.samples_ns)
        for blocks in group_by(case.blocks, lambda block: block.process).values()
    ]
    ratio, error = row.wait_ms / theory_ms, scipy.stats.sem(means_ms) / theory_ms
    measured = (
        f"{ratio:.3f} (standard error {error:.3f}; {row.wait_ms:.4f} ms against {theory_ms:.4f} "
        f"ms; {row.samples:,} calls of {row.service_ms:.4f} ms in {row.processes} processes)"
    )
    return Finding(target, measured, abs(ratio - 1) <= _TOLERANCE)


def with_loadgen(folder: Path) -> Iterator[Finding]:
    """Use one thread on both sides, which leaves LoadGen a core to issue its queries from."""
    model = sources.open_model(MINILM, folder, Cache(), installed().formats)
    lines = [
        f"model = '{model.path}'",
        "shape_mode = 'dynamic'",  # as in a plain session
        "dims.batch_size = {max = 2, measure = 1}",
        "dims.sequence_length = {max = 16, measure = 8}",
    ]
    on_one_thread = "onnxruntime:cpu", "--threads", 1
    single = _run(folder, lines, *on_one_thread, "--quick", "--save-outputs", "saved").row
    assert single.latency_ms, single.reason
    budget_ms = round(_BUDGET_CALLS * single.latency_ms)
    lines += [
        f"throughput = {{rate_per_s = 'max', max_latency_ms = {budget_ms}}}",
        f"sampling = {{budget_s = {_SEARCH_S}, tolerance = 0.1}}",
    ]
    ours = _run(folder, lines, *on_one_thread).row
    script, sample = Path(__file__).with_name("plain_server.py"), folder / str(single.outputs_file)
    arguments = model.path, sample, single.threads, budget_ms, _TRIAL_S
    theirs = json.loads(output(folder, sys.executable, script, *arguments).splitlines()[-1])

    trials = (f"{trial['rate_per_s']:.0f}/s {trial['p99_ms']:.0f} ms" for trial in theirs["trials"])
    yield Finding("LoadGen's rates and p99s", ", ".join(trials), None)
    target = f"the highest rate on MiniLM within {_TOLERANCE:.0%} of LoadGen's"
    if not (ours.max_rate_per_s and theirs["rate_per_s"]):
        yield Finding(target, ours.reason or "LoadGen passed no rate", False)
        return
    ratio = ours.max_rate_per_s / theirs["rate_per_s"]
    measured = (
        f"{ratio:.3f} ({ours.max_rate_per_s:.1f} per second, with a 95% interval of "
        f"{number(ours.max_rate_lo_per_s)} to {number(ours.max_rate_hi_per_s)}, against "
        f"{theirs['rate_per_s']:.1f}, for a p99 of {budget_ms} ms; "
        f"calls took {number(ours.service_ms)} ms against {number(theirs['call_ms'])} ms)"
    )
    yield Finding(target, measured, abs(ratio - 1) <= _TOLERANCE)
