"""Runs a tiny model of each kind beside a worse form of it, and scores both again in NumPy."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import small_models as models
import task_models as tiny
from backbench.analysis.regating import regated
from backbench.records.store import find_runs
from backbench.scenario.schema import Gate

MANUAL = Path(__file__).parents[3] / "docs/concepts/task-results.md"
NOISE = 0.6


@pytest.fixture
def run(cli):
    """Runs model/a.onnx and its variant model/b.onnx, and returns their records."""

    def invoke(*flags, keys="dims.batch = 4", target="ort:cpu", precision="fp32"):
        scenario = "model = 'model/a.onnx'\nvariant.b.model = 'model/b.onnx'\n"
        Path("s.toml").write_text(f"{scenario}accuracy.required = []\n{keys}")
        chosen = ("-t", target, "-p", precision, "--quick", "--save-outputs=saved", "--save-all")
        outcome = cli("run", "s.toml", *chosen, *flags)
        assert outcome.code == 0, outcome.stderr
        (found,) = find_runs([], Path("results"))
        by_variant = {case.row.variant: case for case in found.cases}
        return by_variant[""], by_variant["b"]

    return invoke


def index_of(case):
    index = Path(case.row.outputs_file).with_suffix(".jsonl")
    return [json.loads(line) for line in index.read_text().splitlines()]


def token_outputs(text, columns, noise=0.0):
    return tiny.TABLE[tiny.ids_of(text)].astype(float) @ tiny.weights(columns, noise)


def top_class(text, noise=0.0):
    return token_outputs(text, 3, noise).sum(axis=0).argmax()


@pytest.fixture
def labels():
    """Writes a classifier, and a table on which it gets four in five right."""
    tiny.classifier("a"), tiny.classifier("b", NOISE)
    found = {
        text: (top_class(text) + (at % 5 == 0)) % 3 for at, text in enumerate(tiny.sentences(90))
    }
    rows = (f"{text},{tiny.CLASSES[label].upper()}\n" for text, label in found.items())
    Path("data.csv").write_text("text,label\n" + "".join(rows))
    return found


def accuracy(labels, texts, noise=0.0):
    return np.mean([top_class(text, noise) == labels[text] for text in texts])


def test_a_classifier_is_gated_by_its_accuracy(run, labels):
    good, bad = run("--data=data.csv", "--samples=50", "--max-drop=1%")
    texts = [line["text"] for line in index_of(bad)]
    assert len(set(texts)) == bad.row.task_samples == 50  # the last batch is half full
    assert bad.row.task_reference_score == good.row.task_score == accuracy(labels, texts)
    assert bad.row.task_score == accuracy(labels, texts, NOISE)
    flipped = {text for text in texts if top_class(text) != top_class(text, NOISE)}
    assert bad.row.agreement == pytest.approx(1 - len(flipped) / 50)

    points = round(100 * (accuracy(labels, texts) - accuracy(labels, texts, NOISE)))
    assert (bad.row.status, bad.row.reason_code) == ("inaccurate", "below_gate")
    assert bad.row.reason == f"accuracy drops by {points} points, past the gate of 1"
    assert bad.row.task_drop_lo < bad.row.task_drop < bad.row.task_drop_hi
    assert (good.row.is_trusted, good.row.task_drop, good.changed_samples) == (True, 0, [])
    assert (good.row.max_drop, good.row.min_cosine, good.row.cut_samples) == (0.01, None, 0)

    assert len(bad.changed_samples) == 5
    for one in bad.changed_samples[: len(flipped)]:
        assert one.reference_answer.startswith(tiny.CLASSES[top_class(one.text)] + " (")
        assert one.answer.startswith(tiny.CLASSES[top_class(one.text, NOISE)] + " (")
        assert one.text in flipped
        assert one.text in Path("data.csv").read_text().splitlines()[int(one.place.split()[-1]) - 1]

    (snippet,) = re.findall(r"```python\n(import json.*?)```", MANUAL.read_text("utf-8"), re.S)
    exec(snippet, names := {})
    assert names["accuracy"](bad.row.outputs_file) == bad.row.task_score
    last = index_of(bad)[-1]
    with np.load(Path("saved", last["reference_file"])) as saved:
        expected = token_outputs(last["text"], 3).sum(axis=0)
        assert saved["logits"][last["row"]] == pytest.approx(expected, abs=1e-4)


def test_a_cosine_that_the_scenario_sets_holds_beside_the_drop(run, labels):
    keys = "dims.seq = 4\naccuracy.min_cosine = 0.9999"
    _, bad = run("--data=data.csv", "--samples=20", "--max-drop=90%", keys=keys)
    assert (bad.row.status, bad.row.reason[:6]) == ("inaccurate", "cosine")
    assert bad.row.cut_samples == sum(len(line["text"].split()) > 4 for line in index_of(bad)) > 0


def test_labels_that_the_reference_gets_wrong_leave_the_cosine_in_place(run, labels):
    rows = (f"{text},{(top_class(text) + 1) % 3}\n" for text in labels)
    Path("data.csv").write_text("text,label\n" + "".join(rows))
    good, bad = run("--data=data.csv", "--samples=30", "--max-drop=1%")
    assert (good.row.status, good.row.reason_code) == ("ok", "task_caveat")
    assert bad.row.task_drop <= 0
    assert (bad.row.status, bad.row.reason[:6]) == ("inaccurate", "cosine")


def test_a_function_of_the_users_gets_each_examples_own_arrays(run, labels):
    Path("margins.py").write_text("def own(outputs, _, label): return outputs['logits'][label]")
    good, bad = run("--data=data.csv", "--samples=10", "--metric=margins:own")
    texts = [line["text"] for line in index_of(bad)]
    own, theirs = (
        np.mean([token_outputs(text, 3, noise).sum(axis=0)[labels[text]] for text in texts])
        for noise in (NOISE, 0)
    )
    assert (bad.row.task_score, bad.row.task_reference_score) == pytest.approx((own, theirs), 1e-5)
    assert (bad.row.task_metric, bad.row.max_drop) == ("margins:own", None)
    assert (good.row.status, bad.row.reason[:6]) == ("ok", "cosine")


def test_an_embedder_is_pooled_over_its_real_tokens(run):
    for name, noise in ("a", 0), ("b", NOISE):
        tiny.per_token(name, "BertModel", "last_hidden_state", noise)
    Path("data.txt").write_text("\n".join(tiny.sentences(90)))
    good, bad = run("--data=data.txt", "--samples=45", "--max-drop=50%")
    texts = [line["text"] for line in index_of(bad)]

    def nearest(noise):
        vectors = np.array([token_outputs(text, 40, noise).mean(axis=0) for text in texts])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.argsort(-vectors @ vectors.T)[:, 1:11]

    kept = [len({*own} & {*theirs}) for own, theirs in zip(nearest(NOISE), nearest(0), strict=True)]
    assert bad.row.task_score == pytest.approx(np.mean(kept) / 10) != good.row.task_score == 1
    assert bad.row.is_trusted  # although its cosine is far below the default gate
    worst = bad.changed_samples[0]
    assert worst.answer.endswith(f"({min(kept)} of 10 neighbours kept)")
    assert worst.reference_answer == f"nearest: {texts[nearest(0)[texts.index(worst.text), 0]]}"


def test_a_gate_on_a_task_that_was_not_scored_is_not_passed(run):
    for name in "a", "b":
        tiny.per_token(name, "BertModel", "last_hidden_state")
    Path("data.txt").write_text("\n".join(tiny.sentences(12)))
    row = run("--data=data.txt", "--samples=5", "--max-drop=1%")[0].row
    assert (row.status, row.reason_code, row.task_drop) == ("ok", "task_unscored", None)
    assert "needs 20 samples, and there are 5" in row.reason
    assert not row.is_judged
    assert not row.is_trusted


def test_the_cosine_gates_a_case_whose_task_was_not_scored(run):
    for name, noise in ("a", 0), ("b", NOISE):
        tiny.per_token(name, "BertModel", "last_hidden_state", noise)
    Path("data.txt").write_text("\n".join(tiny.sentences(12)))
    row = run("--data=data.txt", "--samples=5", "--max-drop=1%")[1].row
    assert (row.status, row.min_cosine, row.task_drop) == ("inaccurate", 0.999, None)


def test_a_drop_on_generated_inputs_does_not_replace_the_cosine(run):
    tiny.classifier("a"), tiny.classifier("b", 0.2)
    row = run("--max-drop=1%", keys="dims = {batch = 1, seq = 8}")[1].row
    assert (row.inputs, row.task_samples, row.task_drop) == ("synthetic", 1, 0)
    assert (row.status, row.min_cosine) == ("inaccurate", 0.999)
    assert regated(row, Gate(), 0.5).status == "inaccurate"
    assert regated(row, Gate(min_cosine=0.5), 0.5).is_trusted


def test_a_language_model_is_scored_on_its_real_tokens(run):
    for name, noise in ("a", 0), ("b", NOISE):
        tiny.per_token(name, "GPT2LMHeadModel", "logits", noise)
    Path("data.txt").write_text("\n".join(tiny.sentences(30)))
    _, bad = run("--data=data.txt", "--samples=10", "--max-drop=1%")

    def perplexity(noise):
        likelihoods = []
        for text in (line["text"] for line in index_of(bad)):
            odds = np.exp(token_outputs(text, 40, noise))
            likelihoods += [
                odds[at, to] / odds[at].sum() for at, to in enumerate(tiny.ids_of(text)[1:])
            ]
        return np.exp(-np.log(likelihoods).mean())

    assert bad.row.task_score == pytest.approx(perplexity(NOISE), 1e-4)
    assert bad.row.task_reference_score == pytest.approx(perplexity(0), 1e-4)
    assert bad.row.task_drop == pytest.approx(perplexity(NOISE) / perplexity(0) - 1, 1e-3)


def test_padding_is_never_scored_as_text(run):
    for name in "a", "b":
        tiny.per_token(name, "GPT2LMHeadModel", "logits", inputs="int64[batch, seq] input_ids")
    Path("data.txt").write_text("\n".join(tiny.sentences(8)))
    row = run("--data=data.txt")[0].row
    assert (row.task_score, "no attention mask" in row.reason) == (None, True)


def test_an_image_is_compared_with_the_references(run):
    tiny.image_filter("a"), tiny.image_filter("b", 0.9)
    images = tiny.images("data", 12)
    good, bad = run("--data=data", "--samples=6", "--max-drop=0.005")
    judged = np.array([images[Path(line["place"]).name] for line in index_of(bad)])
    # Scaling by g leaves 2g / (1 + g²) of the brightness's likeness, and of the contrast's.
    assert bad.row.task_score == pytest.approx((1.8 / 1.81) ** 2, abs=3e-4)
    assert bad.row.psnr_db == pytest.approx(-10 * np.log10(np.mean((0.1 * judged) ** 2)), 1e-4)
    assert bad.row.reason == "SSIM drops by 0.011, past the gate of 0.005"
    assert list(bad.changed_samples[0].pictures) == ["input", "reference", "output", "difference"]
    assert (good.row.task_score, good.changed_samples) == (1, [])


def test_each_row_of_an_npz_file_is_an_item_also_on_the_emulated_npu(run):
    Path("model").mkdir()
    text = "m (float[8, 16] x) => (float[8, 3] y) { y = MatMul(x, w) }"
    for name, noise in ("a", 0), ("b", 1):
        models.save(f"model/{name}.onnx", text, w=tiny.weights(3, noise))
    models.samples("data", x=models.normal(8, 8, 16))
    flags = "--data=data", "--task=classification"
    _, bad = run(*flags, keys="", target="npu:emulated", precision="int8")
    same = []
    for line in index_of(bad):
        with np.load(Path("saved", line["file"])) as saved:
            x, y = saved["x"][line["row"]], saved["y"][line["row"]]
        same.append(y.argmax() == (x @ tiny.weights(3)).argmax())
    assert (bad.row.task_metric, bad.row.task_samples) == ("agreement", 32)
    assert bad.row.task_score == np.mean(same) < 1
    assert bad.row.cut_samples is None
    assert re.fullmatch(r"\d\.npz\[\d\]", bad.changed_samples[0].place)


def test_saving_all_needs_a_folder(cli):
    outcome = cli("run", models.mlp(), "--save-all")
    assert (outcome.code, "--save-outputs" in outcome.stderr) == (2, True)
