"""Real packages through coremltools, with a double for macOS's compile, predict and plan."""

import shutil
import sys
from pathlib import Path

import pytest

import backbench
import small_models
from backbench.records.store import read_runs
from mil_texts import PROGRAM

pytest.importorskip("onnx2coreml")

import coremltools as ct
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol

ANE = ["coreml:ane"]


def own_package(shape, **settings):
    """Make small_models.mlp with coremltools, as a user would."""
    w = small_models.MLP_WEIGHTS

    @mb.program([mb.TensorSpec((1, get_new_symbol(), 64))], opset_version=ct.target.iOS17)
    def program(x):
        hidden = mb.relu(x=mb.linear(x=x, weight=w["w1"].T, bias=w["b1"]))
        return mb.linear(x=hidden, weight=w["w2"].T, bias=w["b2"], name="y")

    inputs = [ct.TensorType("x", shape, dtype=float)]
    settings |= {"minimum_deployment_target": ct.target.iOS17, "skip_model_load": True}
    ct.convert(program, inputs=inputs, **settings).save("own.mlpackage")
    small_models.mlp(rows="n")
    Path("s.toml").write_text("model = 'mlp.onnx'\ntarget.'coreml:ane'.model = 'own.mlpackage'")


def test_a_run_reports_times_shares_and_what_left_the_neural_engine(measure, double):
    double("coreml", "mac", on_cpu=["cast"])
    full, half, packed = measure(small_models.mlp(), ANE, [])
    assert (full.precision, full.reason_code) == ("fp32", "precision_unsupported")
    for row, (least_db, most_db) in (half, (55, 80)), (packed, (30, 55)):
        assert (row.status, row.ran_device, row.ran_precision) == ("ok", "ane", row.precision)
        assert least_db < small_models.mlp_sqnr_db(row) < most_db
        # Two linear layers and a ReLU, against two casts.
        assert (row.ane_share, row.gpu_share, row.cpu_share) == pytest.approx((21 / 23, 0, 2 / 23))
        assert (row.fallback_nodes, row.fallback_ops) == (2, "2 cast")
        assert min(row.compile_ms, row.load_ms, row.latency_ms) > 0
        assert (row.runtime_call_ms, row.runtime_load_ms, row.runtime_warning) == (0.25, 3, None)
        assert row.memory_kind == ("phys_footprint" if sys.platform == "darwin" else "rss")
    assert packed.precision == "int8-weights" and "fp16 arithmetic" in packed.recipe
    assert packed.stored_weights == "int8"  # and not the type of the ONNX model's
    (run,) = read_runs(Path("results"))
    assert {(op.op_type, op.device) for op in run.cases[1].off_device} == {("cast", "cpu")}


def test_a_case_that_ran_mostly_elsewhere_is_not_ok(measure, double):
    double("coreml", "mac", on_cpu=["linear"])
    row, anywhere = measure(small_models.mlp(), [*ANE, "coreml:all"], ["palette4-weights"])
    # It is measured wherever it ran. Four bits miss the default gate.
    assert (anywhere.status, anywhere.ran_device) == ("inaccurate", "cpu") and anywhere.latency_ms
    assert 14 < small_models.mlp_sqnr_db(anywhere) < 22
    assert (anywhere.device_share, anywhere.fallback_nodes) == (1, 0)
    assert (anywhere.ane_share, anywhere.cpu_share) == pytest.approx((3 / 23, 20 / 23))
    assert (anywhere.ran_precision, anywhere.stored_weights) == ("palette4-weights", "palette4")
    assert (row.status, row.reason_code, row.latency_ms) == ("skipped", "device_fallback", None)
    assert row.ran_device == "cpu" and "2 linear" in row.reason


def test_an_fp32_package_for_the_neural_engine_is_found_on_the_cpu(measure, double):
    own_package((1, ct.RangeDim(2, 32, default=8), 64), compute_precision=ct.precision.FLOAT32)
    double("coreml", "mac")
    (row,) = measure("s.toml", ANE, [], dims=["n=8"])
    assert (row.reason_code, row.ran_device, row.ran_precision) == (
        "device_fallback",
        "cpu",
        "fp32",
    )
    assert (row.ane_share, row.cpu_share) == (0, 1)


