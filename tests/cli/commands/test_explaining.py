"""`backbench profile`, and the other commands that show a profile."""

import itertools
import json
from pathlib import Path

import onnx

import profiled  # noqa: F401 - makes profiles brief
import small_models as models
from backbench.jobs.pair_rule import PairRule


def test_the_command_writes_its_files_and_compares(cli):
    name = "=<b>$x$|"
    model = onnx.load(models.chain("head.onnx", 3))
    model.graph.node[0].name = name
    onnx.save(model, "head.onnx")
    models.chain("base.onnx", 1)
    case = ("-t", "ort:cpu", "-p", "fp32", "--quick", "--json")
    found = cli("profile", "head.onnx", "--against", "base.onnx", *case, "-o", "out").json
    assert {"node", "op_type", "time_ms", "share", "gmacs", "ran_precision", "case_id"} <= set(
        found["ops"][0]
    )
    assert {row["node"] for row in found["differences"] if row["base_ms"] is None} >= {"/m1", "/m2"}
    assert found["profiles"][0]["roof"]["gmacs_per_s"] > 0
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert (page.count("<img"), "<b>" in page, "&lt;b&gt;" in page) == (3, False, True)
    assert f",'{name}," in Path("out/ops.csv").read_text(encoding="utf-8")
    slices = [
        e for e in json.loads(Path("out/trace.json").read_bytes())["traceEvents"] if e["ph"] == "X"
    ]
    assert [e["name"] for e in slices] == [row["node"] for row in found["ops"]]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    assert [path.parent.name for path in Path("results").rglob("*.*")] == ["profiles"]
    again = cli("profile", "out/profile.json", "--against", "out/profile.json", "--json").json
    assert again["ops"] == found["ops"]
    assert {row["delta_ms"] for row in again["differences"]} == {0}


def test_ab_names_the_operator_behind_a_regression(cli, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)
    for name, side in ("base", 1), ("head", 9):
        text = f"""m (float[1, 32, 32, 32] x) => (float[1, 32, 32, 32] y) {{
            first = Conv(x, w1)
            second = Conv<pads = {[side // 2] * 4}>(first, w2)
            y = Conv(second, w1)
        }}"""
        w1, w2 = (
            models.normal(32, 32, 1, 1, scale=0.2),
            models.normal(32, 32, side, side, scale=0.02),
        )
        models.save(f"{name}.onnx", text, w1=w1, w2=w2)
    case = ("-t", "ort:cpu", "-p", "fp32", "--threads", 1, "--threshold", "50%")
    done = cli("ab", "base.onnx", "head.onnx", *case, "--report", "out")
    assert done.code == 1
    assert "32x32x32: /second (Conv, +" in Path("out/comparison.md").read_text(encoding="utf-8")


def test_trtexecs_profile_is_imported(cli):
    layers = [
        {"count": 3},
        {"name": "Reformatting CopyNode for Input Tensor 0 to conv + relu", "averageMs": 1},
        {"name": "conv + PWN(PWN(gate), mul)", "averageMs": 9, "medianMs": 2},
        {"name": "__myl_Fc_myl0_1", "averageMs": 1},
    ]
    Path("layers.json").write_text(json.dumps(layers))
    ops = cli("import", "layers.json", "--json").json["ops"]
    assert [(op["node"], op["kind"], op["share"], op["gmacs"]) for op in ops] == [
        ("conv", "layout", 0.25, None),
        ("conv", "compute", 0.5, None),
        (None, "compute", 0.25, None),
    ]
    assert [op["nodes"] for op in ops] == [[], ["conv", "gate", "mul"], []]
