"""Runs ONNX Runtime and OpenVINO on an emulated Neoverse N1. `nox -s arm` sets that up.

Each answer is compared with NumPy's, or with that of ONNX Runtime in this process. No time counts.
"""

import contextlib
import os
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest

import chained_models
import decoders
import kept_servers
import small_models
from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.jobs.run import Settings, run
from backbench.measure import fork_server
from backbench.models import builtin
from backbench.scenario import selection
from backbench_runners.generation.loop import GENERATED
from backbench_runners.tensor_files import read_tensors

ORT, OPENVINO = TARGETS = ("onnxruntime:cpu", "openvino:cpu")
ENCODER = "builtin:text-encoder?width=64&depth=1&vocab=128"
DECODER = "builtin:decoder?width=64&depth=1&heads=4&kv_heads=2&vocab=128&context=64"
PRECISIONS = {
    "convolutions": ["fp32", "fp16", "bf16", "int8"],
    "transformer": ["fp32", "fp16", "int8", "int8-dynamic", "int8-weights", "int4-weights"],
    "pipeline": ["fp32", "int8"],
    "generation": ["fp32", "int8-weights"],
}
SQNR_DB = {
    "fp32": (100, np.inf),
    "fp16": (40, 85),
    "int8": (22, 60),
    "int8-dynamic": (25, 65),
    "int8-weights": (25, 65),
    "int4-weights": (12, 45),
}
"""The bounds of each precision's error. An answer above the second was not computed in it."""

pytestmark = [pytest.mark.runtime, pytest.mark.timeout(3600)]


def write_scenario(name):
    if name == "convolutions":
        return small_models.inverted_residual()
    if name == "pipeline":
        chained_models.write()
        text = "dims.seq = 4\n" + chained_models.PIPELINE
    elif name == "transformer":
        builtin.build(ENCODER).save(Path("encoder.onnx"))
        text = "model = 'encoder.onnx'\ndims.seq = 8"
    else:
        text = f"model = '{DECODER}'\ngenerate = {{ prompt_tokens = 6, new_tokens = 4 }}"
    Path("case.toml").write_text(text)
    return Path("case.toml")


def on_this_cpu(path, inputs):
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})
    return session.get_outputs()[0].name, outputs[0]


def sqnr_db(name, saved):
    """Compare a case's saved answer with the one that is computed here from its saved inputs."""
    if name == "pipeline":
        prompt, x = saved["prompt"], saved["x"]
        output, expected = "y", chained_models.by_script(prompt, x)[1]
    else:
        path = "encoder.onnx" if name == "transformer" else "inverted_residual.onnx"
        output, expected = on_this_cpu(path, saved)
    noise = np.sum((saved[output].astype(float) - expected) ** 2)
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / max(noise, 1e-30))


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Gives the folder and the record of a model's run on a target, which is made only once."""
    if not (python := os.environ.get("ARM_PYTHON")):
        pytest.fail("ARM_PYTHON names no interpreter; run these tests with `nox -s arm`")
    runs = {}

    def get(name, target):
        if (name, target) not in runs:
            folder = tmp_path_factory.mktemp(name)
            with contextlib.chdir(folder), mock.patch.dict(os.environ), kept_servers.reused():
                del os.environ["PYTEST_CURRENT_TEST"]  # another value would start another server
                chosen = selection.parse(
                    installed(),
                    [str(write_scenario(name))],
                    [target],
                    PRECISIONS[name],
                    pythons=[f"{target}={python}"],
                    threads=1,
                    quick=True,
                )
                settings = Settings(
                    results=folder / "results", limits=Limits(3600), save_outputs=folder / "saved"
                )
                runs[name, target] = folder, run(chosen, settings)
        return runs[name, target]

    with fork_server.preloading():  # imports are slow under emulation, so the runs share them
        yield get


@pytest.fixture
def row_of(measured, target, monkeypatch):
    def get(name, precision):
        folder, record = measured(name, target)
        monkeypatch.chdir(folder)
        return next(case.row for case in record.cases if case.row.precision == precision)

    return get


def arithmetic(target, precision):
    """Name what the products should run in. Only ONNX Runtime rounds beside compressed weights."""
    if precision.endswith("-weights"):
        return "int8" if target == ORT else "fp32"
    return precision.removesuffix("-dynamic")


def for_each(*cases):
    """Parametrize a test by target and case, so that one process makes each model's run."""
    marked = [
        pytest.param(target, name, precision, marks=pytest.mark.xdist_group(f"{target}-{name}"))
        for target in TARGETS
        for name, precision in cases
    ]
    return pytest.mark.parametrize(("target", "name", "precision"), marked)


@for_each(*((name, one) for name, own in PRECISIONS.items() for one in own if one != "bf16"))
def test_the_answer_and_the_read_back(row_of, target, name, precision, record_property):
    row = row_of(name, precision)
    assert row.status in ("ok", "inaccurate") and row.cosine is not None, row.reason
    saved = read_tensors(Path(row.outputs_file))
    if name == "generation":
        found_db = row.sqnr_db  # of the logits, against the reference
        if precision == "fp32":
            tokens = decoders.greedy(DECODER, saved["input_ids"], 4)
            assert saved[GENERATED].ravel().tolist() == tokens
    else:
        found_db = sqnr_db(name, saved)
    share = "" if row.precision_share is None else f" ({row.precision_share:.0%})"
    result = f"{found_db:.0f} dB, ran in {row.ran_precision}{share}"
    record_property("result", f"{target} {name} {precision}: {result}")
    low, high = SQNR_DB[precision]
    assert low < found_db <= high
    assert (row.ran_device, row.ran_precision) == ("cpu", arithmetic(target, precision))
    assert precision.endswith("-weights") or row.precision_share > 0.8
    assert row.device_kind == "emulated" and row.is_software


@for_each(("convolutions", "int8"))
def test_int8_is_made_for_the_workers_cpu(measured, row_of, target, name, precision):
    recipe = row_of(name, precision).recipe
    assert "8-bit weights" in recipe
    assert ("int8 around convolutions" in recipe) == (target == OPENVINO)
    _, record = measured(name, target)
    assert record.header.versions[f"{target} CPU"] == "emulated arm part 0xd0c"


@for_each(("convolutions", "bf16"))
def test_a_precision_that_this_cpu_lacks_is_skipped(row_of, name, precision):
    row = row_of(name, precision)
    assert (row.status, row.reason_code) == ("skipped", "precision_unsupported")
    assert "the CPU lacks bf16" in row.reason
