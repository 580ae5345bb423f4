"""The files that `backbench build` writes."""

import json
from pathlib import Path

import onnxruntime as ort

import small_models


def test_build_writes_what_a_runtime_loads(cli):
    small_models.mlp()
    done = cli("build", "mlp.onnx", "-t", "ort:cuda,npu:emulated", "-p", "fp16,int8", "--json")
    half, quantized, *emulated = done.json["artifacts"]
    assert done.code == 0 and not Path("results").exists()
    assert {artifact["status"] for artifact in emulated} == {"skipped"}
    assert json.loads(Path("artifacts/artifacts.json").read_bytes())["artifacts"][0] == half
    x = small_models.normal(1, 8, 64)
    for built, (least_db, most_db) in (half, (55, 90)), (quantized, (25, 45)):
        (y,) = ort.InferenceSession(Path("artifacts", built["file"])).run(None, {"x": x})
        assert least_db < small_models.sqnr_db(y, small_models.mlp_in_numpy(x)) < most_db
