"""The options that make each provider compute in the precision that was asked for."""

import pytest

from backbench_runners.onnxruntime.precision_options import environment, provider_options
from backbench_runners.protocol import UnsupportedError


@pytest.mark.parametrize(
    ("device", "precision", "given", "expected"),
    [
        ("cuda", "fp32", {"use_tf32": "1"}, {"use_tf32": "1"}),
        ("coreml", "fp32", {}, {"ModelFormat": "MLProgram"}),
        # The bindings of TensorRT's provider take True and False, and raise on 1 and 0.
        ("tensorrt", "fp32", {}, {"trt_fp16_enable": "False", "trt_int8_enable": "False"}),
        ("tensorrt", "fp16", {}, {"trt_fp16_enable": "True", "trt_int8_enable": "False"}),
        ("tensorrt", "int8", {}, {"trt_int8_enable": "True"}),
        ("tensorrt", "bf16", {}, {"trt_fp16_enable": "False", "trt_bf16_enable": "True"}),
        ("tensorrt", "int8", {"trt_fp16_enable": "0"}, {"trt_fp16_enable": "False"}),
        ("tensorrt", "fp16", {"trt_min_subgraph_size": "1"}, {"trt_min_subgraph_size": "1"}),
        ("openvino", "fp32", {"device_type": "GPU.1"}, {"precision": "FP32"}),
        ("openvino", "fp16", {"device_type": "NPU"}, {"precision": "FP16"}),
        ("openvino", "int8", {}, {"device_type": "CPU", "precision": "FP32"}),
        ("qnn", "fp32", {}, {"backend_type": "htp", "enable_htp_fp16_precision": "0"}),
    ],
)
def test_a_precision_sets_its_options(device, precision, given, expected):
    assert expected.items() <= provider_options(device, precision, given).items()


def test_what_a_provider_cannot_be_told_or_would_refuse():
    assert environment("tensorrt") == {"NVIDIA_TF32_OVERRIDE": "0"}
    assert "backend_type" not in provider_options("qnn", "int8", {"backend_path": "QnnGpu.dll"})
    with pytest.raises(UnsupportedError, match="no fp32 on the NPU"):
        provider_options("openvino", "fp32", {"device_type": "NPU"})
