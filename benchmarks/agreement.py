"""backbench's median against other stopwatches, on the same model, inputs and threads."""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

from backbench.models import sources, workloads
from backbench.models.cache import Cache
from benchmarks.common import Finding, cases, output

_PAIRS = 30
_SECONDS = 1

Row = dict[str, Any]
Peer = Callable[[Path, Row], float]


def with_benchmark_app(folder: Path) -> Iterator[Finding]:
    def peer(model: Path, row: Row) -> float:
        names = [one.name for one in sources.open_model(str(model), folder, Cache()).inputs]
        with np.load(folder / row["outputs_file"]) as stored:
            for name in names:
                np.save(folder / name, stored[name])
            shapes = ",".join(f"{name}{list(stored[name].shape)}" for name in names)
        printed = output(
            folder,
            *(Path(sys.executable).with_name("benchmark_app"), "-m", model, "-d", "CPU"),
            *(
                "-hint",
                "none",
                "-nstreams",
                1,
                "-api",
                "sync",
                "-infer_precision",
                "f32",
                "-t",
                _SECONDS,
            ),
            *("-nthreads", row["threads"], "-shape", shapes.replace(" ", "")),
            *("-i", ",".join(f"{name}:{name}.npy" for name in names)),
        )
        return float(re.findall(r"Median:\s+([\d.]+) ms", printed)[0])

    return _compare(folder, "benchmark_app", peer, "openvino:cpu", "static")


def with_bare_loop(folder: Path) -> Iterator[Finding]:
    def peer(model: Path, row: Row) -> float:
        script = Path(__file__).with_name("bare_loop.py")
        arguments = (model, row["outputs_file"], row["threads"], _SECONDS)
        return float(output(folder, sys.executable, script, *arguments))

    # A plain session leaves the dimensions free, which is what dynamic mode does.
    return _compare(folder, "a bare InferenceSession.run loop", peer, "onnxruntime:cpu", "dynamic")


def _compare(folder: Path, name: str, peer: Peer, target: str, mode: str) -> Iterator[Finding]:
    minilm = sources.open_model("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", folder, Cache())
    assert minilm.path
    workloads.build("builtin:vae-decoder").save(vae := folder / "vae.onnx")
    for label, model, sizes in (
        ("MiniLM, 64 tokens", minilm.path, {"batch_size": 1, "sequence_length": 64}),
        ("VAE, latent 8", vae, {"height": 8, "width": 8}),
    ):
        dims = (f"dims.{dim} = {{max = {2 * n}, measure = {n}}}" for dim, n in sizes.items())
        lines = [f"model = '{model}'", f"shape_mode = '{mode}'", *dims]
        (folder / "case.toml").write_text("\n".join(lines), encoding="utf-8")
        flags = ("case.toml", "--quick", "-t", target, "-p", "fp32", "--save-outputs", "saved")
        ours, theirs = [], []
        for _ in range(_PAIRS):
            (row,) = cases(folder, *flags)
            ours.append(row["latency_ms"])
            theirs.append(peer(model, row))
        logs = np.log(ours) - np.log(theirs)
        ratio = np.exp(np.median(logs))
        low, high = np.exp(scipy.stats.quantile_test(logs).confidence_interval())
        measured = (
            f"{ratio:.3f} (95% interval {low:.3f} to {high:.3f}; "
            f"{np.median(ours):.2f} ms against {np.median(theirs):.2f} ms, {_PAIRS} pairs)"
        )
        yield Finding(f"within 3% of {name} on {label}", measured, bool(abs(ratio - 1) <= 0.03))
