"""NNCF's conversions, and what OpenVINO makes of their results, in the test's own process."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import openvino as ov
import pytest

import small_models
import stateful_models
from backbench.backends.openvino import float_layers
from backbench.backends.openvino.conversions import Compression, Quantization
from backbench.backends.openvino.service import NncfService
from backbench.backends.openvino.smoothing import smooth
from backbench_runners.openvino.runner import OpenVinoRunner
from backbench_runners.protocol import UnsupportedError
from doubles import vnni
from load_specs import loaded
from small_models import normal, sqnr_db

PLAIN = {
    "bits": 8,
    "is_symmetric": False,
    "group_size": None,
    "smoothing": 0.0,
    "has_float_tables": False,
    "float_layers": [],
}
OUTLYING = np.where(np.arange(64) % 16 == 3, 60, 1).astype(np.float32)


def inputs(seed, rows=8):
    return {"x": normal(rows, 64, seed=seed) * OUTLYING, "ids": np.arange(rows)}


def model():
    """Save a model in which a and b share their activations, and b and c their weights."""
    text = """m (float[n, 64] x, int64[n] ids) => (float[n, 64] y) {
        a = Gemm<transB = 1>(x, wa, bias)
        b = MatMul(x, wb)
        e = Gather(table, ids)
        s = Sum(a, b, e)
        t = Relu(s)
        c = MatMul(t, wb)
        r = Relu(c)
        y = MatMul(r, wy)
    }"""
    weights = {name: normal(64, 64, seed=i, scale=0.1) for i, name in enumerate(["wb", "wy"])}
    weights["wb"] /= OUTLYING[:, None]
    wa = normal(64, 64, seed=5, scale=0.1) / OUTLYING
    return small_models.save(
        "m.onnx", text, wa=wa, bias=normal(64), table=normal(40, 64, scale=0.1), **weights
    )


def truth(feeds):
    return onnxruntime.InferenceSession("m.onnx").run(None, feeds)[0]


def sample_files():
    for seed in range(4):
        np.savez(f"{seed}.npz", **inputs(seed))
    return [Path(f"{seed}.npz") for seed in range(4)]


def compress(source, **fields):
    how = Compression(**PLAIN | fields)
    NncfService().compress(source, Path("out.xml"), sample_files(), how)
    return Path("out.xml")


def stored_types(path):
    """Give the type of each layer's weights, as the file has them."""
    found = {}
    for op in ov.Core().read_model(path).get_ops():
        if (kind := op.get_type_name()) in ("MatMul", "Gather"):
            weights = op.input_value(int(kind == "MatMul"))
            found[op.get_friendly_name().split("/")[-1]] = vnni.stored_type(weights)
    # The Gemm's product has another name than its output.
    found["a"] = found.pop("WithoutBiases")
    return found


def run(runner, path, precision, feeds, **fields):
    loaded(runner, path, feeds, precision=precision, **fields)
    return runner.outputs(runner.bind(feeds)())["y"].copy()


def product_precisions(runner, feeds):
    return sorted(one.precision for one in runner.placement(feeds).kernels if one.macs)


@pytest.mark.parametrize(("bits", "group", "least", "most"), [(8, None, 25, 55), (4, 32, 5, 25)])
def test_compressed_weights_keep_names_and_dynamic_axes(bits, group, least, most):
    path = compress(model(), bits=bits, group_size=group)
    assert stored_types(path)["a"] == f"u{bits}"
    compiled = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for rows in (3, 40):
        feeds = inputs(9, rows) | {"x": normal(rows, 64)}
        assert least < sqnr_db(compiled(feeds)["y"], truth(feeds)) < most


def test_only_the_named_layers_stay_in_float_even_if_they_share_weights():
    path = compress(model(), float_layers=["a", "c"], has_float_tables=True)
    assert stored_types(path) == {"a": "f32", "b": "u8", "c": "f32", "e": "f32", "y": "u8"}


def test_an_irs_layers_go_by_their_operations_names():
    ov.save_model(source := ov.Core().read_model(model()), "m.xml", compress_to_fp16=True)
    (name,) = (op.get_friendly_name() for op in source.get_ops() if _gives(op, "b"))
    types = stored_types(compress(Path("m.xml"), float_layers=[name]))
    assert [layer for layer, kind in types.items() if kind != "u8"] == ["b"]


def _gives(op, tensor):
    return any(tensor in port.get_names() for port in op.outputs())


def test_a_layer_that_is_unknown_or_was_quantized_is_an_error():
    with pytest.raises(ValueError, match="no layer 'typo'"):
        compress(model(), float_layers=["typo"])
    compressed = ov.Core().read_model(compress(Path("m.onnx")))
    (name,) = (op.get_friendly_name() for op in compressed.get_ops() if _gives(op, "b"))
    with pytest.raises(RuntimeError, match="was to stay in float"):
        float_layers.require_float(compressed, [name])


