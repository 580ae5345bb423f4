"""The precision that is read back for MatMulNBits, which the profile doesn't give."""

from types import SimpleNamespace

import pytest

from backbench_runners.onnxruntime.block_products import show_compute_types
from backbench_runners.onnxruntime.kernels import kernels

EXACT = {"session.qdq_matmulnbits_accuracy_level": "1"}


@pytest.mark.parametrize(
    ("provider", "levels", "options", "block_bytes", "precision"),
    [
        ("CPU", {}, {}, 16, "int8"),
        ("CPU", {}, EXACT, 16, "fp32"),
        ("CPU", {"own": 0}, {}, 16, "fp32"),
        ("CPU", {"own": 4}, EXACT, 16, "int8"),
        ("CPU", {"": None}, {}, 16, None),
        ("CPU", {}, {}, 8, None),
        ("CUDA", {}, {}, 16, "fp32"),
        ("WebGpu", {}, {}, 16, None),
    ],
)
def test_the_accuracy_level_decides(provider, levels, options, block_bytes, precision):
    details = {
        "op_name": "MatMulNBits",
        "provider": f"{provider}ExecutionProvider",
        "input_type_shape": [{"float": [8, 64]}, {"uint8": [64, 2, block_bytes]}],
        "output_type_shape": [{"float": [8, 64]}],
    }
    events = [{"cat": "Node", "name": "own_kernel_time", "args": details}]
    spec = SimpleNamespace(model_facts={"accuracy_levels": levels}, options=options)
    show_compute_types(events, spec)
    assert [kernel.precision for kernel in kernels(events)] == [precision]
