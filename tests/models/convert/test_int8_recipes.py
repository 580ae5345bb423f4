"""The settings and the float layers of the static int8 graph, on ONNX Runtime itself."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import masked_models
import small_models
from backbench.models.convert.int8_settings import Int8Settings
from backbench.models.convert.int8_statistics import Statistics, histogram
from backbench.models.convert.service import ConvertService
from backbench.stats.accuracy import compare
from small_models import normal

pytestmark = pytest.mark.runtime


class Calibrated:
    """A model that is calibrated once, and quantized in any way."""

    def __init__(self, source, samples, axes=None):
        self.source, self.samples, self.numbers = source, samples, itertools.count()
        files = [Path(f"sample{number}.npz") for number in range(len(samples))]
        for file, sample in zip(files, samples, strict=True):
            np.savez(file, **sample)
        self.folder = self.new_folder()
        ConvertService().calibrate_fully(source, files, [axes or {}] * len(files), 1, self.folder)

    def new_folder(self):
        (folder := Path(f"{self.source.stem}-{next(self.numbers)}")).mkdir()
        return folder

    def quantize(self, *float_layers, symmetric=False, bits=7, **settings):
        path = self.new_folder() / "model.onnx"
        arguments = self.folder, symmetric, bits, list(float_layers), settings
        ConvertService().to_int8(self.source, path, *arguments)
        onnx.checker.check_model(path, full_check=True)
        return path

    def outputs(self, path):
        session = ort.InferenceSession(path)
        return np.array([session.run(None, sample)[0] for sample in self.samples])

    def sqnr_db(self, path):
        return compare(self.outputs(path), self.outputs(self.source)).sqnr_db


def operators(path):
    return Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)


def kernels(path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimized.onnx"
    ort.InferenceSession(path, options, disabled_optimizers=["MatMulAddFusion"])
    return operators("optimized.onnx")


def inputs(*shape, gain=1.0, shift=0.0):
    return [{"x": np.float32(gain) * normal(*shape, seed=seed) + shift} for seed in range(8)]


@pytest.mark.parametrize("opset", [11, 17])
def test_float_layers_keep_their_names_through_an_upgrade_and_a_folded_batch_norm(opset):
    cnn = Calibrated(small_models.cnn(opset=opset), inputs(1, 16, 16, 16))
    assert kernels(cnn.quantize())["QLinearConv"] == 2
    for name in "ad":
        assert kernels(cnn.quantize(name))["QLinearConv"] == 1
    all_float = cnn.quantize("a", "d", "y")
    assert not operators(all_float).keys() & {"QuantizeLinear", "DequantizeLinear", "Mul"}
    assert cnn.sqnr_db(all_float) > 100
    with pytest.raises(ValueError, match="can't leave '/a' in float"):
        cnn.quantize("/a")


def test_a_product_keeps_its_name_when_it_becomes_a_gemm():
    text = """m (float[4, 32] x) => (float[4, 32] y) {
        a = MatMul(x, w)
        y = BatchNormalization(a, gain, gain, gain, gain)
    }"""
    source = small_models.save("m.onnx", text, w=normal(32, 32), gain=2 + normal(32, scale=0.1))
    assert "QuantizeLinear" not in operators(Calibrated(source, inputs(4, 32)).quantize("a"))


@pytest.mark.parametrize("between", ["Identity", "MaxPool<kernel_shape = [2, 2]>"])
def test_onnx_runtime_leaves_a_float_layer_between_two_int8_layers_in_float(between):
    text = f"""m (float[1, 8, 8, 8] x) => (float[1, 8, ?, ?] y) {{
        a = Conv(x, w1)
        b = {between}(a)
        c = Conv(b, w2)
        y = Conv(c, w3)
    }}"""
    weights = {f"w{seed}": normal(8, 8, 1, 1, seed=seed) for seed in (1, 2, 3)}
    model = Calibrated(small_models.save("m.onnx", text, **weights), inputs(1, 8, 8, 8))
    path = model.quantize("c")
    assert (kernels(path)["QLinearConv"], kernels(path)["Conv"]) == (2, 1)
    assert model.sqnr_db(path) > 28


OUTLIERS = np.where(np.arange(64) % 16, 1, 60).astype(np.float32)
PRODUCERS = {
    "norm": "h = LayerNormalization(x, gain, shift)",
    "affine": "s = Mul(x, gain)\n h = Add(shift, s)",
    "gate": "u = MatMul(x, up)\n g = Sigmoid(x)\n h = Mul(g, u)",
}


def with_outliers(producer, last="y = MatMul(h, w)"):
    text = f"m (float[1, 16, 64] x) => (float[1, 16, 64] y) {{ {PRODUCERS[producer]}\n {last} }}"
    weights = {
        "gain": OUTLIERS,
        "shift": normal(64, seed=1),
        "up": normal(64, 64, seed=2) * OUTLIERS,
        "w": normal(64, 64, seed=3) / OUTLIERS[:, None],
    }
    return Calibrated(small_models.save("m.onnx", text, **weights), inputs(1, 16, 64))


@pytest.mark.parametrize("producer", PRODUCERS)
@pytest.mark.parametrize("smoothing", [0.5, "auto"])
def test_smoothing_cuts_the_error_and_folds_into_the_nodes_before(producer, smoothing):
    model = with_outliers(producer)
    smoothed = model.quantize(smoothing=smoothing)
    assert model.sqnr_db(smoothed) > max(28, model.sqnr_db(model.quantize(smoothing="off")) + 10)
    nodes = onnx.load(smoothed).graph.node
    assert [node.op_type for node in nodes if "h" in node.input] == ["QuantizeLinear"]


def test_smoothing_leaves_a_tensor_as_it_is_for_its_other_readers():
    model = with_outliers("norm", "p = MatMul(h, w)\n q = MatMul(h, w)\n y = Add(p, q)")
    for float_layers, products in ((), 0), (("q",), 1):
        path = model.quantize(*float_layers, smoothing="auto")
        assert operators(path)["Mul"] == products
        assert model.sqnr_db(path) > 30


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ("p = MatMul(x, w)\n y = Add(b, p)", ([64, 32], [32, 6], [64, 6])),
        ("y = Gemm<alpha = 0.5>(x, w, b)", ([64, 32], [32, 6], [64, 6])),
        ("y = Gemm<transB = 1>(x, w, b)", ([64, 32], [6, 32], [64, 6])),
        ("y = Conv<group = 2>(x, w, b)", ([1, 8, 18, 18], [6, 4, 3, 3], [1, 6, 16, 16])),
    ],
)
def test_bias_correction_removes_the_mean_error(nodes, shapes, symmetric):
    x, w, y = shapes
    text = f"m (float{x} x) => (float{y} y) {{ {nodes} }}"
    source = small_models.save("m.onnx", text, w=normal(*w), b=normal(6))
    shift = normal(x[1], *[1] * (len(x) - 2), seed=9)
    model = Calibrated(source, inputs(*x, gain=0.3, shift=shift))

    def mean_error(**settings):
        path = model.quantize(symmetric=symmetric, bits=4, smoothing="off", **settings)
        errors = np.moveaxis(model.outputs(path) - model.outputs(source), 2, 0)
        return np.abs(errors.reshape(6, -1).mean(axis=1)).max()

    assert mean_error(bias_correction=True) < mean_error() / 10


def test_integer_chains_leave_no_float_between_convolutions():
    text = """m (float[1, 8, 8, 8] x) => (float[1, 8, 1, 1] y) {
        a = Conv(x, w1)
        b = Sigmoid(a)
        c = Mul(a, b)
        d = MaxPool<kernel_shape = [2, 2]>(c)
        e = Conv(d, w2)
        f = Add(e, d)
        g = GlobalAveragePool(f)
        y = Conv(g, w1)
    }"""
    weights = {f"w{seed}": normal(8, 8, 1, 1, seed=seed, scale=0.4) for seed in (1, 2)}
    model = Calibrated(small_models.save("m.onnx", text, **weights), inputs(1, 8, 8, 8))
    path = model.quantize(integer_chains=True, calibration="mse")
    assert kernels(model.quantize())["QuantizeLinear"] > 1
    assert (kernels(path)["QuantizeLinear"], kernels(path)["DequantizeLinear"]) == (1, 1)
    assert model.sqnr_db(path) > 28


def test_padded_positions_do_not_shape_the_ranges():
    sample = masked_models.sample("1100", "1110")
    x = normal(2, 4, 8) + np.float32(1000) * (sample["attention_mask"] == 0)[..., None]
    text = """m (float[2, 4, 8] x, int64[2, 4] attention_mask) => (float[2, 4, 8] y) {
        y = MatMul(x, w)
    }"""
    samples = [{"x": x, "attention_mask": sample["attention_mask"]}]
    axes = {"x": [{"mask": "attention_mask", "axis": 1, "size": 4, "batch_axis": 0}]}
    model = Calibrated(small_models.save("m.onnx", text, w=normal(8, 8)), samples, axes)
    found, real = Statistics.load(model.folder), x[sample["attention_mask"] == 1]
    np.testing.assert_array_equal(found.ranges["x"][1], np.maximum(real.max(axis=0), 0))
    np.testing.assert_allclose(found.moments["x"], [real.mean(0), (real**2).mean(0)], atol=1e-6)
    assert found.histograms["x"].sum() == real.size


def test_a_large_tensor_is_thinned_out_but_keeps_its_extremes():
    text = "m (float[1, 1, 1024, 1024] x) => (float[1, 1, 1024, 1024] y) { y = Conv(x, w) }"
    x = normal(1, 1, 1024, 1024)
    model = Calibrated(small_models.save("m.onnx", text, w=normal(1, 1, 1, 1)), [{"x": x}])
    found = Statistics.load(model.folder)
    assert found.ranges["x"].ravel().tolist() == [x.min(), x.max()]
    assert found.histograms["x"].sum() == pytest.approx(x.size, rel=1e-3)


def clipped(values, method, symmetric=False):
    ranges = {"x": np.array([[values.min()], [values.max()]])}
    return Statistics(ranges, {"x": histogram(values)}, {}).clipped("x", method, symmetric).ravel()


def test_the_ranges_agree_with_numpy_and_with_trying_every_end():
    values = np.random.default_rng(0).lognormal(size=400_000).astype(np.float32)
    assert clipped(values, "percentile")[1] == pytest.approx(np.percentile(values, 99.999), rel=0.1)

    def error(high):
        step = high / 255
        return np.mean((np.minimum(np.rint(values / step), 255) * step - values) ** 2)

    least = min(map(error, values.max() * np.linspace(0.3, 1, 30)))
    assert error(clipped(values, "mse")[1]) < 1.02 * least


@given(
    arrays(np.float32, 20, elements=st.floats(-(2.0**100), 2.0**100, width=32)),
    st.sampled_from(["percentile", "mse"]),
    st.booleans(),
)
def test_a_clipped_range_lies_within_the_whole_range(values, method, symmetric):
    low, high = clipped(values, method, symmetric)
    assert min(values.min(), 0) <= low <= high <= max(values.max(), 0)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"smothing": 0.5}, "no setting 'smothing'"),
        ({"smoothing": 2}, "a number from 0 to 1"),
        ({"calibration": "entropy"}, "unknown calibration 'entropy'"),
    ],
)
def test_a_wrong_setting_is_named(settings, problem):
    with pytest.raises(ValueError, match=problem):
        Int8Settings.of(settings)
