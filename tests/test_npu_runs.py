"""The emulated NPU as users meet it: rows, reports and `tune`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import backbench
from backbench.errors import BackbenchError
from backbench.npu.device import DeviceProfile
from backbench.npu.promotion import Search
from backbench.npu.records import NodeRecord
from small_models import mlp, mlp_in_numpy, normal, samples, save

NPU = "npu:emulated"


def attention(gate=""):
    """A padding mask as exporters write it, before a softmax."""
    text = """m (float[8, 32] x, float[1, 8] attention_mask) => (float[8, 32] y) {
        q = MatMul(x, w)
        k = Transpose(x)
        scores = MatMul(q, k)
        padding = Sub(one, attention_mask)
        offsets = Mul(padding, lowest)
        masked = Add(scores, offsets)
        weights = Softmax(masked)
        mixed = MatMul(weights, x)
        summed = CumSum(mixed, last)
        y = Tanh(summed)
    }"""
    constants = {"one": np.float32(1), "lowest": np.finfo(np.float32).min, "last": -1}
    save(
        "m.onnx",
        text,
        w=normal(32, 32, scale=0.03),
        **{k: np.array(v) for k, v in constants.items()},
    )
    for folder, count in ("data", 4), ("calibration", 24):
        xs = [normal(8, 32, seed=count + n).clip(-2, 2) for n in range(count)]
        masks = [np.float32([np.arange(8) < 5 + n % 3]) for n in range(count)]
        samples(folder, x=xs, attention_mask=masks)
    Path("m.toml").write_text(
        f'model = "m.onnx"\ndata = "data"\ncalibration = "calibration"\n{gate}'
    )
    return "m.toml"


def test_a_row_is_an_estimate_from_the_device_profile(measure):
    mlp()
    Path("slow.toml").write_text("int8_tops = 1e-3\ncost_16x8 = 3\ncost_16x16 = 7")
    Path("m.toml").write_text(f'model = "mlp.onnx"\ntarget."{NPU}".device_profile = "slow.toml"')
    rows = measure("m.toml", [NPU], ["int8", "int16", "dual-int16"])
    products, others = 2 * 8 * (64 * 128 + 128 * 32), 8 * (128 + 128 + 32)
    assert [row.latency_ms for row in rows] == pytest.approx(
        [(products * cost + others * own) / 1e6 for cost, own in ((1, 1), (3, 3), (7, 3))]
    )
    weights_bytes, live_bytes = 64 * 128 + 128 * 32 + 128 + 32, 2 * 8 * 128
    assert rows[0].device_mem_mib * 2**20 == weights_bytes + live_bytes
    assert rows[0].sqnr_db < rows[1].sqnr_db
    for row in rows:
        assert (row.timing, row.ran_device, row.ran_precision) == (
            "estimated",
            "emulated",
            row.precision,
        )
        assert (row.latency_lo_ms, row.samples, row.load_ms, row.float_nodes) == (
            None,
            None,
            None,
            0,
        )
        assert row.emulation_ms > 0
        with np.load(row.outputs_file) as saved:
            error = np.abs(saved["y"] - mlp_in_numpy(saved["x"])).max()
        assert error == pytest.approx(row.max_abs_err, abs=1e-5)


def test_the_emulator_runs_only_where_it_is_asked_for(plan):
    mlp()
    Path("q.json").write_text("{}")

    def emulated(text="", **flags):
        cases = plan(f'model = "mlp.onnx"\n{text}', **flags).cases
        return [case.precision for case in cases if case.target == NPU]

    assert emulated() == []
    assert emulated(precisions=["int16"]) == ["int16"]
    assert emulated(f'target."{NPU}".quant_config = "q.json"') == ["int8", "int16", "config"]
    assert emulated(quant_config="q.json", precisions=["config"]) == ["config"]
    assert emulated('variant.b.model = "mlp.onnx"', quant_config="q.json").count("config") == 1
    with pytest.raises(BackbenchError, match="`quant_config` belongs in"):
        emulated('target."openvino:cpu".quant_config = "q.json"')
    with pytest.raises(BackbenchError, match=r"gone\.json: no such file"):
        emulated(quant_config="gone.json")


def test_the_report_points_at_the_mask_and_never_prefers_an_estimate(cli):
    floats = dict.fromkeys(("/masked", "/weights", "/<b>gone"), {"qtype": "float32"})  # noqa: RUF024
    config = {"model_config": {"all_node_type": "dual-int16"}, "node_config": floats}
    Path("q.json").write_text(json.dumps(config))
    flags = ("-t", f"{NPU},ort:cpu", "-p", "fp32,int16,config", "--quant-config", "q.json")
    done = cli("run", attention(), *flags, "--quick", "--report", "out")
    assert done.code == 0
    assert "1 of its names match no node" in done.stderr
    assert "use onnxruntime:cpu fp32" in done.stdout
    rows = backbench.load("results").query("target == @NPU").set_index("precision")
    assert rows.status.to_dict() == {"fp32": "skipped", "int16": "inaccurate", "config": "ok"}
    assert rows.float_nodes.dropna().to_dict() == {"int16": 1, "config": 3}
    for text in (
        done.stdout,
        *(Path("out", name).read_text() for name in ("index.html", "report.md")),
    ):
        text = text.replace("\\_", "_")
        assert "/offsets, which follows from attention_mask alone, stretches the range" in text
        assert "In float, with no integer kernel: 1 CumSum (/summed)" in text
        assert "No node matches 1 name in the config" in text
        assert "ms (estimated)" in text
    page = Path("out/index.html").read_text()
    assert "<b>gone" not in page and "&lt;b&gt;gone" in page
    nodes = pd.read_csv("out/nodes.csv").query("case_id.str.contains('int16')")
    worst = nodes.loc[nodes.alone_sqnr_db.idxmin()]
    assert (worst.node, worst.range_from) == ("/weights", "/offsets")
    assert len(list(Path("out/charts").glob("*nodes*"))) == 2


def test_tune_writes_a_config_that_passes(cli, measure):
    done = cli("tune", attention(), "-o", "q.json", "--json")
    assert (done.code, done.json["met"]) == (0, True)
    entries = json.loads(Path("q.json").read_text())["node_config"]
    assert {name for name, one in entries.items() if "float" in one["qtype"]} == {
        "/masked",
        "/weights",
    }
    (row,) = measure("m.toml", [NPU], ["config"], quant_config="q.json")
    assert row.cosine == done.json["cases"][0]["cosine"] >= 0.999


@pytest.mark.parametrize(
    ("gate", "flags"), [("accuracy.min_sqnr_db = 150", ()), ("", ("--max-float", "1"))]
)
def test_tune_says_when_the_gate_cannot_be_met(cli, gate, flags):
    Path("q.json").write_text("an earlier result")
    done = cli("tune", attention(gate), "-o", "q.json", *flags)
    assert done.code == 1
    assert done.stdout.startswith("The gate cannot be met")
    assert Path("q.json").read_text() == "an earlier result"


def test_tune_is_judged_on_samples_that_it_never_saw(cli):
    scenario = attention()
    np.savez("data/loud.npz", x=9 * normal(8, 32), attention_mask=np.ones((1, 8), np.float32))
    done = cli("tune", scenario, "-o", "q.json")
    assert done.code == 1
    assert "passes on the 24 calibration samples, but not on the others" in done.stdout


def test_the_search_takes_the_fewest_and_cheapest():
    left = {"int16": 1, "dual-int16": 0.001, "float16": 0.001, "float32": 0}
    errors = {f"/{n}": 0.002 for n in range(60)} | {"/big": 0.5, "/small": 0.5, "/broken": 40}
    blank = dict.fromkeys(NodeRecord.model_fields) | {"input_types": [], "input_thresholds": []}
    nodes = [
        NodeRecord(
            **blank
            | {"node": name, "op_type": "Add" if name == "/broken" else "MatMul", "unit": "integer"}
            | {"precision": "int16", "weights": 0, "operations": 10**9 if name == "/big" else 10**6}
        )
        for name in errors
    ]

    class Judge:
        def error_alone(self, types):
            return sum(errors[name] * left[kind or "int16"] for name, kind in types.items())

        def passes(self, promotions):
            return self.error_alone(dict.fromkeys(errors) | promotions) < 1

    found = Search(nodes, DeviceProfile(), Judge(), lambda: 0).run()
    assert found == ({"/small": "dual-int16", "/broken": "float16"}, True)
