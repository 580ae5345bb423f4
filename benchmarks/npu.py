"""The emulator's speed against ONNX Runtime's, the 1b model, and tuning MiniLM."""

import contextlib
import json
import logging
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from backbench.models import builtin
from benchmarks.common import Finding, backbench, cases


def encoder(folder: Path) -> Iterator[Finding]:
    return _against_float(folder, "text-encoder", "seq=256", 3, pairs=5)


def vae(folder: Path) -> Iterator[Finding]:
    return _against_float(folder, "vae-decoder", "side=64", 4, pairs=1)


def _against_float(folder: Path, name: str, dim: str, most: int, pairs: int) -> Iterator[Finding]:
    def row(target: str, precision: str) -> dict[str, Any]:
        flags = ("--dim", dim, "--quick", "-t", target, "-p", precision, "--save-outputs", "saved")
        return cases(folder, f"builtin:{name}", *flags)[0]

    first, _, peak_gib = _watched(lambda: row("npu:emulated", "int16"))
    floats_ms, emulated_ms = [], [first["emulation_ms"]]
    for pair in range(pairs):
        floats_ms.append(row("onnxruntime:cpu", "fp32")["latency_ms"])
        if pair + 1 < pairs:
            emulated_ms.append(row("npu:emulated", "int16")["emulation_ms"])
    ratio = statistics.median(np.divide(emulated_ms, floats_ms))
    float_ms = statistics.median(floats_ms)
    yield Finding(
        f"int16 {name} at {dim} within {most}× fp32 and 6 GiB",
        f"{ratio:.2f}× ({statistics.median(emulated_ms):.0f} ms against {float_ms:.0f} ms), "
        f"{peak_gib:.1f} GiB with calibration",
        ratio <= most and peak_gib <= 6,
    )
    dual_ms = row("npu:emulated", "dual-int16")["emulation_ms"]
    yield Finding("the same in dual-int16", f"{dual_ms / float_ms:.2f}×", None)
    qdq_ms = _qdq_ms(folder, name, folder / first["outputs_file"], first["threads"])
    yield Finding("ONNX Runtime's own int16 QDQ run", f"{qdq_ms / float_ms:.2f}×", None)


def _qdq_ms(folder: Path, name: str, sample: Path, threads: int) -> float:
    """Time ONNX Runtime's int16 model. Scales don't affect that, so a small sample calibrates."""
    import onnxruntime as ort
    from onnxruntime import quantization

    graph = builtin.build(f"builtin:{name}")
    graph.save(source := folder / "float.onnx")
    with np.load(sample) as stored:
        inputs = {value.name: stored[value.name] for value in graph.outline().graph.input}
    small = iter([{k: v[..., :8, :8] if v.ndim == 4 else v for k, v in inputs.items()}])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> object:
            return next(small, None)

    logging.disable(logging.WARNING)  # the quantizer has a remark on every normalization
    quantization.quantize_static(
        source,
        folder / "qdq.onnx",
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QInt16,
        extra_options={"UseQDQContribOps": True, "ActivationSymmetric": True},
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(folder / "qdq.onnx", options)
    times_ms: list[float] = []
    while len(times_ms) < 2 or sum(times_ms) < 5000:
        started = time.perf_counter()
        session.run(None, inputs)
        times_ms.append(1000 * (time.perf_counter() - started))
    return statistics.median(times_ms[1:])


def action_1b(folder: Path) -> Iterator[Finding]:
    """Run the 1b model with its shipped config, or with the one that QUANT_CONFIG names."""
    other = os.environ.get("QUANT_CONFIG")
    flags = ("-t", "npu:emulated", "-p", "config", *(("--quant-config", other) if other else ()))
    (row,), seconds, peak_gib = _watched(lambda: cases(folder, "action-dit-1b", *flags))
    yield Finding(
        "action-dit-1b with its config within 900 s and 12 GiB",
        f"{seconds:.0f} s, {peak_gib:.1f} GiB, {row['emulation_ms'] / 1000:.1f} s a call, "
        f"cosine {row['cosine']:.6f}",
        seconds <= 900 and peak_gib <= 12,
    )


def tune(folder: Path) -> Iterator[Finding]:
    printed, seconds, _ = _watched(lambda: backbench(folder, "tune", "minilm", "--json"))
    tuned = json.loads(printed)
    cosine = min(row["cosine"] for row in tuned["cases"])
    floats = max(row["float_nodes"] for row in tuned["cases"])
    yield Finding(
        "tune takes MiniLM to 0.999 within 300 s, with at most 20 nodes in float",
        f"cosine {cosine:.6f} in {seconds:.0f} s, with {floats} nodes in float and "
        f"{len(tuned['promotions']) - floats} in dual-int16",
        cosine >= 0.999 and seconds <= 300 and floats <= 20,
    )


def _watched(job: Callable[[], Any]) -> tuple[Any, float, float]:
    """Return a job's result, its seconds, and its processes' peak GiB, polled every 100 ms."""
    peak_bytes, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak_bytes
        while not done.wait(0.1):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak_bytes = max(peak_bytes, sum(child.memory_info().rss for child in children))

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    try:
        return job(), time.perf_counter() - started, peak_bytes / 2**30
    finally:
        done.set()
