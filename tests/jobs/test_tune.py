"""`backbench tune`."""

import json
from pathlib import Path

import numpy as np
import pytest

from npu_programs import attention, compile_in_this_process
from small_models import normal

NPU = "npu:emulated"


def test_tune_writes_a_config_that_passes(cli, measure, monkeypatch):
    done = cli("tune", attention(), "-o", "q.json", "--json")
    assert (done.code, done.json["met"]) == (0, True)
    entries = json.loads(Path("q.json").read_text())["node_config"]
    assert {name for name, rule in entries.items() if "float" in rule["qtype"]} == {
        "/masked",
        "/weights",
    }
    compile_in_this_process(monkeypatch)
    (row,) = measure("m.toml", [NPU], ["config"], quant_config="q.json")
    assert row.cosine == done.json["cases"][0]["cosine"] >= 0.999


@pytest.mark.parametrize(
    ("gate", "flags"), [("accuracy.min_sqnr_db = 150", ()), ("", ("--max-float", "1"))]
)
def test_tune_says_when_the_gate_cannot_be_met(cli, monkeypatch, gate, flags):
    compile_in_this_process(monkeypatch)
    Path("q.json").write_text("an earlier result")
    done = cli("tune", attention(gate), "-o", "q.json", *flags)
    assert done.code == 1
    assert done.stdout.startswith("The gate cannot be met")
    assert Path("q.json").read_text() == "an earlier result"


def test_tune_is_judged_on_samples_that_it_never_saw(cli, monkeypatch):
    compile_in_this_process(monkeypatch)
    scenario = attention()
    np.savez("data/loud.npz", x=9 * normal(8, 32), attention_mask=np.ones((1, 8), np.float32))
    done = cli("tune", scenario, "-o", "q.json")
    assert done.code == 1
    said = " ".join(done.stdout.split())
    assert "passes on the 24 calibration samples, but not on the others" in said
