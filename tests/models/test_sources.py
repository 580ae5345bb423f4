from pathlib import Path

import numpy as np
import onnx
import pytest

import small_models
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.models.cache import Cache
from backbench.models.sources import open_model

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def opened(source):
    return open_model(str(source), Path(), Cache(), installed().formats)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("m.onnx", None, "no such file"),
        ("m.onnx", lambda whole: b"", "empty"),
        ("m.onnx", lambda whole: whole[:5000], "corrupt or cut-off"),
        ("m.onnx", lambda whole: b"<html>Sign in</html>", "not an ONNX model"),
        ("m.onnx", lambda whole: LFS, "Git LFS pointer.*git lfs pull"),
        ("m.xml", lambda whole: LFS, "Git LFS pointer"),
        ("m.pt", lambda whole: whole, "expected a model that ends in .onnx"),
    ],
)
def test_a_bad_model_is_named(name, damage, message):
    if damage:
        Path(name).write_bytes(damage(small_models.mlp().read_bytes()))
    with pytest.raises(BackbenchError, match=f"{name}.*{message}"):
        opened(name)


@pytest.mark.parametrize(
    ("content", "message"), [(b"abc", "cut off at 3 of"), (LFS, "LFS pointer")]
)
def test_bad_external_data_is_named(content, message):
    model, data = small_models.mlp_with_external_data()
    data.write_bytes(content)
    with pytest.raises(BackbenchError, match=rf"split\.data.*{message}"):
        opened(model)


def test_external_data_must_be_in_the_models_folder():
    model, _ = small_models.mlp_with_external_data()
    model.write_bytes(model.read_bytes().replace(b"split.data", b"../it.data"))
    with pytest.raises(BackbenchError, match="outside the model's folder"):
        opened(model)


def test_the_hash_covers_external_data():
    model, data = small_models.mlp_with_external_data()
    before = opened(model).digest
    data.write_bytes(data.read_bytes()[::-1])
    assert opened(model).digest != before


def test_the_hash_covers_the_external_data_of_a_local_function():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17, "own": 1]>
        m (float[4] x) => (float[4] y) { y = own.Scale(x) }
        <domain: "own", opset_import: ["": 17]>
        Scale (a) => (b) { w = Constant<value = float[1] {0}>()  b = Mul(a, w) }"""
    )
    digests = set()
    for scale in 1, 2:
        weight = onnx.numpy_helper.from_array(np.full(4, scale, np.float32))
        Path("w.data").write_bytes(weight.raw_data)
        onnx.external_data_helper.set_external_data(weight, "w.data")
        weight.ClearField("raw_data")
        model.functions[0].node[0].attribute[0].t.CopyFrom(weight)
        Path("m.onnx").write_bytes(model.SerializeToString())
        digests.add(opened("m.onnx").digest)
    assert len(digests) == 2


def test_multiply_accumulates_are_counted_for_grouped_and_plain_layers():
    macs = opened(small_models.cnn()).analyse({"x": [1, 16, 16, 16]}).macs
    assert macs == 256 * 32 * 16 * 9 + 256 * 32 * 9 + 32 * 10