def test_placement_is_read_for_each_shape_of_a_users_package(measure, double):
    own_package(ct.EnumeratedShapes([(1, 8, 64), (1, 16, 64), (1, 128, 64)]))
    double("coreml", "mac", most=64)
    usual, odd, larger, largest = measure("s.toml", ANE, [], dims=["n=8,9,16,128"])
    for row in usual, larger:
        assert (row.status, row.precision, row.ane_share) == ("ok", "fp16", 1), row.reason
        assert small_models.mlp_sqnr_db(row) > 55
    assert odd.status == "skipped" and "it takes [1, 8, 64], [1, 16, 64]" in odd.reason
    assert (largest.reason_code, largest.cpu_share) == ("device_fallback", 1)


def test_a_shape_that_silently_runs_on_the_cpu_is_caught(measure, double):
    own_package((1, ct.RangeDim(2, 32, default=8), 64))
    double("coreml", "mac", only_default_shapes=True)
    usual, other = measure("s.toml", ANE, [], dims=["n=8,9"])
    assert (usual.status, other.reason_code) == ("ok", "device_fallback")


def test_a_compiled_model_runs_alone_at_its_default_shape(measure, double):
    own_package((1, ct.RangeDim(2, 32, default=8), 64))
    shutil.copytree("own.mlpackage", "own.mlmodelc/source.mlpackage")
    Path("own.mlmodelc/model.mil").write_text(PROGRAM)
    double("coreml", "mac")
    (row,) = measure("own.mlmodelc", ["coreml:gpu"], [])
    assert (row.status, row.precision, row.shape, row.gpu_share) == ("ok", "fp16", "x_1=8", 1)
    assert row.reference.startswith("coreml:cpu") and row.compile_ms is None
    assert small_models.mlp_sqnr_db(row) > 55


def test_packages_built_elsewhere_are_run_and_a_failed_compile_is_quoted(measure, build, double):
    (built,) = build(small_models.cnn(), ANE, ["fp16"])
    assert built.file.endswith(".mlpackage")
    double("coreml", "mac", compile_fails=True)
    (row,) = measure("cnn.onnx", ANE, ["fp16"], artifacts="artifacts")
    # Only the build's worker printed the failure, and the plan still names the Neural Engine.
    assert (row.reason_code, row.ane_share, row.ran_device) == ("placement_unknown", None, None)
    assert "ANECCompile() FAILED (11)" in row.runtime_warning and row.runtime_warning in row.reason
    assert row.status == "ok" and row.recipe.endswith("built beforehand")
    small_models.cnn(opset=18)
    with pytest.raises(backbench.BackbenchError, match="built from another model"):
        measure("cnn.onnx", ANE, ["fp16"], artifacts="artifacts")


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"macos": "13.6"}, "update it to 14.4"), ({"devices": ["CPU", "GPU"]}, "Apple silicon")],
)
def test_a_mac_that_cannot_run_it_says_why(measure, double, settings, words):
    double("coreml", "mac", **settings)
    (row,) = measure(small_models.mlp(), ANE, ["fp16"])
    assert row.reason_code == "device_missing" and words in row.reason


@pytest.mark.skipif(sys.platform == "darwin", reason="it is about other systems")
def test_without_macos_a_package_is_skipped_and_a_broken_one_is_an_error(measure):
    own_package((1, ct.RangeDim(2, 32, default=8), 64))
    rows = measure("own.mlpackage", [], [])
    assert [row.target for row in rows] == ["coreml:ane", "coreml:gpu", "coreml:cpu"]
    assert all(row.status == "skipped" and "only on macOS" in row.reason for row in rows)
    next(Path("own.mlpackage").rglob("*.mlmodel")).write_bytes(b"\xff" * 99)
    with pytest.raises(backbench.BackbenchError, match="not a readable coreml model"):
        measure("own.mlpackage", [], [])
