"""TensorRT really parses and builds. Only what needs a GPU is a double."""

from pathlib import Path

import pytest

import backbench
import chained_models
import small_models
from backbench.measure.stop_rules import Quick
from backbench.records import store
from backbench.report import content
from marks import needs_rtx

TARGET = ["tensorrt:cuda"]


def dynamic_scenario(text=""):
    small_models.mlp(rows="n")
    Path("s.toml").write_text(
        "model = 'mlp.onnx'\nshape_mode = 'dynamic'\n"
        f"dims.n = {{min = 2, opt = 4, max = 16, measure = [3, 16]}}\n{text}"
    )
    return "s.toml"


@needs_rtx
def test_a_run_reports_stages_memory_energy_and_types(measure, double, monkeypatch):
    monkeypatch.setattr(Quick, "energy_cycles", 3)
    idle_capped_and_hot = 0x01 | 0x04 | 0x20
    double("tensorrt", "nvidia", free_mib=600, tenants=[1], reasons=idle_capped_and_hot)
    precisions = ["fp32", "tf32", "fp16", "int8", "int4-weights"]
    rows = measure(small_models.mlp(), TARGET, precisions)
    packed = next(row for row in rows if row.precision == "int4-weights")
    rows.remove(packed)
    assert (packed.stored_weights, packed.ran_precision) == ("int4", "fp16")
    assert 12 < small_models.mlp_sqnr_db(packed) < 24
    for row, least_db in zip(rows, (100, 100, 55, 25), strict=True):
        assert (row.status, row.ran_device, row.ran_precision) == ("ok", "cuda", row.precision)
        assert small_models.mlp_sqnr_db(row) > least_db
        assert (row.upload_ms, row.compute_ms, row.download_ms) == (0.25, 3.0, 0.5)
        assert row.latency_ms >= 1  # the double sleeps that long, but only when it is waited for
        assert (row.device_name, row.device_kind) == ("a double", "discrete")
        assert row.device_mem_mib == 300
        assert 3.5 < row.energy_mj <= 7
        assert row.compile_ms > 0 and row.timing_cache_hit is None
        assert row.timed_region == "pinned host to host"
        assert (row.energy_above_idle_mj, row.energy_source) == (7, "NVML (the GPU's board)")
        clocks = row.gpu_clock_mhz, row.gpu_max_clock_mhz, row.gpu_memory_clock_mhz
        assert (clocks, row.gpu_tenants, row.throttled_share) == ((1500, 2100, 7000), 1, 1)
    assert len({row.group for row in rows}) == len(rows)  # the GPU has room for one at a time
    (results,) = content.Report([store.read_run(*Path("results").glob(f"*{store.SUFFIX}"))]).models
    warning = "throttled in 100% of the turns (power limit, temperature) and was shared with 1"
    assert sum(warning in note for note in content.footnotes(results)) == 1
    assert "symmetric int8" in rows[-1].recipe
    assert not Path("graph-launched").exists()


@needs_rtx
def test_engines_are_cached_by_gpu_and_profile(measure, double):
    def reused(name, text=""):
        double("tensorrt", "nvidia", name=name, pid=-1)
        (row,) = measure(dynamic_scenario(text), TARGET)
        assert small_models.mlp_sqnr_db(row) > 100
        assert row.device_mem_mib is None  # NVML doesn't list the process, as in a container
        return row.cache_hit

    assert [reused("first"), reused("first"), reused("second")] == [False, True, False]
    assert reused("first", "target.'tensorrt:cuda'.options.cuda_graph = true")
    assert Path("graph-launched").exists()


@needs_rtx
def test_fp8_runs_on_ada_and_the_row_tells_of_the_timing_cache(measure, double):
    double("tensorrt", "nvidia", capability=[8, 9], timing_cache=True)
    scenario = f"model = '{small_models.mlp()}'\ntarget.'tensorrt:cuda'.compile_cache = true"
    Path("s.toml").write_text(scenario)
    half, eight = measure("s.toml", TARGET, ["fp16", "fp8"])
    assert (eight.ran_precision, eight.precision_share) == ("fp8", 1), eight.reason
    assert 20 < small_models.mlp_sqnr_db(eight) < 35
    assert (half.timing_cache_hit, eight.timing_cache_hit) == (False, True)


