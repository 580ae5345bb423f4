"""What an ONNX file is called, by how it holds its weights."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import small_models
from backbench.models import onnx_reader, onnx_storage
from stored_models import FLOAT, HALF, INT4, INT8, MODELS, SCALES, STEP, Stored, typed


def find(body, functions="", **tensors):
    return onnx_storage.find(Stored("", "", body, tensors, functions=functions).proto())


@pytest.mark.parametrize("name", MODELS)
def test_each_way_to_store_weights_has_its_name(name):
    model = MODELS[name]
    found = onnx_storage.find(model.proto())
    assert (found.label, found.weights) == (model.label, model.weights)
    assert onnx_reader.inspect_file(model.save()).precision == model.label


@pytest.mark.parametrize(
    ("body", "table", "weights"),
    [
        ("r = Gather(t, i)\ny = DequantizeLinear(r, s)", INT8, "int8"),
        ("r = Gather(t, i)\nf = Cast<to = 1>(r)\nc = Sub(f, s)\ny = Mul(c, s)", INT8, "int8"),
        ("f = DequantizeLinear(t, s)\ny = Gather(f, i)", INT8, "int8"),
        ("y = com.microsoft.GatherBlockQuantized(t, i, s)", typed(INT4, TensorProto.INT4), "int4"),
        ("y = com.microsoft.GatherBlockQuantized<bits = 8>(t, i, s)", INT8.view("u1"), "int8"),
        ("y = com.microsoft.MatMulBnb4<quant_type = 1>(x, t, s)", INT8.view("u1"), "nf4"),
        ("k = Cast<to = 7>(t)\nw = Gather(palette, k)\ny = MatMul(x, w)", INT4 + 8, "palettized"),
        ("r = Gather(t, i)\ny = Cast<to = 1>(r)", HALF, "fp16"),
        ("r = Gather(t, i)\ny = Cast<to = 1>(r)", INT8, "fp32"),
        ("f = Cast<to = 1>(t)\nm = Mul(f, s)\ny = Add(x, m)", (INT8 > 0).view("u1"), "fp32"),
    ],
)
def test_a_table_counts_only_if_it_holds_weights(body, table, weights):
    found = find(f"i = ArgMax(x)\n{body}", t=table, s=STEP, palette=SCALES[:16])
    assert (found.precision, found.weights) == ("fp32", weights)


def test_a_large_float_table_does_not_hide_quantized_products():
    body = "i = ArgMax(x)\nr = Gather(t, i)\nw = DequantizeLinear(q, s)\ny = MatMul(r, w)"
    assert find(body, t=np.zeros((4000, 64), "f"), q=INT8, s=STEP).label == "int8-weights"


def test_one_small_quantized_product_does_not_name_the_model():
    body = "v = DequantizeLinear(q, s)\ngate = MatMul(x, v)\np = MatMul(x, w)\ny = Mul(p, gate)"
    assert find(body, q=INT8[:, :1], s=STEP, w=FLOAT).is_plain


def test_a_quantized_input_alone_does_not_make_a_model_int8():
    body = "a = QuantizeLinear(x, s)\nb = DequantizeLinear(a, s)\ny = MatMul(b, w)"
    assert find(body, s=STEP, w=FLOAT).is_plain


def test_activations_in_16_bit_integers_are_not_called_int8():
    body = "a = QuantizeLinear(x, s, z)\nb = DequantizeLinear(a, s, z)\n"
    body += "w = DequantizeLinear(q, s)\ny = MatMul(b, w)"
    assert find(body, s=STEP, z=np.uint16(0), q=INT8).label == "int16"


def test_a_function_that_calls_itself_ends():
    assert find("y = local.F(x)", "F (x) => (y) { y = local.F(x) }").is_plain


def test_the_libraries_quantizers_are_recognised():
    from onnxruntime import quantization

    quantization.quantize_dynamic(small_models.cnn(), "dynamic.onnx")
    assert onnx_storage.find(onnx.load("dynamic.onnx")).label == "int8-dynamic"


def test_packed_weights_count_in_full():
    found = onnx_reader.inspect_file(MODELS["n-bits"].save())
    assert found.weight_precisions == {"int4": INT4.size, "float32": 128}
