"""Finds a model's highest rate with MLPerf LoadGen's Server scenario, without backbench.

    plain_server.py MODEL SAMPLE.npz THREADS BUDGET_MS SECONDS_PER_TRIAL

One thread serves a queue with a plain ONNX Runtime session. The rate is bisected on LoadGen's own
verdict on the p99, which is the one that its FindPeakPerformance mode uses. That mode starts by
doubling the rate, and would spend most of its time on draining overloaded queues.
"""

import json
import queue
import re
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlperf_loadgen as loadgen
import numpy as np
import onnxruntime as ort

_TRIALS = 5
_LEAST_LOAD = 0.4


def model_call(model: str, sample: str, threads: int) -> Callable[[], object]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with np.load(sample) as stored:
        inputs = {port.name: stored[port.name] for port in session.get_inputs()}
    return lambda: session.run(None, inputs)


def mean_call_s(call: Callable[[], object]) -> float:
    times_s: list[float] = []
    while sum(times_s) < 1:
        started = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - started)
    return statistics.mean(times_s[len(times_s) // 2 :])


def summary_of(call: Callable[[], object], settings: Any) -> str:
    """Run one test, and return LoadGen's summary of it."""
    waiting: queue.SimpleQueue[int | None] = queue.SimpleQueue()

    def issue(samples: list[Any]) -> None:
        for sample in samples:
            waiting.put(sample.id)

    def serve() -> None:
        while (query := waiting.get()) is not None:
            call()
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query, 0, 0)])

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    system = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)
    with tempfile.TemporaryDirectory() as folder:
        logs = loadgen.LogSettings()
        logs.log_output.outdir = folder
        logs.enable_trace = False
        loadgen.StartTestWithLogSettings(system, library, settings, logs)
        summary = Path(folder, "mlperf_log_summary.txt").read_text(encoding="utf-8")
    waiting.put(None)
    server.join()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    return summary


def trial(call: Callable[[], object], rate: float, budget_ms: float, seconds: float) -> Any:
    settings = loadgen.TestSettings()
    settings.scenario = loadgen.TestScenario.Server
    settings.mode = loadgen.TestMode.PerformanceOnly
    settings.server_target_qps = rate
    settings.server_target_latency_ns = round(budget_ms * 1e6)
    settings.server_target_latency_percentile = 0.99
    settings.min_duration_ms = round(seconds * 1e3)
    settings.min_query_count = 1
    settings.schedule_rng_seed = round(rate * 1e3)  # no two trials share their luck
    summary = summary_of(call, settings)
    (verdict,) = re.findall(r"Performance constraints satisfied : (\w+)", summary)
    (p99_ns,) = re.findall(r"99\.00 percentile latency \(ns\)\s*: (\d+)", summary)
    return {"rate_per_s": rate, "p99_ms": int(p99_ns) / 1e6, "passes": verdict == "Yes"}


def main(model: str, sample: str, threads: str, budget_ms: str, seconds: str) -> None:
    call = model_call(model, sample, int(threads))
    call_s = mean_call_s(call)
    low, high, trials = _LEAST_LOAD / call_s, 1 / call_s, []
    for _ in range(_TRIALS):
        rate = (low + high) / 2
        trials.append(trial(call, rate, float(budget_ms), float(seconds)))
        low, high = (rate, high) if trials[-1]["passes"] else (low, rate)
    highest = max((one["rate_per_s"] for one in trials if one["passes"]), default=None)
    print(json.dumps({"rate_per_s": highest, "call_ms": call_s * 1e3, "trials": trials}))


if __name__ == "__main__":
    main(*sys.argv[1:])
