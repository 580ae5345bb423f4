"""Checks how much of a call `profile` maps, which operator `ab` names, and `inspect`'s cost."""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from backbench.models import builtin, weights
from benchmarks.common import Finding, backbench, cost

_PROFILED = {
    "vae-decoder": ["--dim", "side=8"],
    "text-encoder": ["--dim", "seq=128"],
    "action-dit-170m": [],
    "minilm": ["--dim", "seq=64"],
}
_TRIALS = 20
_STATEMENT = (
    'tensor c_# = const()[name = tensor("c_#"), val = tensor([1, 1])]; '
    'tensor w_# = const()[name = tensor("w_#"), val = tensor(BLOBFILE(path = '
    'tensor("@model_path/weights/weight.bin"), offset = tensor(64)))]; '
    'tensor y_# = conv(dilations = c_#, strides = c_#, weight = w_#, x = x)[name = tensor("y_#")]; '
)


def coverage(folder: Path) -> Iterator[Finding]:
    for name, shape in _PROFILED.items():
        flags = ("-t", "onnxruntime:cpu,openvino:cpu", "-p", "fp32", "--no-roofline", "--json")
        for case in json.loads(backbench(folder, "profile", name, *shape, *flags))["profiles"]:
            ratio = case["total_ms"] / case["latency_ms"]
            yield Finding(
                f"{case['case_id']}: 95% mapped, and a sum within 10%",
                f"{case['mapped_share']:.1%} mapped, {ratio:.3f} of {case['latency_ms']:.1f} ms",
                case["mapped_share"] >= 0.95 and abs(ratio - 1) <= 0.1,
            )


def slowed_operator(folder: Path) -> Iterator[Finding]:
    """Give one of twelve like convolutions a 5x5 kernel, and see whether `ab` names it."""
    draw, named = random.Random(0), 0
    _convolutions(folder / "base.onnx", None)
    for trial in range(_TRIALS):
        _convolutions(folder / "head.onnx", slowed := draw.randrange(12))
        target = ("onnxruntime:cpu", "openvino:cpu")[trial % 2]
        flags = ("-t", target, "-p", "fp32", "--json")
        command = ("backbench", "ab", "base.onnx", "head.onnx", *flags)
        done = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True)
        found = [op for c in json.loads(done.stdout)["comparisons"] for op in c["operators"]]
        named += [op["node"] for op in found[:1]] == [f"/blocks.{slowed}/Conv"]
    yield Finding(
        "the slowed operator is named first in 19 of 20", f"{named} of {_TRIALS}", named >= 19
    )


def _convolutions(path: Path, slowed: int | None) -> None:
    nodes, stored, shape = [], [], [1, 64, 48, 48]
    for at in range(12):
        side = 5 if at == slowed else 3
        values = np.random.default_rng(at).normal(0, 0.18 / side, (64, 64, side, side))
        stored.append(numpy_helper.from_array(values.astype(np.float32), f"w{at}"))
        name, pads = f"/blocks.{at}", [side // 2] * 4
        nodes.append(
            helper.make_node("Conv", [f"x{at}", f"w{at}"], [f"c{at}"], f"{name}/Conv", pads=pads)
        )
        nodes.append(helper.make_node("Relu", [f"c{at}"], [f"x{at + 1}"], f"{name}/Relu"))
    ends = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shape)] for n in ("x0", "x12")
    )
    graph = helper.make_graph(nodes, "convolutions", next(ends), next(ends), stored)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path
    )


def inspection(folder: Path) -> Iterator[Finding]:
    """Time `inspect` on the MIL text that MIL_FILE names, or else on one that is like it."""
    if name := os.environ.get("MIL_FILE"):
        text = Path(name).read_text(encoding="utf-8")
    else:
        body = "".join(_STATEMENT.replace("#", str(at)) for at in range(2**20 // len(_STATEMENT)))
        text = f"program(1.0) {{ func main(tensor x) {{ {body}}} -> (y_0); }}"
    parts = re.fullmatch(r"(.*?func [^{]*\{)(.*)(\} -> .*)", text, re.S)
    assert parts
    seconds = []
    for copies in 1, 10:
        (folder / "model.mil").write_text(parts[1] + parts[2] * copies + parts[3], encoding="utf-8")
        times = timeit.repeat(lambda: backbench(folder, "inspect", "model.mil"), number=1, repeat=3)
        seconds.append(statistics.median(times))
    yield Finding(f"{len(text) / 1e6:.1f} MB of MIL in 2 s", f"{seconds[0]:.2f} s", seconds[0] <= 2)
    ratio = seconds[1] / seconds[0]
    yield Finding("ten times as much in twelve times as long", f"{ratio:.1f} times", ratio <= 12)

    model = builtin.build("builtin:action-dit-1b").outline()
    end = 0
    for tensor in model.graph.initializer:
        end = weights.refer(tensor, end, weights.byte_size(tensor))
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    with (folder / weights.WEIGHTS_FILE).open("wb") as file:
        file.truncate(end)  # all zeros, which would fill the memory all the same
    _, peak_mib = cost(folder, "inspect", "large.onnx")
    met = peak_mib < end / 2**20 / 10
    yield Finding(
        f"a model of {end / 1e9:.1f} GB is not loaded", f"a peak of {peak_mib:.0f} MiB", met
    )
