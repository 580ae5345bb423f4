import os
import threading
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx.reference import ReferenceEvaluator

import small_models
from backbench import BackbenchError
from backbench.models.cache import Cache
from backbench.models.convert import floats, int8
from backbench.models.convert.service import ConvertService
from backbench.models.sources import open_model
from backbench.stats.accuracy import compare

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def opened(source):
    return open_model(str(source), Path(), Cache())


def with_external_data():
    model = onnx.load(small_models.mlp())
    onnx.save(model, "split.onnx", save_as_external_data=True, location="split.data")
    return Path("split.onnx"), Path("split.data")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("m.onnx", None, "no such file"),
        ("m.onnx", lambda whole: b"", "empty"),
        ("m.onnx", lambda whole: whole[:5000], "corrupt or cut-off"),
        ("m.onnx", lambda whole: b"<html>Sign in</html>", "not an ONNX model"),
        ("m.onnx", lambda whole: LFS, "Git LFS pointer.*git lfs pull"),
        ("m.xml", lambda whole: LFS, "Git LFS pointer"),
        ("m.xml", lambda whole: b"<net version='11'><layers>", "not a readable OpenVINO IR"),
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
    model, data = with_external_data()
    data.write_bytes(content)
    with pytest.raises(BackbenchError, match=rf"split\.data.*{message}"):
        opened(model)


def test_external_data_must_be_in_the_models_folder():
    model, _ = with_external_data()
    model.write_bytes(model.read_bytes().replace(b"split.data", b"../it.data"))
    with pytest.raises(BackbenchError, match="outside the model's folder"):
        opened(model)


def test_the_hash_covers_external_data():
    model, data = with_external_data()
    before = opened(model).digest
    data.write_bytes(data.read_bytes()[::-1])
    assert opened(model).digest != before


def test_multiply_accumulates_of_grouped_and_plain_layers():
    macs = opened(small_models.cnn()).analyse({"x": [1, 16, 16, 16]}).macs
    assert macs == 256 * 32 * 16 * 9 + 256 * 32 * 9 + 32 * 10


@pytest.mark.parametrize("convert", [floats.to_fp16, floats.to_bf16])
def test_a_float_conversion_rounds_and_no_more(convert):
    Path("out").mkdir()
    convert(with_external_data()[0], Path("out/model.onnx"))
    x = small_models.normal(1, 8, 64)
    (y,) = ReferenceEvaluator(onnx.load("out/model.onnx")).run(None, {"x": x})
    low, high = (60, 80) if convert is floats.to_fp16 else (40, 60)
    assert y.dtype == np.float32
    assert low < compare(y, small_models.mlp_in_numpy(x)).sqnr_db < high


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("make", "shape"), [(small_models.mlp, (1, 8, 64)), (small_models.cnn, (1, 16, 16, 16))]
)
def test_int8_of_an_old_opset_is_valid_and_close(make, shape, symmetric):
    source, service = str(make(opset=11)), ConvertService()
    small_models.samples("data", x=[small_models.normal(*shape, seed=seed) for seed in range(8)])
    for folder in "ranges", "out":
        Path(folder).mkdir()
    service.calibrate(source, list(map(str, Path("data").iterdir())), 1, "ranges")
    service.to_int8(source, "out/model.onnx", "ranges", symmetric, 7)
    onnx.checker.check_model("out/model.onnx", full_check=True)
    feeds = {"x": small_models.normal(*shape, seed=99)}
    got, want = (ort.InferenceSession(p).run(None, feeds)[0] for p in ("out/model.onnx", source))
    assert 25 < compare(got, want).sqnr_db < 55


finite = st.floats(-(2.0**100), 2.0**100, width=32)


@given(arrays(np.float32, (3, 4), elements=finite), st.sampled_from([7, 8]))
def test_a_quantized_weight_is_within_half_a_step(values, bits):
    integers, scale = int8.quantize_weight(values, 1, bits)
    assert np.abs(integers.astype(int)).max() < 2 ** (bits - 1)
    assert (np.abs(integers * scale.astype(float) - values) <= 0.5001 * scale).all()


@given(finite, finite)
def test_activation_parameters_cover_the_range(a, b):
    scale, zero = int8.activation_parameters(
        np.array([[min(a, b)], [max(a, b)]], np.float32), False
    )
    for value in a, b, 0:
        assert -0.501 <= value / float(scale) + int(zero) <= 255.501


def test_concurrent_users_build_an_entry_once(tmp_path):
    builds, seen = [], []

    def build(folder):
        builds.append(folder)
        time.sleep(0.2)
        (folder / "file").write_text("whole")

    def use():
        seen.append((Cache(tmp_path).get("kind", "key", "label", build) / "file").read_text())

    threads = [threading.Thread(target=use) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(builds), seen) == (1, ["whole"] * 4)


def test_a_damaged_entry_is_built_again(tmp_path):
    def get():
        return Cache(tmp_path).get("kind", "key", "", lambda f: (f / "a").write_text("whole")) / "a"

    os.truncate(get(), 2)
    assert get().read_text() == "whole"


def test_clearing_spares_a_running_run_and_other_files(tmp_path):
    cache = Cache(tmp_path)
    (tmp_path / "mine.txt").write_text("keep")
    cache.get("kind", "key", "", lambda folder: (folder / "a").write_text("12345"))
    with cache.lease(), pytest.raises(BackbenchError, match="a run is using the cache"):
        cache.clear()
    assert (cache.clear(), cache.entries()) == (5, [])
    assert (tmp_path / "mine.txt").read_text() == "keep"


def test_a_disk_too_small_is_refused_before_any_work(measure, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: namedtuple("Usage", "free")(2**30))
    with pytest.raises(BackbenchError, match=r"disk is too full.*needs about 4\d\d\d MiB"):
        measure("action-dit-1b")
    assert not Path("results").exists()
