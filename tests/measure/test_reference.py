"""The reference computes what a quantized file says, so that each runtime has its own error."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import openvino as ov
import pytest
from openvino import opset13 as ops

from backbench.backends.catalog import installed
from backbench.models import onnx_storage
from backbench.models.convert.exact import ExactService
from backbench.records.store import read_run
from backbench.report.content import Report
from small_models import normal, sqnr_db
from stored_models import FROM_INT8, INT8, MODELS, ROWS, SCALES, SIZE, STEP

BOTH = ["onnxruntime:cpu", "openvino:cpu"]
EXACT_DB = 120


def independent_db(row, truth):
    with np.load(row.outputs_file) as saved:
        return sqnr_db(saved["y"], truth(saved["x"]))


def assert_own_error(row, truth):
    """The row's figure is the true one, unless both are down to the rounding of fp32."""
    true_db = min(independent_db(row, truth), EXACT_DB)
    assert min(row.sqnr_db, EXACT_DB) == pytest.approx(true_db, abs=0.1), row.target


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.truth])
def test_the_references_graph_and_options_match_numpy(name, tmp_path):
    model, options = MODELS[name], ort.SessionOptions()
    path, storage = model.save(), onnx_storage.find(model.proto())
    if storage.has_narrow_arithmetic:
        ExactService().write(path, path := tmp_path / "exact.onnx")
    for key, value in installed().backends["onnxruntime"].exact_options.items():
        options.add_session_config_entry(key, value)
    x = normal(ROWS, SIZE).astype(np.float16 if model.element == "float16" else np.float32)
    (y,) = ort.InferenceSession(path, options).run(None, {"x": x})
    assert sqnr_db(y, model.truth(x)) > EXACT_DB


def test_int8_weights_are_named_and_each_runtime_has_its_own_error(measure):
    model = MODELS["per-axis"]
    fused, plain = measure(model.save(), BOTH, ["fp32"])
    for row in fused, plain:
        assert (row.status, row.precision, row.stored_weights) == ("ok", "int8-weights", "int8")
        assert_own_error(row, model.truth)
        assert row.ran_precision == ("fp32" if row.sqnr_db > EXACT_DB else "int8")
    assert plain.sqnr_db > EXACT_DB
    (answer,) = Report([read_run(next(Path("results").glob("*.jsonl")))]).answers
    assert answer.use.endswith(" int8-weights")
    assert any(note.startswith("The file's weights are int8") for note in answer.notes)


@pytest.mark.parametrize(
    ("name", "asked", "precision", "ran"),
    [
        ("n-bits", "int4-weights", "int4-weights", "fp32"),
        ("dynamic", "int8", "int8-dynamic", "int8"),
        ("fp16-graph", "fp32", "fp16-weights", "fp32"),
    ],
)
def test_a_file_runs_as_stored_under_its_own_name(measure, name, asked, precision, ran):
    (row,) = measure(MODELS[name].save(), precisions=[asked])
    assert (row.precision, row.ran_precision) == (precision, ran)
    assert_own_error(row, MODELS[name].truth)


def test_a_quantized_ir_is_not_its_own_reference(measure):
    x = ops.parameter([ROWS, SIZE], np.float32, name="x")
    limits = [np.float32(-128 * STEP), np.float32(127 * STEP)] * 2
    weights = ops.multiply(ops.convert(ops.constant(INT8), "f32"), SCALES[None])
    y = ops.matmul(ops.fake_quantize(x, *limits, 256), weights, False, False)
    y.output(0).set_names({"y"})
    ov.save_model(ov.Model([y], [x]), "m.xml", compress_to_fp16=False)
    (row,) = measure("m.xml", ["openvino:cpu"], [])
    assert (row.precision, row.ran_precision) == ("int8", "int8")
    assert_own_error(row, lambda x: np.clip(np.rint(x / STEP), -128, 127) * STEP @ FROM_INT8)
