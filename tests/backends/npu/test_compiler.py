"""The searches among candidates, bias correction, and the keys that have no effect."""

import numpy as np
import pytest

from npu_oracle import COMPILES_KERNELS
from npu_programs import SAMPLES, assigned, compiled, everything, in_float, layer, with_an_outlier
from small_models import MLP_WEIGHTS, mlp, normal, save

pytestmark = COMPILES_KERNELS


def test_bias_correction_takes_off_each_channel_s_mean_error():
    path, samples = layer(), [{"x": 10 + 0.1 * normal(1, 50, 64)}]
    document = everything("int16", weight={"bias_correction": {"metric": "mae"}})
    want = in_float(path, samples[0])["y"]
    before, after = (
        (compiled(path, config, samples)[0].run(samples[0])["y"] - want).mean(axis=1)
        for config in (everything("int16"), document)
    )
    assert np.abs(after).max() < 1e-4 < 0.02 < np.abs(before).max()


@pytest.mark.parametrize(("metric", "clips"), [("mae", True), ("chebyshev", False)])
@pytest.mark.parametrize("search", ["modelwise_search", "layerwise_search"])
def test_a_search_follows_its_metric(search, metric, clips):
    settings = {"activation": {"max_percentile": [1.0, 0.9999]}, search: {"metric": metric}}
    made = compiled(layer(), everything("int8", **settings), with_an_outlier())[1]
    assert (made.spec.ranges["x"].high < 10) == clips


def test_a_layerwise_search_picks_per_node_and_wins():
    text = "m (float[1, n, 64] x, float[1, n, 64] z) => (float[] y) {"
    text += "a = MatMul(x, w) b = MatMul(z, w) y = Add(a, b) }"
    path = save("m.onnx", text, w=MLP_WEIGHTS["w1"])
    samples = [with_an_outlier()[0] | {"z": normal(1, 2000, 64, seed=3)}]
    searches = dict.fromkeys(("modelwise_search", "layerwise_search"), {"metric": "mae"})  # noqa: RUF024
    document = everything("int8", activation={"max_percentile": [1.0, 0.99]}, **searches)
    made = compiled(path, document, samples)[1]
    assert made.spec.ranges["x"].high < 3 < 4 < made.spec.ranges["z"].high
    assert "layerwise_search wins" in made.notes[0]


@pytest.mark.parametrize(
    ("document", "note"),
    [
        (everything("int8", activation={"num_bin": 2048}), "num_bin` has no effect"),
        (
            everything("int8", activation={"calibration_type": "kl", "max_percentile": 0.9}),
            "max_percentile` has no effect",
        ),
        (everything("int16", activation={"asymmetric": [True]}), "asymmetric` has no effect"),
        (everything("float16", activation={"per_channel": True}), "per_channel` has no effect"),
        (everything("float16", weight={"bias_correction": {}}), "bias_correction` has no effect"),
        (everything("int8", modelwise_search={}), "there is only one candidate"),
        (everything("int8") | {"op_config": {"Conv": {"qtype": "int16"}}}, "it matches no node"),
        (
            {"op_config": {"Relu": {"qtype": "int16"}}, "node_config": {"/c": {"qtype": "int8"}}},
            "`op_config.Relu` has no effect: rules of higher precedence",
        ),
        ({"node_config": {"/c": {"input1": "int16"}}}, "input 1 is not one that is quantized"),
    ],
)
def test_a_key_without_an_effect_is_reported(document, note):
    _, made = compiled(mlp(), document, SAMPLES)
    assignment = assigned(mlp(), document)
    notes = assignment.notes + made.notes
    assert len(notes) == 1
    assert note in notes[0]
