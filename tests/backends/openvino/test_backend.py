"""OpenVINO's own models and its cache of compiled ones."""

from pathlib import Path

import onnx
import openvino as ov

import small_models

BOTH = ["onnxruntime:cpu", "openvino:cpu"]


def by_case(rows):
    return {(row.target, row.precision): row for row in rows}


def test_compressed_weights_do_not_pass_for_the_arithmetic(measure):
    ov.save_model(ov.Core().read_model(small_models.mlp()), "m.xml", compress_to_fp16=True)
    (row,) = measure("m.xml", ["openvino:cpu"])
    assert (row.status, row.ran_precision) == ("ok", "fp32")


def test_an_ir_is_judged_against_its_own_runtime(measure):
    ov.save_model(ov.Core().read_model(small_models.cnn()), "cnn.xml")
    rows = by_case(measure("cnn.xml", BOTH, ["fp32", "int8"]))
    assert rows["onnxruntime:cpu", "fp32"].reason_code == "format_unsupported"
    quantized = rows["openvino:cpu", "int8"]
    assert quantized.reference.startswith("openvino:cpu fp32 (the same runtime")
    assert quantized.ran_precision == "int8"
    assert 20 < quantized.sqnr_db < 70


def test_a_targets_own_artifact_is_judged_against_the_scenarios_model(measure):
    small_models.mlp()
    text = "m (float[1, 8, 64] x) => (float[1, 8, 32] y) { y = MatMul(x, w) }"
    other = small_models.save("other.onnx", text, w=small_models.normal(64, 32))
    ov.save_model(ov.Core().read_model(other), "other.xml")
    Path("s.toml").write_text("model = 'mlp.onnx'\ntarget.'openvino:cpu'.model = 'other.xml'")
    (row,) = measure("s.toml", ["openvino:cpu"])
    assert (row.status, row.fails_run) == ("inaccurate", True)
    assert row.reference == "onnxruntime:cpu fp32"


def test_a_compiled_model_is_reused_only_when_asked(measure):
    small_models.cnn()
    Path("s.toml").write_text("model = 'cnn.onnx'\ntarget.'openvino:cpu'.compile_cache = true")
    hits = [
        measure(name, ["openvino:cpu"])[0].cache_hit for name in ("s.toml", "s.toml", "cnn.onnx")
    ]
    assert hits == [False, True, False]


def test_int8_of_an_ir_is_skipped_where_no_sample_takes_a_branch(measure):
    branch = "g () => (float[8, 64] r) { r = MatMul(x, w) }"
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]>\n'
        "m (float[8, 64] x, bool flag) => (float[8, 64] y) "
        f"{{ y = If<then_branch = {branch}, else_branch = {branch}>(flag) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(small_models.normal(64, 64), "w"))
    onnx.save(model, "m.onnx")
    ov.save_model(ov.Core().read_model("m.onnx"), "m.xml")
    rows = by_case(measure("m.xml", ["openvino:cpu"], ["fp32", "int8"]))
    assert rows["openvino:cpu", "fp32"].status == "ok"
    assert rows["openvino:cpu", "int8"].status == "skipped"
    assert "no calibration sample takes" in rows["openvino:cpu", "int8"].reason


def test_a_run_reads_back_compressed_weights_and_dynamic_int8(measure, double):
    double("openvino", "vnni")
    asked = ["int8-weights", "int4-weights", "int8-dynamic"]
    rows = {row.precision: row for row in measure(small_models.mlp(), ["openvino:cpu"], asked)}
    ran = [(rows[name].stored_weights, rows[name].ran_precision) for name in asked]
    assert ran == [("int8", "fp32"), ("int4", "fp32"), ("int8", "int8")]
    weights, coarse, dynamic = (small_models.mlp_sqnr_db(rows[name]) for name in asked)
    assert 15 < coarse < 30 < dynamic < weights < 55
