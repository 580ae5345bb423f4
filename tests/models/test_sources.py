from pathlib import Path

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


def test_multiply_accumulates_are_counted_for_grouped_and_plain_layers():
    macs = opened(small_models.cnn()).analyse({"x": [1, 16, 16, 16]}).macs
    assert macs == 256 * 32 * 16 * 9 + 256 * 32 * 9 + 32 * 10
