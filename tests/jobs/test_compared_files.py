from pathlib import Path

import numpy as np
import onnx
import pytest

import backbench
from file_forms import IN_INT8, STEP, WEIGHTS, forms
from small_models import normal, save, sqnr_db

ORT = "onnxruntime:cpu"


def test_files_are_compared_in_one_table(cli):
    files = forms()
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="w.bin")
    Path("data").mkdir()
    np.savez("data/0.npz", x=(x := normal(4, 64, seed=1)))
    flags = "--reference", "model.onnx", "--data", "data", "-t", ORT, "--quick"
    done = cli("run", *files, *flags)
    assert done.code == 0  # a file that misses the gate is a finding
    assert "over fp32" not in done.stdout and "File" in done.stdout

    table = backbench.load("results").set_index("model_file")
    assert table["group"].nunique() == 1
    sizes = {name: Path(name).stat().st_size for name in files}
    sizes["model.onnx"] += Path("w.bin").stat().st_size
    assert (table["file_mib"] * 2**20).to_dict() == sizes
    assert set(table["speedup_over"].dropna()) == {table["case_id"]["model.onnx"]}
    assert table["speedup"].notna().to_dict() == {name: name != "model.onnx" for name in files}
    expected_db = sqnr_db(x @ (IN_INT8 * STEP), x @ WEIGHTS)
    assert table["sqnr_db"]["model_int8.onnx"] == pytest.approx(expected_db, abs=0.2)
    assert table["status"]["model_int8.onnx"] == "inaccurate"
    assert 50 < table["sqnr_db"]["model_fp16.onnx"] < 80

    (record,) = Path("results").glob("*.jsonl")
    record.write_text("".join(record.read_text().splitlines(keepends=True)[:2]))
    resumed = cli("run", "--resume", "--json").json
    assert {case["model_file"] for case in resumed["cases"]} == set(files)
    assert resumed["recommendations"][0]["model_file"] in files[:2]


@pytest.mark.runtime
def test_a_file_may_take_narrower_ids_and_have_other_outputs():
    def lookup(path, ids, *others):
        outputs = "".join(f", float[4, 64] {name}" for name in others)
        body = "y = Gather(w, ids)" + "".join(f"  {name} = Relu(y)" for name in others)
        return save(path, f"g ({ids}[4] ids) => (float[4, 64] y{outputs}) {{ {body} }}", w=WEIGHTS)

    files = [lookup("fewer.onnx", "int32"), lookup("more.onnx", "int32", "a", "b")]
    reference = lookup("model.onnx", "int64", "a")
    table = backbench.run(files, reference=reference, targets=ORT, quick=True)
    found = table.set_index("model_file").loc[["fewer.onnx", "more.onnx"]]
    assert list(found["max_abs_err"]) == [0, 0]
    assert list(found["unjudged_outputs"]) == ["a", "b"]
    assert list(found["reason_code"]) == ["unjudged_outputs", "extra_outputs"]
    assert "output 'a' is not in this file" in found["reason"]["fewer.onnx"]
