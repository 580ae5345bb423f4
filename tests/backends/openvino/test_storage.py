"""What an IR is called, by how it holds its weights."""

from pathlib import Path

import numpy as np
import openvino as ov
import pytest
from openvino import opset13 as ops

from backbench.backends.openvino import reader
from backbench.models.model import ModelFile
from stored_models import FLOAT, INT4, INT8, SCALES, SIZE

LIMITS = [np.float32(-4), np.float32(4)] * 2


def read(make, compress=False):
    x = ops.parameter([1, SIZE], np.float32, name="x")
    ov.save_model(ov.Model([make(x).output(0)], [x]), "m.xml", compress_to_fp16=compress)
    model = reader.read(ModelFile("m.xml", Path("m.xml"), "openvino"))
    assert reader.inspect(Path("m.xml")).precision == model.storage.label
    return model.storage.label, model.storage.weights


def product(x, weights):
    return ops.matmul(x, weights, False, False)


def decompressed(values, element):
    tensor = ov.Tensor(element, [SIZE, SIZE])
    stored = tensor.data.reshape(-1).view(np.uint8)
    stored[:] = values.view(np.uint8).ravel()[: stored.size]
    scaled = ops.multiply(ops.convert(ov.op.Constant(tensor), "f16"), SCALES.astype(np.float16))
    return ops.convert(scaled, "f32")


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (ov.Type.u8, ("int8-weights", "int8")),
        (ov.Type.i8, ("int8-weights", "int8")),
        (ov.Type.u4, ("int4-weights", "int4")),
        (ov.Type.nf4, ("int4-weights", "nf4")),
        (ov.Type.f8e4m3, ("compressed-weights", "fp8")),
    ],
)
def test_compressed_weights_are_named(element, expected):
    assert read(lambda x: product(x, decompressed(INT8, element))) == expected


def test_weights_in_fp16_are_named():
    assert read(lambda x: product(x, FLOAT), compress=True) == ("fp16-weights", "fp16")
    assert read(lambda x: product(x, FLOAT)) == ("fp32", "fp32")


def test_fake_quantize_makes_a_model_int8_only_on_its_activations():
    def rounded(value):
        return ops.fake_quantize(value, *LIMITS, 256)

    assert read(lambda x: product(rounded(x), rounded(ops.constant(FLOAT)))) == ("int8", "int8")
    assert read(lambda x: product(x, rounded(ops.constant(FLOAT)))) == ("int8-weights", "int8")


def test_a_mask_is_no_weight():
    mask = ops.convert(ops.constant((INT4 > 0).astype(np.uint8)), "f32")
    assert read(lambda x: product(product(x, mask), FLOAT)) == ("fp32", "fp32")


def test_weights_in_a_branch_count():
    def branched(x):
        inner = [ops.parameter([1, SIZE], np.float32) for _ in range(2)]
        results = [ops.result(product(one, decompressed(INT8, ov.Type.u8))) for one in inner]
        node = ops.if_op(ops.greater(ops.reduce_sum(x, [0, 1]), np.float32(0)).output(0))
        node.set_then_body(ov.Model(results[:1], inner[:1]))
        node.set_else_body(ov.Model(results[1:], inner[1:]))
        node.set_input(x.output(0), *inner)
        node.set_output(*results)
        return node

    assert read(branched) == ("int8-weights", "int8")
