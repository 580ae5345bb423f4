"""`backbench.run` and `backbench.load`, as a script or a notebook calls them."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import backbench
import small_models

ONE_CASE = {"targets": "ort:cpu", "precisions": "fp32", "quick": True}


@pytest.mark.runtime
def test_a_run_gives_the_table_of_its_record_with_date_commit_and_speedup(git, anchored, capsys):
    git("init")
    git("commit", "--allow-empty", "--message", "first")
    cases = backbench.run(
        Path(small_models.mlp(rows="rows")),
        targets=("ORT:CPU",),
        precisions=["Float32", "int8"],
        dims={"rows": np.array([4])},
        quick=True,
    )
    pd.testing.assert_frame_equal(cases, backbench.load("results"))
    plain, quantized = cases.itertuples()
    assert plain.case_id == "mlp/onnxruntime:cpu/fp32/rows=4" and plain.anchor_ms > 0
    assert plain.commit == git("rev-parse", "HEAD")
    assert timedelta(0) < datetime.now(UTC) - plain.started < timedelta(hours=1)
    assert quantized.speedup > 0 and quantized.speedup_over == plain.case_id
    assert capsys.readouterr().out == ""


@pytest.mark.runtime
def test_a_model_in_memory_runs_as_its_file_does_and_is_not_changed():
    model = onnx.load(path := small_models.mlp(rows="rows"))
    model.graph.name = "../my net"
    onnx.save(model, path)
    before = model.SerializeToString()
    runs = (backbench.run(one, shapes={"x": (1, 3, 64)}, **ONE_CASE) for one in (model, path))
    in_memory, from_file = (cases.iloc[0] for cases in runs)
    assert (in_memory.scenario, in_memory["shape"], in_memory.status) == ("_my_net", "rows=3", "ok")
    assert in_memory.model_hash == from_file.model_hash
    assert model.SerializeToString() == before


@pytest.mark.runtime
def test_a_failed_case_is_a_row_and_a_run_of_nothing_is_an_error(faulty_backend):
    model = small_models.mlp()
    cases = backbench.run(model, **ONE_CASE | {"targets": "faulty:crash"})
    assert list(cases.reason_code) == ["crash"]
    with pytest.raises(backbench.BackbenchError, match="nothing could run\nfaulty:absent: "):
        backbench.run(model, **ONE_CASE | {"targets": "faulty:absent"})


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("absent.onnx", {}, "no such file"),
        (b"mlp.onnx", {}, "found b'mlp.onnx'; expected a path"),
        ("", {}, "found ''; expected a path"),
        (onnx.ModelProto(), {}, "empty"),
        ("mlp.onnx", {}, "nothing sets the size of rows .* Add `dims=`, or `shapes=`, or"),
        ("mlp.onnx", {"targets": "openvno:cpu"}, "did you mean 'openvino:cpu'"),
        ("mlp.onnx", {"precisions": []}, "`precisions`: found"),
        ("mlp.onnx", {"dims": {"rows": 1.5}}, r"`dims.rows\[0\]`: found 1.5"),
        ("mlp.onnx", {"dims": {"row": 1}}, "did you mean 'rows'"),
        ("mlp.onnx", {"threads": 0}, "`threads`: found 0"),
        ("mlp.onnx", {"quick": "no"}, "`quick`: found 'no'"),
        ("mlp.onnx", {"results": "mlp.onnx/results"}, "found a file; expected a folder"),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(model, arguments, message):
    small_models.mlp(rows="rows")
    with pytest.raises(backbench.BackbenchError, match=message):
        backbench.run(model, **ONE_CASE | arguments)
    assert not Path("results").exists()


def test_a_model_without_its_external_weights_is_refused():
    model = onnx.load(small_models.mlp())
    onnx.save(model, "split.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(backbench.BackbenchError, match="pass the model's path"):
        backbench.run(model)
