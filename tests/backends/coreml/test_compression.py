"""What an ML program is called, by how it holds its weights."""

from pathlib import Path

import pytest

from backbench.backends.coreml import inspection, mil_text
from backbench.backends.coreml.mil_program import CoreMlModel


def blob(kind, shape="64, 64"):
    place = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
    return f"tensor<{kind}, [{shape}]>({place})"


def scaled(kind):
    return f"constexpr_blockwise_shift_scale(data = {blob(kind)}, scale = {blob('fp16', '64, 1')})"


@pytest.mark.parametrize(
    ("element", "weights", "precision"),
    [
        ("fp16", f"const()[val = {blob('fp16')}]", "fp16"),
        ("fp16", scaled("int8"), "int8-weights"),
        ("fp16", scaled("uint4"), "int4-weights"),
        (
            "fp16",
            f"constexpr_lut_to_dense(indices = {blob('uint6')}, lut = {blob('fp16', '64, 1')})",
            "compressed-weights",
        ),
        ("fp32", f"constexpr_cast()[source_val = {blob('fp16')}]", "fp16-weights"),
    ],
)
@pytest.mark.parametrize("operand", ["w", "t"])
def test_constexpr_weights_name_the_program(element, weights, precision, operand):
    text = f"""program(1.3) {{ func main<ios18>(tensor<{element}, [8, 64]> x) {{
        tensor<{element}, [64, 64]> w = {weights};
        tensor<{element}, [64, 64]> t = transpose(x = w);
        tensor<{element}, [8, 64]> y = matmul(x = x, y = {operand});
    }} -> (y); }}"""
    program = mil_text.parse(text, Path("model.mil"))
    assert inspection.inspect(CoreMlModel.of(program)).precision == precision