@needs_rtx
def test_a_users_engine_runs_as_it_is(measure, build, double):
    double("tensorrt", "nvidia", name="the user's")
    Path("artifacts", build(dynamic_scenario(), TARGET, ["fp16"])[0].file).rename("own.plan")
    (alone,) = measure("own.plan", [], [])
    assert (alone.status, alone.precision, alone.shape) == ("ok", "fp16", "x_1=4")
    assert (alone.reason_code, alone.cosine, alone.compile_ms) == ("no_reference", None, None)

    Path("s.toml").write_text("model = 'mlp.onnx'\ntarget.'tensorrt:cuda'.model = 'own.plan'")
    inside, outside = measure("s.toml", TARGET, [], dims=["n=5,17"])
    assert (inside.precision, inside.reference) == ("fp16", "onnxruntime:cpu fp32")
    assert 55 < inside.sqnr_db < 90
    assert outside.status == "skipped" and "[1, 2, 64] to [1, 16, 64]" in outside.reason

    Path("own.plan").write_bytes(b"not an engine")
    with pytest.raises(backbench.BackbenchError, match=r"own\.plan.*same version and kind of GPU"):
        measure("own.plan", [], [])


@needs_rtx
def test_an_output_may_be_sized_by_the_data(measure, double):
    double("tensorrt", "nvidia", sized_by_data=True)
    (row,) = measure(small_models.mlp(), TARGET)
    assert small_models.mlp_sqnr_db(row) > 100


@needs_rtx
@pytest.mark.parametrize(
    ("settings", "precision", "code", "words"),
    [
        ({"cuda": 11080}, "fp32", "device_missing", "too old: it supports CUDA 11.8"),
        ({"capability": [7, 5]}, "bf16", "precision_unsupported", "needs an Ampere GPU"),
        ({"capability": [8, 6]}, "fp8", "precision_unsupported", "needs an Ada or Hopper GPU"),
        ({"layers": "FP32"}, "fp16", "precision_fallback", "most ran in fp32"),
        ({"prefers_fp32": True}, "tf32", "precision_fallback", "most ran in fp32"),
    ],
)
def test_what_would_run_another_way_is_skipped(measure, double, settings, precision, code, words):
    double("tensorrt", "nvidia", **settings)
    (row,) = measure(small_models.mlp(), TARGET, [precision])
    assert (row.status, row.reason_code, row.latency_ms) == ("skipped", code, None)
    assert words in row.reason


@needs_rtx
def test_a_graph_that_casts_to_fp16_does_not_pass_for_fp32(measure, double):
    text = """m (float[8, 64] x) => (float[8, 64] y) {
        half = Cast<to = 10>(x)
        weights = Cast<to = 10>(w)
        product = MatMul(half, weights)
        y = Cast<to = 1>(product)
    }"""
    double("tensorrt", "nvidia")
    (row,) = measure(small_models.save("m.onnx", text, w=small_models.normal(64, 64)), TARGET)
    assert (row.reason_code, row.ran_precision, row.latency_ms) == (
        "precision_fallback",
        "fp16",
        None,
    )


@needs_rtx
def test_each_request_has_its_own_context(double, measure):
    double("tensorrt", "nvidia")
    Path("m.toml").write_text(f'model = "{small_models.mlp()}"\nthroughput.requests = 2')
    _, loaded = measure("m.toml", TARGET)
    assert (loaded.status, loaded.requests, loaded.throughput_per_s > 0) == ("ok", 2, True)


@needs_rtx
def test_a_stage_takes_new_values_through_its_pinned_buffers(measure, double):
    double("tensorrt", "nvidia")
    chained_models.write()
    Path("s.toml").write_text("dims.seq = 5\n" + chained_models.PIPELINE)
    (row,) = measure("s.toml", TARGET)
    assert (row.status, row.ran_device) == ("ok", "cuda"), row.reason
    assert row.sqnr_db > 100
