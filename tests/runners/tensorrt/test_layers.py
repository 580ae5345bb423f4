"""Precisions, as the engine inspector gives them."""

import json

import pytest

from backbench.measure.shares import shares, with_node_macs
from backbench_runners.tensorrt import layers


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
