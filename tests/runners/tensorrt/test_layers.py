"""Precisions, as the engine inspector gives them."""

import json
from pathlib import Path

import pytest

from backbench.measure.shares import shares, with_node_macs
from backbench_runners.tensorrt import layers

REPORTS = Path(__file__).parents[4] / "shared" / "faults" / "placement"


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
    assert shares(counted, "cuda", "fp16", 1000)[0].precision_share == 0.9


def test_an_engine_that_kept_only_names_has_no_known_precision():
    kernels = layers.kernels('{"Layers": ["conv1", "conv2"]}', "cuda", allows_tf32=True)
    found, _ = shares(kernels, "cuda", "fp16", None)
    assert (found.ran_precision, found.precision_share, found.device_share) == (None, None, 1)


def precision_of(tactic, *types, **more):
    inputs = [{"Format/Datatype": kind, "Dimensions": [8, 64]} for kind in types]
    report = {"Layers": [{"LayerType": "gemm", "TacticName": tactic, "Inputs": inputs, **more}]}
    (kernel,) = layers.kernels(json.dumps(report), "cuda", allows_tf32=True)
    return kernel.precision


@pytest.mark.parametrize(
    ("tactic", "types", "expected"),
    [
        ("sm80_xmma_gemm_i8f16_i8i32_f32_tn", ["Half", "Int8"], "int8"),
        ("sm89_xmma_gemm_e4m3f16_e4m3f32_f32_tn", ["Half", "FP8"], "fp8"),
        ("sm80_xmma_gemm_bf16bf16_bf16f32_f32_tn", ["Float", "BFloat16"], "bf16"),
        ("cutlass_80_tensorop_s1688gemm_64x64", ["Float"], "tf32"),
        ("cutlass_75_tensorop_s1688gemm_f16_64x64", ["Half"], "fp16"),
        ("_gemm_mha_v2_0xbf16", ["Float", "Half", "Half", "Half"], "fp16"),
        ("__myl_FcAdd_0x1f16", ["Half", "Int8", "Int8"], "int8"),
        ("__myl_FcAdd_0x1f16", ["Half", "Int8"], None),
        ("__myl_Fc_0x1", ["Float", "Float"], None),
    ],
)
def test_a_residual_or_a_mask_does_not_decide_the_precision(tactic, types, expected):
    assert precision_of(tactic, *types) == expected


def test_the_weights_decide_where_the_name_says_nothing():
    assert precision_of("", "Half", "Int8", Weights={"Type": "Int8", "Count": 64}) == "int8"


@pytest.mark.parametrize(
    ("tactic", "macs"), [("__myl_AddTanh_0x51fc07", 0), ("__myl_MoveFcAdd_0x5107", None)]
)
def test_a_hash_is_not_taken_for_a_product(tactic, macs):
    report = json.dumps({"Layers": [layer("kgen", tactic, {"Datatype": "Half"})]})
    assert layers.kernels(report, "cuda", allows_tf32=False)[0].macs == macs


def resnet18_macs():
    """Work out ResNet-18's work on one image from its architecture: the stem's, and the total."""
    stem = 3 * 64 * 7 * 7 * 112**2
    total = stem + 4 * 64 * 64 * 9 * 56**2 + 512 * 1000
    for width, side in (128, 28), (256, 14), (512, 7):
        total += (3 * width * 9 + width // 2 * (9 + 1)) * width * side**2
    return stem, total


def real_kernels(name):
    if not (path := REPORTS / name).exists():
        pytest.skip("the reports from real GPUs are not here")
    return layers.kernels(path.read_text(), "cuda", allows_tf32=True)


@pytest.mark.parametrize(
    ("name", "precision"),
    [("fp32", "tf32"), ("fp16", "fp16"), ("int8", "int8"), ("int8_residuals", "int8")],
)
def test_real_reports_of_resnet18(name, precision):
    kernels, (stem, total) = real_kernels(f"trt_resnet18_a100_{name}.graph.json"), resnet18_macs()
    assert sum(kernel.macs for kernel in kernels) == 32 * total
    found, _ = shares(kernels, "cuda", precision, None)
    # With TF32 allowed, the builder chose a plain fp32 kernel for the stem alone.
    assert found.precision_share == pytest.approx(1 - stem / total if name == "fp32" else 1)
    assert found.ran_precision == layers.main_precision(kernels) == precision


def test_a_real_report_of_version_10_is_all_fp32():
    kernels = real_kernels("trt10_mnist_layers.json")
    convolutions = [1 * 32 * 25 * 28**2, 32 * 64 * 25 * 14**2]
    assert [kernel.macs for kernel in kernels if kernel.macs != 0] == [*convolutions, None]
    assert shares(kernels, "cuda", "fp32", None)[0].precision_share == 1
    assert shares(kernels, "cuda", "tf32", None)[0].precision_share == 0