def test_static_int8_of_an_onnx_model_leaves_a_layer_in_float():
    how = Quantization(bits=7, preset="performance", float_layers=["a"])
    NncfService().quantize(model(), Path("out.xml"), sample_files(), how)
    runner, feeds = OpenVinoRunner(), inputs(9)
    # With AVX-512, OpenVINO 2026.5 fuses these products at static shapes, and miscomputes them.
    wider = {"x": [16, 64], "ids": [16]}
    assert sqnr_db(run(runner, "out.xml", "int8", feeds, max_shapes=wider), truth(feeds)) > 5
    assert product_precisions(runner, feeds) == ["fp32", "int8", "int8", "int8"]


@pytest.mark.parametrize("in_float", [[], ["p"], ["q"], ["y"]])
def test_each_product_of_a_fused_chain_has_its_own_precision(in_float):
    text = """m (float[8, 64] x) => (float[8, 64] y) {
        p = MatMul(x, u)  q = MatMul(p, v)  y = MatMul(q, w)
    }"""
    weights = {name: normal(64, 64, seed=at, scale=0.1) for at, name in enumerate("uvw")}
    np.savez("sample.npz", **(feeds := {"x": normal(8, 64)}))
    how = Quantization(bits=7, preset="performance", float_layers=in_float)
    source = small_models.save("m.onnx", text, **weights)
    NncfService().quantize(source, Path("out.xml"), [Path("sample.npz")], how)
    runner = loaded(OpenVinoRunner(), "out.xml", feeds, precision="int8")
    found = [one.precision for one in runner.placement(feeds).kernels if one.macs]
    assert found == ["fp32" if name in in_float else "int8" for name in "pqy"]


def test_smoothing_changes_no_output():
    source, feeds = ov.Core().read_model(model()), inputs(9)
    before = len(source.get_ops())
    smooth(source, [inputs(1)], 0.5, kept=[])
    compiled = ov.Core().compile_model(source, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert len(source.get_ops()) > before
    assert sqnr_db(compiled(feeds)["y"], truth(feeds)) > 100


def test_a_decoder_keeps_its_state_when_it_is_smoothed_and_compressed():
    ids = np.arange(16).reshape(2, 8)
    feeds = {"input_ids": ids, "beam_idx": np.zeros(2, np.int32)}
    np.savez("sample.npz", **feeds)
    how = Compression(**PLAIN | {"smoothing": 0.5, "has_float_tables": True})
    source = Path(stateful_models.decoder())
    NncfService().compress(source, Path("out.xml"), [Path("sample.npz")] * 2, how)
    assert ov.Core().read_model("out.xml").get_variables()
    output = run(vnni.Runner(), "out.xml", "int8-dynamic", feeds)
    assert 25 < sqnr_db(output, stateful_models.first_of_decoder(ids)) < 60


def test_smoothing_makes_up_for_outlying_channels():
    source, feeds = model(), inputs(9)
    plain, smoothed = (
        sqnr_db(
            run(vnni.Runner(), compress(source, smoothing=s), "int8-dynamic", feeds), truth(feeds)
        )
        for s in (0, 0.5)
    )
    assert smoothed > plain + 6


@pytest.mark.parametrize(
    ("precision", "group", "quantized"),
    [
        ("int8-dynamic", None, 3),
        ("int8-dynamic", 24, 0),
        ("int8-weights", None, 0),
        ("fp32", 64, 3),
    ],
)
def test_each_product_is_read_back_by_what_it_does(precision, group, quantized):
    path, runner, feeds = compress(model(), float_layers=["c"]), vnni.Runner(), inputs(9)
    options = {vnni.GROUP_SIZE: str(group)} if group else {}
    run(runner, path, precision, feeds, options=options, profile=".")
    assert [step.precision for step in runner.profile().steps].count("int8") == quantized
    assert product_precisions(runner, feeds) == ["fp32"] * (4 - quantized) + ["int8"] * quantized


def test_the_weights_are_those_that_the_cpu_multiplies_in_int8(monkeypatch):
    def recipe(*weights):
        monkeypatch.setenv("DOUBLE", json.dumps({"weights": weights}))
        return vnni.Runner().recipe("cpu", "int8-dynamic")

    assert recipe("u8", "i8") == "int8-dynamic-asymmetric"
    assert recipe("i8") == "int8-dynamic-symmetric"
    with pytest.raises(UnsupportedError, match="leaves the activations in float"):
        recipe()


def test_this_cpu_has_dynamic_quantization_only_if_it_changes_a_whole_models_outputs():
    path, feeds = compress(model(), is_symmetric=True), inputs(9)
    without = run(OpenVinoRunner(), path, "int8-weights", feeds)
    runner = OpenVinoRunner()
    has_effect = sqnr_db(run(runner, path, "int8-dynamic", feeds), without) < 80
    assert ("int8" in product_precisions(runner, feeds)) == has_effect
    if has_effect:
        assert runner.recipe("cpu", "int8-dynamic").startswith("int8-dynamic")
    else:
        with pytest.raises(UnsupportedError, match="it needs"):
            runner.recipe("cpu", "int8-dynamic")
