"""Whole searches on the real runtime. They aim at memory, whose winner no timing decides."""

from pathlib import Path

import numpy as np
import pytest

from backbench.backends.onnxruntime.backend import OnnxRuntimeBackend
from backbench.jobs.optimize import acceptance
from shipped import called
from small_models import mlp, normal, samples, save, sqnr_db
from stored_models import MODELS

ORT = ("-t", "ort:cpu")


def test_an_interrupted_search_resumes_and_ships_the_smaller_model(cli, monkeypatch):
    weights = normal(2048, 4096, scale=0.02)
    text = "g (float[rows, 2048] x) => (float[rows, 4096] y) { y = MatMul(x, w) }"
    save("wide.onnx", text, w=weights)
    monkeypatch.setattr(OnnxRuntimeBackend, "settings", lambda *_: [])
    monkeypatch.setattr(acceptance, "_MOST_PROCESSES", 3)
    flags = ("-p", "int4-weights", "--dim", "rows=2,5", "--threads", 1, "--min-cosine", 0.99)
    command = ("optimize", "wide.onnx", *ORT, *flags, "--goal", "memory", "-o", "out", "--json")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(acceptance, "accept", interrupt)
        assert cli(*command).code == 130
    assert not Path("out").exists()
    found = cli(*command).json
    winner, baseline = found["winner"], found["baseline"]
    assert (winner["precision"], winner["stored_weights"]) == ("int4-weights", "int4")
    assert winner["peak_rss_mib"] < baseline["peak_rss_mib"] - 10
    assert winner["speedup_lo"] <= winner["speedup"] <= winner["speedup_hi"]
    assert (found["resumed_trials"], found["search_samples"], found["held_out_samples"]) == (
        2,
        8,
        8,
    )
    assert (winner["accuracy_samples"], winner["processes"]) == (8, 3)
    assert Path(winner["file"]).stat().st_size < weights.nbytes / 5

    x = normal(3, 2048, seed=1)
    ((result,),) = called({Path("out").absolute(): [{"x": x}]})
    assert sqnr_db(result["y"], x.astype(np.float64) @ weights) == pytest.approx(
        winner["sqnr_db"], abs=1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scenarios", *ORT], "takes one model or scenario; found 2"),
        (["stored.onnx", *ORT], "already quantized to int8"),
        (["mlp.onnx", "-t", "npu:emulated"], "`backbench tune` searches it"),
        (["mlp.onnx", "--data", "one", *ORT], "there is one sample to judge"),
    ],
)
def test_what_cannot_be_searched_is_refused_with_the_cause(cli, arguments, message):
    mlp(), MODELS["qdq"].save(), Path("scenarios").mkdir()
    for name in "ab":
        Path("scenarios", f"{name}.toml").write_text('model = "../mlp.onnx"')
    samples("one", x=[normal(1, 8, 64)])
    done = cli("optimize", *arguments, "-o", "out")
    assert done.code == 2
    assert message in " ".join(done.stderr.split())
    assert not Path("out").exists()
