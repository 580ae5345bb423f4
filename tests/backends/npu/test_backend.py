"""The emulated NPU as users meet it: which cases there are, their rows and the report."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import backbench
from backbench.errors import BackbenchError
from npu_programs import attention, compile_in_this_process
from small_models import mlp, mlp_in_numpy

NPU = "npu:emulated"


def test_a_row_is_an_estimate_from_the_device_profile(measure, monkeypatch):
    compile_in_this_process(monkeypatch)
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


def test_the_report_points_at_the_mask_and_never_prefers_an_estimate(cli, monkeypatch):
    compile_in_this_process(monkeypatch)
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
        text = " ".join(text.replace("\\_", "_").split())
        assert "/offsets, which follows from attention_mask alone, stretches the range" in text
        assert "In float, with no integer kernel: 1 CumSum (/summed)" in text
        assert "No node matches 1 name in the config" in text
        assert "ms (estimated)" in text
    page = Path("out/index.html").read_text()
    assert "<b>gone" not in page and "&lt;b&gt;gone" in page
    nodes = pd.read_csv("out/nodes.csv").query("case_id.str.contains('int16')")
    worst = nodes.nsmallest(2, "alone_sqnr_db")
    assert list(worst.node) == ["/masked", "/weights"]
    assert list(worst.range_from) == ["/offsets", "/offsets"]
    assert worst.alone_sqnr_db.iloc[0] == 0  # every real score becomes zero there
    assert len(list(Path("out/charts").glob("*nodes*"))) == 2
