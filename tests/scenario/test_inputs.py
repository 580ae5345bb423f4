import numpy as np
import pytest

import small_models
from backbench.errors import BackbenchError

MLP = 'model = "mlp.onnx"\n'


@pytest.fixture(autouse=True)
def models():
    small_models.mlp(rows="rows")
    small_models.embedding()


def test_generated_inputs_are_valid_and_repeatable(plan):
    first, again, other = (
        plan(f"model = 'embedding.onnx'\ndims.seq = 999\nseed = {seed}").cases[0].samples[0]
        for seed in (0, 0, 1)
    )
    tensors = first.tensors()
    assert set(tensors["ids"].ravel()) == set(range(50))
    assert list(tensors["attention_mask"][0]) == [1] * 750 + [0] * 249
    assert np.array_equal(tensors["ids"], again.tensors()["ids"])
    assert not np.array_equal(tensors["ids"], other.tensors()["ids"])


def test_a_length_follows_its_dimension_and_a_guess_reaches_the_answer(plan, cli):
    text = """m (float[1, n] x, int64[1] lengths, float[2] scales) => (float[1, 2] y) {
        total = ReduceSum(x, last)
        count = Cast<to = 1>(lengths)
        mean = Div(total, count)
        y = Mul(mean, scales)
    }"""
    small_models.save("m.onnx", text, last=np.array([1]))
    fills = "[inputs]\nlengths = {fill = 'size', of = 'n'}\nscales.fill = [0.5, 2]"
    groups = plan(f"model = 'm.onnx'\ndims.n = [3, 7]\n{fills}").groups
    made = [group.cases[0].samples[0].tensors() for group in groups]
    assert [(*one["lengths"], *one["scales"]) for one in made] == [(3, 0.5, 2), (7, 0.5, 2)]
    guessed = cli("run", "m.onnx", "--dim", "n=3", "-t", "ort:cpu", "-p", "fp32", "--quick")
    assert "lengths was filled with ones" in guessed.stdout


@pytest.mark.parametrize(
    "extra", ["dims.rows = 3", "data = 'data'", "data = 'data'\ncalibration = 'more'"]
)
def test_calibration_never_sees_a_judged_sample(plan, extra):
    values = [small_models.normal(1, 3, 64, seed=seed) for seed in range(6)]
    small_models.samples("data", x=[*values[:4], values[0]])
    small_models.samples("more", x=values[2:])
    planned = plan(MLP + extra, precisions=["int8"])
    judged, calibrating = (
        {sample.tensors()["x"].tobytes() for sample in group}
        for group in (planned.cases[0].samples, planned.cases[0].calibration)
    )
    assert judged and calibrating and not judged & calibrating
    assert {case.shape for case in planned.cases} == {"rows=3"}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"idz": [[[1]]], "attention_mask": [[[1]]]}, "did you mean 'ids'"),
        ({"ids": [[[1]]]}, "'attention_mask' is missing"),
        ({"ids": [[[50]]], "attention_mask": [[[1]]]}, "index 50, but its table has 50 rows"),
        ({"ids": [[[1.5]]], "attention_mask": [[[1]]]}, "don't fit the model's int64"),
        ({"ids": [[[1, 2]]], "attention_mask": [[[1]]]}, "seq is both"),
        ({"ids": [np.array([[{}]])], "attention_mask": [[[1]]]}, "holds object; expected numbers"),
    ],
)
def test_a_bad_sample_is_named(plan, columns, message):
    small_models.samples("data", **columns)
    with pytest.raises(BackbenchError, match=rf"0\.npz.*{message}"):
        plan("model = 'embedding.onnx'\ndata = 'data'")
