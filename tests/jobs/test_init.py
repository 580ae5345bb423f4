import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import reviews
import small_models
from backbench.errors import BackbenchError
from inspected import COMMAND, RANGES, ir, read


@pytest.mark.parametrize(
    "arguments",
    [["mlp.xml"], ["build.sh"], ["ranges.pbtxt", "--input", "feed", "--model", "mlp.onnx"]],
)
def test_init_writes_a_scenario_that_runs(cli, measure, arguments):
    ir(rows="n")
    Path("ranges.pbtxt").write_text(RANGES), Path("build.sh").write_text(COMMAND)
    assert cli("init", *arguments, "-o", "sub/new.toml", "--json").json["complete"]
    (row,) = measure("sub/new.toml", ["openvino:cpu"])
    assert (row.status, row.shape.endswith("=2")) == ("ok", True)
    assert "the file exists" in cli("init", *arguments, "-o", "sub/new.toml").stderr


def test_init_marks_what_only_the_user_knows(cli, measure):
    model = onnx.load(small_models.embedding())
    model.graph.input[1].name = model.graph.node[1].input[0] = 'a "mask"\n[x]'
    onnx.save(model, "é m.onnx")
    text = cli("init", "é m.onnx").stdout
    assert tomllib.loads(text)["dims"] == {"seq": {"measure": "FILL IN"}}
    Path("new.toml").write_text(text, encoding="utf-8")
    with pytest.raises(BackbenchError, match=r'replace "FILL IN" in line \d+$'):
        measure("new.toml")
    Path("new.toml").write_text(text.replace('= "FILL IN"', "= 5"), encoding="utf-8")
    assert [row.status for row in measure("new.toml")] == ["ok"]


def test_init_gives_a_quant_config_to_its_backend(cli, measure):
    rules = {"/a": {"qtype": "int16"}, "/d": {"input0": "int16"}, "/c": {"qtype": "int16"}}
    found = read("q.json", json.dumps({"node_config": rules}))
    assert found.details["node_types"] == {"int16": 2, "InputType0 int16": 1}
    assert tomllib.loads(cli("init", "q.json").stdout)["model"] == "FILL IN"
    cli("init", "q.json", "--model", small_models.mlp(), "-o", "new.toml")
    (row,) = measure("new.toml", [], [])
    assert (row.target, row.precision, np.isfinite(row.cosine)) == ("npu:emulated", "config", True)


def test_a_drafted_scenario_leaves_the_gate_to_a_max_drop(cli, plan):
    reviews.classifier(), reviews.table(40)
    text = cli("init", "classifier").stdout.replace('= "FILL IN"', "= 16")
    text = text.replace('# data = "samples/"', 'data = "reviews.csv"').replace("# task =", "task =")
    case = plan(text).cases[0]
    assert (case.definition.task.max_drop, case.gate.min_cosine) == (0.01, None)
