"""A layer's simulated error, against the same rounding written out in NumPy."""

from pathlib import Path

import numpy as np
import pytest

import small_models
from backbench.models.convert.simulation import SimulationService
from backbench.models.rounding import BY_PRECISION, Rounding
from small_models import normal

W1, W2 = normal(64, 32, seed=1), normal(32, 16, seed=2)
X = normal(8, 64, seed=3) * np.where(np.arange(64) == 5, 30, 1).astype(np.float32)


def simulated(path, layers, rounding, x=X):
    np.savez("x.npz", x=x)
    service = SimulationService()
    assert service.load(path, layers, rounding, 1) == layers
    if rounding.activations == "static" or rounding.smoothing:
        service.calibrate([Path("x.npz")])
    service.take_samples([Path("x.npz")], [{}], None, by_cosine=False)
    return service


def two_products(opset=17):
    text = """g (float[8, 64] x) => (float[8, 16] y) {
        w1 = Transpose(stored)
        a = MatMul(x, w1)
        y = Gemm<transB = 1>(a, w2)
    }"""
    return small_models.save("m.onnx", text, opset, stored=W1.T.copy(), w2=W2.T.copy())


def on_grid(values, step):
    return np.rint(values / step) * step


def by_column(weights, top=127):
    return on_grid(weights, np.abs(weights).max(axis=0) / top)


def by_tensor(x):
    return on_grid(x, np.ptp(x) / 255)


def by_group(x):
    rows = x.reshape(-1, 16)
    return on_grid(rows, np.abs(rows).max(axis=1, keepdims=True) / 127).reshape(x.shape)


def noise(got, want):
    return np.sum((got - want) ** 2) / np.sum(want**2)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("rounding", "product"),
    [
        (Rounding(activations="float"), lambda x, w: x @ by_column(w)),
        (
            Rounding(activations="float", weight_bits=4, weight_group=16),
            lambda x, w: x @ np.vstack([by_column(part, 7) for part in np.split(w, len(w) // 16)]),
        ),
        (Rounding(activations="dynamic"), lambda x, w: by_tensor(x) @ by_column(w)),
        (Rounding(activations="static"), lambda x, w: by_tensor(x) @ by_column(w)),
        (
            Rounding(activations="dynamic", activation_group=16),
            lambda x, w: by_group(x) @ by_column(w),
        ),
    ],
)
def test_only_the_named_layers_are_rounded(rounding, product, opset):
    if opset == 11:
        text = "g (float[8, 64] x) => (float[8, 16] y) { a = MatMul(x, w1)\n y = MatMul(a, w2) }"
        path = small_models.save("m.onnx", text, opset, w1=W1, w2=W2)
    else:
        path = two_products(opset)
    service, exact = simulated(path, ["a", "y"], rounding), X @ W1 @ W2
    assert service.error_alone([]) < 1e-12
    assert service.error_alone(["a"]) == pytest.approx(noise(product(X, W1) @ W2, exact), rel=0.02)
    assert service.error_alone(["y"]) == pytest.approx(noise(product(X @ W1, W2), exact), rel=0.02)


@pytest.mark.parametrize("activations", ["static", "dynamic"])
def test_smoothing_lowers_the_error_of_an_outlying_channel(activations):
    plain, smoothed = (
        simulated(two_products(), ["a"], rounding).error_alone(["a"])
        for rounding in (
            Rounding(activations=activations, smoothing=alpha) for alpha in (None, 0.5)
        )
    )
    assert smoothed < plain / 3


def test_a_static_convolution_also_rounds_its_result_after_the_relu():
    text = "g (float[1, 4, 8, 8] x) => (float[1, 6, 8, 8] y) { c = Conv(x, w)\n y = Relu(c) }"
    x, w = normal(1, 4, 8, 8), normal(4, 6, seed=1)
    path = small_models.save("c.onnx", text, w=w.T.reshape(6, 4, 1, 1).copy())
    pixels = x.reshape(4, 64).T
    exact = np.maximum(pixels @ w, 0)
    got = on_grid(np.clip(by_tensor(pixels) @ by_column(w), 0, exact.max()), exact.max() / 255)
    error = simulated(path, ["c"], BY_PRECISION["int8"], x).error_alone(["c"])
    assert error == pytest.approx(noise(got, exact), rel=0.02)


def test_a_table_is_rounded_by_row():
    text = "g (int64[3] x) => (float[3, 32] y) { y = Gather(w, x) }"
    path, ids = small_models.save("t.onnx", text, w=W1), np.array([1, 7, 9])
    service = simulated(path, ["y"], Rounding(activations="dynamic", op_types=["Gather"]), ids)
    assert service.error_alone(["y"]) == pytest.approx(noise(by_column(W1.T).T[ids], W1[ids]), 0.02)


def test_in_fp16_both_the_node_that_overflows_and_its_reader_are_to_blame():
    text = """g (float[8, 64] x) => (float[8, 64] y) {
        squared = Mul(x, x)
        root = Sqrt(squared)
        y = Neg(root)
    }"""
    path, x = small_models.save("h.onnx", text), 100 * X
    service = simulated(path, ["squared", "root", "y"], BY_PRECISION["fp16"], x)
    assert min(service.error_alone(["squared"]), service.error_alone(["root"])) > 0.1
    rounded = np.abs(x).astype(np.float16).astype(np.float32)
    assert service.error_alone(["y"]) == pytest.approx(noise(rounded, np.abs(x)), rel=0.02)


def test_bf16_has_64_times_the_noise_of_fp16():
    fp16, bf16 = (
        simulated(two_products(), ["a"], BY_PRECISION[kind], normal(8, 64)).error_alone(["a"])
        for kind in ("fp16", "bf16")
    )
    assert 40 < bf16 / fp16 < 100
