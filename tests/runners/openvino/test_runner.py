"""Intel's GPUs and NPU, with a double for the hardware."""

from pathlib import Path

import pytest

import small_models
from backbench import targets
from backbench.measure.probe import open_probe
from backbench.records.schema import Selection
from backbench_runners import regions
from backbench_runners.openvino.counters import warm_times
from backbench_runners.openvino.runner import OpenVinoRunner
from backbench_runners.protocol import UnsupportedError
from load_specs import loaded


def test_intel_gpus_report_their_kind_memory_and_precision(measure, double):
    double("openvino", "intel")
    rows = measure(small_models.mlp(), ["openvino:gpu.0", "openvino:gpu.1"], ["fp32", "fp16"])
    for row, kind in zip(rows[::2], ("integrated", "discrete"), strict=True):
        assert (row.status, row.device_kind, row.device_mem_mib) == ("ok", kind, 48)
        assert row.device_name.endswith({"integrated": ", GPU.0", "discrete": ", GPU.1"}[kind])
        assert row.timed_region == regions.PINNED
        assert (row.ran_device, row.threads) == (targets.device_of(row.target), None)
        assert small_models.mlp_sqnr_db(row) > 100
    # The double's kernels are fp32, whatever the hint.
    assert {row.reason_code for row in rows[1::2]} == {"precision_unsupported"}


def test_an_intel_npu_runs_only_what_it_has(measure, double):
    double("openvino", "intel")
    full, half = measure(small_models.mlp(), ["openvino:npu"], ["fp32", "fp16"])
    assert (full.status, full.reason) == ("skipped", "this npu has no fp32 arithmetic")
    assert (half.ran_device, half.ran_precision, half.device_mem_mib) == ("npu", "fp16", 5)
    assert (half.timed_region, small_models.mlp_sqnr_db(half) > 100) == (regions.PINNED, True)


def test_another_vendors_gpu_is_listed_but_is_not_a_default(double):
    double("openvino", "intel")
    with open_probe(Selection.model_construct(targets=[], pythons={}, python=None)) as probe:
        default, listed = (
            [target.removeprefix("openvino:") for target in found if "openvino:" in target]
            for found in (probe.usable_targets(), probe.usable_targets(with_emulated=True))
        )
        names = probe.runtime("openvino:gpu").facts.devices
    assert default == ["cpu", "gpu", "gpu.1", "npu"]
    assert listed == ["cpu", "gpu", "gpu.1", "gpu.2", "npu"]
    assert names["gpu"] == "a double (iGPU), GPU.0"


@pytest.mark.runtime
def test_the_npu_is_skipped_for_a_range_of_shapes():
    with pytest.raises(UnsupportedError, match="only static shapes"):
        loaded(OpenVinoRunner(), "m.onnx", {}, device="npu", max_shapes={"x": [8]})


def test_a_gpus_counters_lose_their_prefixes_and_the_cold_calls():
    # Two cold calls of 50 ms and two warm ones of 2 ms. The added kernel's is the latest call's.
    counters = {"conv": 26.0, "reorder:conv_in": 0.5, "x:0": 1.0}
    cold = {"conv": 50.0, "reorder:conv_in": 9.0, "x:0": 1.0}
    found = warm_times("gpu", counters, cold, [1] * 4, ["conv", "conv_in", "x:0", "0"])
    assert found == {"conv": 2, "conv_in": 0.5, "x:0": 1}
    assert warm_times("npu", counters, cold, [1] * 4, []) == counters


def test_an_npu_that_computes_in_another_type_is_not_published(measure, double):
    double("openvino", "intel", npu_type="f32")
    (row,) = measure(small_models.mlp(), ["openvino:npu"], ["fp16"])
    assert (row.status, row.reason_code, row.latency_ms) == (
        "skipped",
        "precision_unsupported",
        None,
    )
    assert "fp32" in row.reason


def test_an_option_that_overrules_the_npus_precision_shows_in_the_row(measure, double):
    double("openvino", "intel")
    option = "target.'openvino:npu'.options.INFERENCE_PRECISION_HINT = 'f32'"
    Path("s.toml").write_text(f"model = '{small_models.mlp()}'\n{option}")
    (row,) = measure("s.toml", ["openvino:npu"], ["fp16"])
    assert (row.reason_code, row.ran_precision) == ("precision_fallback", "fp32")


@pytest.mark.parametrize("ran_on", ["cpu", "gpu.1"])
def test_a_figure_from_another_device_never_gets_a_gpus_name(measure, double, ran_on):
    double("openvino", "intel", ran_on=ran_on.upper())
    (row,) = measure(small_models.mlp(), ["openvino:gpu"])
    assert (row.reason_code, row.ran_device, row.latency_ms) == ("device_fallback", ran_on, None)


def test_weights_that_no_recipe_makes_must_come_in_the_file(measure):
    rows = measure(small_models.mlp(), ["openvino:cpu", "onnxruntime:cpu"], ["fp16-weights"])
    assert [row.status for row in rows] == ["skipped", "skipped"]
    assert all("runs fp16-weights only from a file that is stored so" in r.reason for r in rows)
