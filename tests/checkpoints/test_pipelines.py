"""Checks three published checkpoints against transformers' own pipelines, on the same raw data."""

import json
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from transformers import pipeline

REVIEWS = Path(__file__).parents[2] / "scenarios" / "reviews.csv"

pytestmark = pytest.mark.timeout(900)  # each test downloads and exports its checkpoint
torch.set_num_threads(1)  # its threads spin, which takes minutes on a busy machine


@pytest.fixture
def run(cli):
    """Runs a checkpoint in one precision. Returns its row, and the index of its saved samples."""

    def invoke(name, precision, *flags):
        chosen = "-t", "onnxruntime:cpu", "-p", precision, "--quick", "--json"
        outcome = cli("run", f"hf://{name}", *chosen, "--save-outputs=saved", "--save-all", *flags)
        assert outcome.code == 0, outcome.stderr
        (row,) = outcome.json["cases"]
        index = Path(row["outputs_file"]).with_suffix(".jsonl")
        return row, [json.loads(line) for line in index.read_text().splitlines()]

    return invoke


def saved(line, file, name):
    with np.load(Path("saved", line[file])) as arrays:
        return arrays[name][line["row"]]


def check_classifier(row, lines, classify, inputs):
    answers = [classify(one, top_k=1)[0] for one in inputs]
    for line, answer in zip(lines, answers, strict=True):
        logits = saved(line, "reference_file", "logits").astype(float)
        assert classify.model.config.id2label[logits.argmax()] == answer["label"], line["place"]
        probability = 1 / np.exp(logits - logits.max()).sum()
        assert probability == pytest.approx(answer["score"], abs=1e-3), line["place"]
    names = classify.model.config.id2label
    right = [
        names[line["class_index"]] == a["label"] for line, a in zip(lines, answers, strict=True)
    ]
    assert (row["task_metric"], row["task_samples"]) == ("accuracy", len(lines))
    assert row["task_score"] == row["task_reference_score"] == pytest.approx(np.mean(right))
    assert any(right)


def test_a_text_classifier(run):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    row, lines = run(name, "fp32", f"--data={REVIEWS}", "--samples=100")
    texts = [line["text"] for line in lines]
    check_classifier(row, lines, pipeline("text-classification", name), texts)


def test_an_image_classifier(run):
    portrait = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    photographs = {
        "daisy": Image.fromarray(load_sample_image("flower.jpg")),
        "palace": Image.fromarray(load_sample_image("china.jpg")),
        "Military Uniform": Image.open(portrait).copy(),
    }
    random = np.random.default_rng(0)
    for label, photograph in photographs.items():
        Path("data", label).mkdir(parents=True)
        for number, suffix in enumerate([".jpg", ".png"] * 5):
            margins = random.uniform(0, 0.3, 4) * (photograph.size * 2)
            box = (*margins[:2], *(photograph.size - margins[2:]))
            photograph.crop(box).save(Path("data", label, f"{number}{suffix}"))
    name = "microsoft/resnet-50"
    row, lines = run(name, "fp32", "--data=data")
    files = [str(Path("data", *Path(line["place"]).parts[-2:])) for line in lines]
    check_classifier(row, lines, pipeline("image-classification", name), files)


def test_an_embedder(run):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    row, lines = run(name, "int8", f"--data={REVIEWS}", "--samples=100")
    embed = pipeline("feature-extraction", name)
    expected = np.array([np.mean(embed(line["text"])[0], axis=0) for line in lines])

    def pooled(file):
        for line in lines:
            is_real = saved(line, file, "attention_mask") == 1
            yield saved(line, file, "last_hidden_state")[is_real].mean(axis=0)

    def nearest(vectors):
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return map(set, np.argsort(-unit @ unit.T)[:, 1:11])

    assert np.array([*pooled("reference_file")]) == pytest.approx(expected, abs=1e-4)
    pairs = zip(nearest(np.array([*pooled("file")])), nearest(expected), strict=True)
    overlap = np.mean([len(own & theirs) / 10 for own, theirs in pairs])
    assert (row["task_metric"], row["task_samples"]) == ("neighbour_overlap", 100)
    assert row["task_score"] == pytest.approx(overlap)
    assert row["task_score"] < 1
