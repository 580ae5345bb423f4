"""Compares backbench's median with other tools', on the same model, inputs and threads."""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
import scipy.stats

from backbench import machine
from backbench.backends.catalog import installed
from backbench.jobs.run import Progress
from backbench.models import builtin, sources
from backbench.models.cache import Cache
from backbench.models.model import Model
from backbench.records.row import Row
from benchmarks.common import Finding, cases, output, run_here

MINILM = "hf://Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9/onnx/model.onnx"
Pair = Callable[[Model, Row], tuple[float | None, float]]
"""Times a model both ways, given the row of an earlier run: backbench first, then the other."""


def _quick_run(folder: Path, target: str) -> Row:
    """Return the run's last case, which is the one under load if there is any."""
    flags = ("--quick", "-t", target, "-p", "fp32", "--save-outputs", "saved")
    return Row(**cases(folder, "case.toml", *flags)[-1])


def _benchmark_app(folder: Path, model: Model, row: Row, *flags: object) -> str:
    names = [tensor.name for tensor in model.inputs]
    with np.load(folder / str(row.outputs_file)) as stored:
        for name in names:
            np.save(folder / name, stored[name])
        shapes = ",".join(f"{name}{list(stored[name].shape)}" for name in names)
    return output(
        folder,
        *(Path(sys.executable).with_name("benchmark_app"), "-m", model.path, "-d", "CPU", *flags),
        *("-infer_precision", "f32", "-shape", shapes.replace(" ", "")),
        *("-i", ",".join(f"{name}:{name}.npy" for name in names)),
    )


def with_benchmark_app(folder: Path) -> Iterator[Finding]:
    def pair(model: Model, row: Row) -> tuple[float | None, float]:
        ours_ms = _quick_run(folder, "openvino:cpu").latency_ms
        flags = ("-hint", "none", "-nstreams", 1, "-api", "sync", "-nthreads", row.threads)
        printed = _benchmark_app(folder, model, row, *flags, "-t", 1)
        return ours_ms, float(re.findall(r"Median:\s+([\d.]+) ms", printed)[0])

    return _compare(folder, "benchmark_app", pair, 30, "openvino:cpu", "shape_mode = 'static'")


def under_load(folder: Path) -> Iterator[Finding]:
    """Compare the wall time per item, with as many requests as benchmark_app chooses."""
    requests = machine.usable_cores()

    def pair(model: Model, row: Row) -> tuple[float | None, float]:
        ours = _quick_run(folder, "openvino:cpu").throughput_per_s
        printed = _benchmark_app(folder, model, row, "-hint", "throughput", "-t", 2)
        if f"{requests} inference requests" not in printed:
            sys.exit(f"benchmark_app did not choose {requests} requests:\n{printed}")
        assert ours
        return 1e3 / ours, 1e3 / float(re.findall(r"Throughput:\s+([\d.]+) FPS", printed)[0])

    setting = f"throughput.requests = {requests}"
    name = "benchmark_app -hint throughput"
    return _compare(folder, name, pair, 12, "openvino:cpu", setting, tolerance=0.05)


class PeerTurns(Progress):
    """Takes a turn before each of backbench's rounds, while backbench's workers are suspended."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self.times_ms: list[float] = []
        self.take_turn()

    def activity(self, text: str) -> None:
        if text.startswith("timing round"):
            self.times_ms += self.take_turn()

    def take_turn(self) -> list[float]:
        assert self._process.stdin and self._process.stdout
        psutil.Process(self._process.pid).resume()
        self._process.stdin.write(b"\n")
        times_ms = list(map(float, self._process.stdout.readline().split()))
        psutil.Process(self._process.pid).suspend()
        return times_ms


def with_bare_loop(folder: Path) -> Iterator[Finding]:
    def pair(model: Model, row: Row) -> tuple[float | None, float]:
        script = Path(__file__).with_name("bare_loop.py")
        arguments = (script, model.path, folder / str(row.outputs_file), row.threads)
        command = [sys.executable, *map(str, arguments)]
        with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                peer = PeerTurns(process)
                ours_ms = run_here(folder / "case.toml", peer).latency_ms
            finally:
                process.kill()
        return ours_ms, float(np.median(peer.times_ms))

    # A plain session leaves the dimensions free, which is what dynamic mode does.
    name = "a bare ONNX Runtime loop"
    return _compare(folder, name, pair, 60, "onnxruntime:cpu", "shape_mode = 'dynamic'")


def _compare(
    folder: Path,
    name: str,
    pair: Pair,
    pairs: int,
    target: str,
    setting: str,
    tolerance: float = 0.03,
) -> Iterator[Finding]:
    builtin.build("builtin:vae-decoder").save(vae := folder / "vae.onnx")
    for label, source, sizes in (
        ("MiniLM, 64 tokens", MINILM, {"batch_size": 1, "sequence_length": 64}),
        ("VAE, latent 8", str(vae), {"height": 8, "width": 8}),
    ):
        model = sources.open_model(source, folder, Cache(), installed().formats)
        dims = (f"dims.{dim} = {{max = {2 * n}, measure = {n}}}" for dim, n in sizes.items())
        lines = [f"model = '{model.path}'", setting, *dims]
        (folder / "case.toml").write_text("\n".join(lines), encoding="utf-8")
        row = _quick_run(folder, target)
        ours, theirs = zip(*(pair(model, row) for _ in range(pairs)), strict=True)
        logs = np.log(ours) - np.log(theirs)
        ratio = np.exp(np.median(logs))
        low, high = np.exp(scipy.stats.quantile_test(logs).confidence_interval())
        measured = (
            f"{ratio:.3f} (95% interval {low:.3f} to {high:.3f}; "
            f"{np.median(ours):.2f} ms against {np.median(theirs):.2f} ms, {pairs} pairs)"
        )
        met = bool(abs(ratio - 1) <= tolerance)
        yield Finding(f"within {tolerance:.0%} of {name} on {label}", measured, met)
