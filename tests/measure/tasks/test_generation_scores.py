"""A generation's perplexity and agreement, against the same decoder in NumPy."""

from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from scipy.special import log_softmax

import decoders
from backbench.backends.workspace import Workspace
from backbench_runners.generation.scores import Scores

TEXTS = [np.random.default_rng(size).integers(decoders.VOCAB, size=size) for size in (2, 9, 30, 5)]
JUDGED = TEXTS[:3]  # the last one is set aside to calibrate


def perplexity(form):
    nll = []
    for text in (text.tolist() for text in JUDGED):
        if form in decoders.WITH_ENCODER:
            logits, following = decoders.logits([decoders.START_TOKEN, *text[:-1]], text), text
        else:
            logits, following = decoders.logits(text[:-1]), text[1:]
        nll += list(-log_softmax(logits, axis=-1)[np.arange(len(following)), following])
    return np.exp(np.mean(nll))


def keep_only_last_logits(path):
    model = onnx.load(path)
    (given,) = (one for one in model.graph.input if one.name == "num_logits_to_keep")
    model.graph.input.remove(given)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1), given.name))
    onnx.save(model, path)


@pytest.fixture
def data():
    Path("data").mkdir()
    for number, text in enumerate(TEXTS):
        np.savez(f"data/{number}.npz", input_ids=text)
    return "data"


@pytest.mark.parametrize("form", ["logits_to_keep", "encoder_split"])
def test_the_perplexity_is_that_of_the_whole_texts_at_every_prompt_length(measure, data, form):
    folder = decoders.write(Path("tiny"), form)
    if form == "logits_to_keep":
        keep_only_last_logits(folder / "model.onnx")
    flags = {"prompt_tokens": ["3"], "new_tokens": ["4"], "dims": ["prompt_tokens=3,12"]}
    real = Workspace.sample_file
    with mock.patch.object(Workspace, "sample_file", autospec=True, side_effect=real) as given:
        rows = measure(folder, data=data, **flags)
    texts = [call for call in given.call_args_list if call.args[1].examples]
    assert len(texts) == 2 * len(JUDGED), "once for the reference, and once for both cases"
    assert [(row.status, row.task_metric, row.inputs) for row in rows] == [
        ("ok", "perplexity", "real")
    ] * 2
    for row in rows:
        assert row.task_score == pytest.approx(perplexity(form), rel=1e-4)
        assert (row.agreement, row.task_samples) == (1, len(JUDGED))
        with np.load(row.outputs_file) as saved:
            expected = decoders.greedy(form, saved["input_ids"], 4)
            assert saved["generated_ids"].tolist() == [expected]


def test_random_tokens_give_an_agreement_and_a_cosine_but_no_perplexity(measure):
    lengths = {"prompt_tokens": ["40"], "new_tokens": ["20"]}
    (row,) = measure(decoders.BUILTIN, precisions=["int4-weights"], max_drop=0.01, **lengths)
    assert (row.inputs, row.task_metric, row.task_score, row.task_drop) == (
        "synthetic",
        *[None] * 3,
    )
    assert 0.3 < row.agreement < 1
    assert 0.9 < row.cosine < 1
    assert "perplexity needs real text" in row.reason


def test_an_offset_of_all_logits_changes_nothing_that_is_judged():
    logits = np.array([[0.0, 1, 5, -np.inf]])
    plain, shifted = Scores(1), Scores(1)
    plain.add(0, logits, [1])
    shifted.add(0, logits - 100, [1])
    for name, values in plain.outputs().items():
        np.testing.assert_allclose(shifted.outputs()[name], values)
    assert plain.outputs()["logits"].ravel().tolist() == [-2, -1, 3, -np.inf]
