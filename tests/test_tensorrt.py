"""TensorRT really parses and builds. Only what needs a GPU is a double."""

import importlib.util
import json
from pathlib import Path

import pytest

import backbench
import small_models
from backbench.stats.placement import shares, with_node_macs
from backbench_runners.protocol import LoadSpec
from backbench_runners.trt import layers, options

TARGET = ["tensorrt:cuda"]
PRECISIONS = ["fp32", "tf32", "fp16", "bf16", "int8"]
needs_rtx = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx") or bool(importlib.util.find_spec("tensorrt")),
    reason="only TensorRT-RTX builds without a GPU",
)


def profiled(text=""):
    small_models.mlp(rows="n")
    Path("s.toml").write_text(
        "model = 'mlp.onnx'\nshape_mode = 'dynamic'\n"
        f"dims.n = {{min = 2, opt = 4, max = 16, measure = [3, 16]}}\n{text}"
    )
    return "s.toml"


@needs_rtx
@pytest.mark.parametrize(("source", "dims"), small_models.WORKLOADS.items())
def test_every_workload_builds_in_every_precision(build, source, dims):
    built = build(source, TARGET, dims=dims)
    assert [(one.precision, one.reason) for one in built] == [(p, None) for p in PRECISIONS]
    size = {one.precision: Path("artifacts", one.file).stat().st_size for one in built}
    # Each engine holds its weights in its own type.
    assert max(size["fp16"], size["bf16"]) < 0.9 * size["fp32"]
    assert size["int8"] < size["fp32"]


@needs_rtx
@pytest.mark.parametrize(("source", "dims"), list(small_models.WORKLOADS.items())[:3])
def test_one_engine_serves_a_whole_profile(build, source, dims):
    name = dims[0].partition("=")[0]
    Path("s.toml").write_text(
        f"model = '{source}'\nshape_mode = 'dynamic'\ndims.{name} = {{min = 2, opt = 4, max = 8}}"
    )
    built = build("s.toml", TARGET, ["fp16"])
    assert [one.reason for one in built] == [None] * 3
    assert len({one.file for one in built}) == 1


@needs_rtx
def test_tf32_is_off_unless_it_is_the_precision():
    from backbench_runners.trt import builder
    from backbench_runners.trt.library import LOG, trt

    empty = dict.fromkeys(("shapes", "min_shapes", "opt_shapes", "max_shapes", "fixed_dims"), {})  # noqa: RUF024
    maker = trt.Builder(LOG)
    for precision in PRECISIONS:
        spec = LoadSpec(
            model="", device="cuda", precision=precision, threads=1, output_names=[], **empty
        )
        config = builder.configure(maker, spec, None)
        assert config.get_flag(trt.BuilderFlag.TF32) == (precision == "tf32")


@needs_rtx
def test_a_failed_build_names_the_operator(build):
    text = "m (float[3, 3] x) => (float y) { y = Det(x) }"
    (built,) = build(small_models.save("m.onnx", text), TARGET, ["fp32"])
    assert built.status == "failed"
    assert "the Det node '/y'" in built.reason


@needs_rtx
def test_a_run_reports_stages_memory_energy_and_types(measure, double):
    double("tensorrt", "nvidia")
    rows = measure(small_models.mlp(), TARGET, ["fp32", "tf32", "fp16", "int8"])
    for row, least_db in zip(rows, (100, 100, 55, 25), strict=True):
        assert (row.status, row.ran_device, row.ran_precision) == ("ok", "cuda", row.precision)
        assert small_models.mlp_sqnr_db(row) > least_db
        assert (row.upload_ms, row.compute_ms, row.download_ms) == (0.25, 3.0, 0.5)
        assert row.latency_ms >= 1  # the double sleeps that long, but only when it is waited for
        assert (row.device_name, row.device_kind, row.device_mem_mib) == (
            "a double",
            "discrete",
            300,
        )
        assert 3.5 < row.energy_mj <= 7
        assert row.compile_ms > 0
    assert "symmetric int8" in rows[-1].recipe
    assert not Path("graph-launched").exists()


@needs_rtx
def test_engines_are_cached_by_gpu_and_profile(measure, double):
    def reused(name, text=""):
        double("tensorrt", "nvidia", name=name, pid=-1)
        (row,) = measure(profiled(text), TARGET)
        assert small_models.mlp_sqnr_db(row) > 100
        assert row.device_mem_mib is None  # NVML doesn't list the process, as in a container
        return row.cache_hit

    assert [reused("first"), reused("first"), reused("second")] == [False, True, False]
    assert not reused("first", "target.'tensorrt:cuda'.options.cuda_graph = true")
    assert Path("graph-launched").exists()


@needs_rtx
def test_a_users_engine_runs_as_it_is(measure, build, double):
    double("tensorrt", "nvidia", name="the user's")
    Path("artifacts", build(profiled(), TARGET, ["fp16"])[0].file).rename("own.plan")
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
        ({"layers": "FP32"}, "fp16", "precision_fallback", "most ran in fp32"),
    ],
)
def test_what_would_run_another_way_is_skipped(measure, double, settings, precision, code, words):
    double("tensorrt", "nvidia", **settings)
    (row,) = measure(small_models.mlp(), TARGET, [precision])
    assert (row.status, row.reason_code, row.latency_ms) == ("skipped", code, None)
    assert words in row.reason


def layer(kind, tactic, tensor, *nodes):
    metadata = "\x1e".join(f"[ONNX Layer: {node}]" for node in nodes)
    return {"LayerType": kind, "TacticName": tactic, "Inputs": [tensor], "Metadata": metadata}


@pytest.mark.parametrize(
    ("half", "single"),
    [
        ({"Format/Datatype": "Channel major FP16 format"}, {"Format/Datatype": "Row major FP32"}),
        ({"Format/Datatype": "Half"}, {"Format/Datatype": "Float"}),
        ({"Datatype": "Half", "Format": "HWC8"}, {"Datatype": "Float", "Format": "Linear"}),
    ],
)
def test_layers_weigh_the_work_of_their_onnx_nodes(half, single):
    report = [
        layer("Reformat", "", single),
        layer("CaskConvolution", "sm80_xmma_fprop_f16f16", half, "/conv[0]", "/relu"),
        layer("gemm", "sm80_xmma_gemm_f32f32_tf32f32_f32", single, "/head"),
        layer("kgen", "__myl_AddTanh", single, "/tanh"),
    ]
    kernels = layers.kernels(json.dumps({"Layers": report}), "cuda", allows_tf32=True)
    assert [kernel.precision for kernel in kernels] == ["fp16", "tf32", "fp32"]
    counted = with_node_macs(kernels, {"/conv[0]": 900, "/head": 100})
    assert shares(counted, "cuda", "fp16", 1000).precision_share == 0.9


def test_an_engine_that_kept_only_names_has_no_known_precision():
    kernels = layers.kernels('{"Layers": ["conv1", "conv2"]}', "cuda", allows_tf32=True)
    found = shares(kernels, "cuda", "fp16", None)
    assert (found.ran_precision, found.precision_share, found.device_share) == (None, None, 1)


@pytest.mark.parametrize("bad", [{"graph": "1"}, {"optimization_level": "6"}, {"cuda_graph": "x"}])
def test_a_wrong_option_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        options.parse(bad)
