"""Checks how often `ab` is wrong or undecided, how long it takes, and whether intervals hold."""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from onnx import TensorProto

from backbench.models.builtin.graph import Builder
from benchmarks import history_coverage, interval_coverage
from benchmarks.common import Finding, backbench, run_here

_LEAST_UNCHANGED = {"identical": 0.95, "identical, under bursts of load": 0.60}
_LEAST_COVERAGE = 0.94
_SLOW_CALL_MS = 2000


def error_rates(folder: Path) -> Iterator[Finding]:
    for found in json.loads(backbench(folder, "ab", "--calibrate", "--json"))["findings"]:
        name, live, replayed = found["condition"], found["live"], found["replayed"]
        rates = [tally["regressed"] / tally["trials"] for tally in (live, replayed)]
        measured = (
            f"{live['regressed']} regressed and {live['unchanged']} unchanged of {live['trials']} "
            f"live, {replayed['regressed']} of {replayed['trials']} replayed, in a median of "
            f"{found['median_s']:.0f} s and at most {found['max_s']:.0f} s; a sequential 5% "
            f"threshold: {found['sequential_alarms']} of {live['trials']}"
        )
        if least := _LEAST_UNCHANGED.get(name):
            met = max(rates) <= 0.01 and live["unchanged"] >= least * live["trials"]
            yield Finding(f"{name}: 1% false alarms, {least:.0%} unchanged", measured, met)
        elif name.startswith("5%"):
            met = min(rates) >= 0.95 and found["median_s"] <= 15
            yield Finding(f"{name}: 95% caught, in a median of 15 s", measured, met)
        else:
            yield Finding(name, measured, None)


def slow_model(folder: Path) -> Iterator[Finding]:
    trial_ms = run_here(_products(folder / "trial.onnx", 4)).latency_ms
    assert trial_ms
    count = round(4 * _SLOW_CALL_MS / trial_ms)
    sides = _products(folder / "base.onnx", count), _products(folder / "head.onnx", 2 * count)
    command = [sys.executable, "-m", "backbench", "ab", *map(str, sides), "--json"]
    started = time.perf_counter()
    done = subprocess.run([*command, "-p", "fp32"], cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    rows = [row for row in json.loads(done.stdout)["comparisons"] if row["metric"] == "latency"]
    cases = "; ".join(
        f"{row['target']} {row['verdict']}, {row['base']:.0f} to {row['head']:.0f} ms, "
        f"{row['processes']} pairs"
        for row in rows
    )
    met = done.returncode == 1 and {row["verdict"] for row in rows} == {"regressed"}
    yield Finding("a 2 s model that doubles fails `ab`", f"{cases}; {seconds:.0f} s in all", met)


def _products(path: Path, count: int) -> Path:
    graph = Builder("products")
    y = x = graph.input("x", TensorProto.FLOAT, [2048, 2048])
    for _ in range(count):
        y = graph.op("", "MatMul", graph.op("", "Sigmoid", graph.op("", "Softmax", y)), x)
    graph.output("y", [2048, 2048])
    graph.save(path)
    return path


def coverage(folder: Path) -> Iterator[Finding]:
    simulations = ("run", interval_coverage.of_run, 3000), ("ab", interval_coverage.of_ab, 300)
    for command, simulate, trials in simulations:
        by_interval = defaultdict(list)
        for machine in interval_coverage.MACHINES:
            for name, hits in simulate(machine, trials).items():
                by_interval[name].append(hits)
        for name, by_machine in by_interval.items():
            overall = statistics.fmean(hit for hits in by_machine for hit in hits)
            # On some machines an early stop is too rare for a share of its own.
            worst = min(statistics.fmean(hits) for hits in by_machine if len(hits) >= trials / 10)
            measured = f"{overall:.1%}, and {worst:.1%} on the worst machine"
            yield Finding(f"{command}, {name}: 94%", measured, worst >= _LEAST_COVERAGE)
    shares = history_coverage.coverage().values()
    measured = f"{statistics.fmean(shares):.1%}, and {min(shares):.1%} on the worst machine"
    yield Finding("compare: 94%", measured, min(shares) >= _LEAST_COVERAGE)
