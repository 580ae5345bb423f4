"""Searches a pipeline on the real runtimes, and runs what is shipped."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import chained_models
from backbench.backends.candidates import Candidate, Setting
from backbench.jobs.optimize import acceptance
from backbench.jobs.optimize.part_search import PartSearcher
from chained_models import DECODE, DENOISE, ENCODE, PIPELINE
from shipped import called, fp32, ship
from small_models import normal, sqnr_db

ORT, OV = "onnxruntime:cpu", "openvino:cpu"


def test_the_shipped_script_and_scenario_repeat_what_was_measured(cli):
    chained_models.write()
    top = 'dims.seq.measure = [3, 5]\ninputs.x.shape = [1, "seq", 16]\naccuracy.min_cosine = 0.9\n'
    Path("p.toml").write_text(top + PIPELINE)
    unplanned = Setting(name="unplanned", options={"enable_mem_pattern": "0"})
    dynamic = Candidate(target=ORT, precision="int8-dynamic").with_setting(unplanned)
    mixed = fp32().with_part("denoise", dynamic).with_part("decode", fp32(OV))
    (one,) = ship("p.toml", ("out", mixed), threads=1)
    assert one.winner.row.precision == "mixed"
    (results,) = called({Path("out").absolute(): [inputs for inputs, _ in one.calls]})
    assert len(results) == 2
    for result, (inputs, measured) in zip(results, one.calls, strict=True):
        np.testing.assert_array_equal(result["y"], measured["y"])
        assert 10 < sqnr_db(result["y"], chained_models.by_script(**inputs)[1]) < 80

    stages = tomllib.loads(Path("out/scenario.toml").read_text())["stage"]
    assert [stage.get("options") for stage in stages] == [None, unplanned.options, None]
    rows = cli("run", "out/scenario.toml", "--quick", "--json").json["cases"]
    assert [(row["precision"], row["status"], row["required"]) for row in rows] == [
        ("mixed", "ok", True)
    ]
    assert 10 < rows[0]["sqnr_db"] < 80  # against the original, and not against itself


def test_a_search_converts_the_large_stage_and_keeps_a_pinned_one(cli, monkeypatch):
    chained_models.write()
    chained_models.save(
        "decode",
        "(float[1, n, 16] z) => (float[1, n, 4096] y)",
        "h = MatMul(z, v) y = MatMul(h, w)",
        v=(16, 2048),
        w=(2048, 4096),
    )
    pinned = ENCODE + 'precision = "fp32"\n' + DENOISE + DECODE
    Path("p.toml").write_text('inputs.x.shape = [1, "seq", 16]\ndims.seq.measure = [2]\n' + pinned)
    monkeypatch.setattr(PartSearcher, "_with_settings", lambda *_: [])
    monkeypatch.setattr(acceptance, "_MOST_PROCESSES", 3)
    flags = ("-p", "int4-weights", "--threads", 1, "--min-cosine", 0.95, "--goal", "memory")
    winner = cli("optimize", "p.toml", "-t", ORT, *flags, "-o", "out", "--json").json["winner"]
    assert winner["precision"] == "mixed"
    encode, denoise, decode = winner["parts"]
    assert [part["precision"] for part in winner["parts"]] == ["fp32", "fp32", "int4-weights"]
    assert "the scenario sets" in encode["reason"] and "too small" in denoise["reason"]
    assert decode["share"] > 0.99
    assert "decode" in Path("out/report/report.md").read_text()
    inputs = {"prompt": normal(1, 2, 8), "x": normal(1, 2, 16, seed=1)}
    ((result,),) = called({Path("out").absolute(): [inputs]})
    expected = chained_models.by_script(**inputs)[1]
    assert sqnr_db(result["y"], expected) == pytest.approx(winner["sqnr_db"], abs=4)


def test_an_emulated_stage_is_refused(cli):
    chained_models.write()
    Path("p.toml").write_text(ENCODE + DENOISE + 'target = "npu:emulated"\n' + DECODE)
    done = cli("optimize", "p.toml", "-o", "out")
    assert done.code == 2
    assert "stage 'denoise': npu:emulated is emulated" in " ".join(done.stderr.split())
