"""The timed call on the CPU: bound inputs, and outputs in buffers that are reused."""

import numpy as np
import pytest

import small_models
from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.openvino.runner import OpenVinoRunner
from load_specs import loaded

pytestmark = pytest.mark.runtime
X = small_models.normal(400)


def results(text, inputs, outputs=("y",), runner=OnnxRuntimeRunner, calls=3, **weights):
    made = loaded(runner(), small_models.save("m.onnx", text, **weights), inputs, outputs)
    call = made.bind(inputs)
    return [made.outputs(call()) for _ in range(calls)]


@pytest.mark.parametrize("runner", [OnnxRuntimeRunner, OpenVinoRunner])
def test_every_call_writes_to_the_same_buffer_on_both_runtimes(runner):
    first, second, _ = results(
        "m (float[400] x) => (float[400] y) { y = Neg(x) }", {"x": X}, runner=runner
    )
    assert np.shares_memory(first["y"], second["y"])
    np.testing.assert_array_equal(second["y"], -X)


def test_scalars_empty_tensors_and_outputs_that_no_node_writes():
    text = """m (float[400] x, float k, int64[0] e)
        => (float y, float[400] x, float[2] w, int64[0] z)
        { y = Neg(k)
          z = Abs(e) }"""
    inputs = {"x": X, "k": np.array(2, np.float32), "e": np.zeros(0, np.int64)}
    for found in results(text, inputs, ("z", "y", "x", "w"), w=X[:2]):
        assert (found["y"].shape, found["y"], found["z"].shape) == ((), -2, (0,))
        np.testing.assert_array_equal(found["x"], X)
        np.testing.assert_array_equal(found["w"], X[:2])


def test_a_size_that_follows_the_data_changes_with_the_sample():
    text = "m (float[400] x) => (int64[1, n] y) { r = Relu(x)\n y = NonZero(r) }"
    runner = loaded(OnnxRuntimeRunner(), small_models.save("m.onnx", text), {"x": X})
    for x in X, X - 1, X[::-1].copy():
        call = runner.bind({"x": x})
        for _ in range(2):
            np.testing.assert_array_equal(runner.outputs(call())["y"], np.nonzero(x > 0))


def test_a_size_that_is_random_changes_with_the_call():
    text = """m (float[400] x) => (int64[1, n] y) {
        r = RandomNormalLike<seed = 1.0>(x)
        p = Relu(r)
        y = NonZero(p)
    }"""
    assert len({found["y"].size for found in results(text, {"x": X}, calls=6)}) > 2


def test_sequences_and_strings_do_not_pile_up():
    text = """m (int64[2] x) => (seq(int64[2]) y, string[2] z) {
        y = SequenceConstruct(x, x)
        z = Cast<to = 8>(x)
    }"""
    last = results(text, {"x": np.array([4, 5])}, ("y", "z"))[-1]
    assert (np.array(last["y"]).tolist(), last["z"].tolist()) == ([[4, 5]] * 2, ["4", "5"])


def test_a_fault_in_the_model_is_still_raised():
    text = "m (int64[1] i) => (float[1] y) { y = Gather(w, i) }"
    with pytest.raises(Exception, match="out of data bounds"):
        results(text, {"i": np.array([400])}, w=X)
