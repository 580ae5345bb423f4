"""`backbench ab` on a classifier and its labelled sentences."""

import shutil
from pathlib import Path

import pytest

import backbench
import task_models as tiny
from backbench.jobs.pair_rule import PairRule

UNTIMED = ("--metric-threshold=latency=off", "--no-profile", "--budget=0.1")
FLAGS = ("-t", "onnxruntime:cpu", "-p", "fp32", "--threads=1", "--json", *UNTIMED)


@pytest.fixture(autouse=True)
def short_processes(monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)


def top_class(text):
    return (tiny.TABLE[tiny.ids_of(text)].sum(axis=0) @ tiny.weights(3)).argmax()


@pytest.fixture
def classifiers():
    """Writes a classifier and a worse one, and a table on which the first is always right."""
    tiny.classifier("a"), tiny.classifier("b", noise=1.0)
    rows = (f"{text},{tiny.CLASSES[top_class(text)]}\n" for text in tiny.sentences(60))
    Path("data.csv").write_text("text,label\n" + "".join(rows))


def by_metric(outcome):
    return {found["metric"]: found for found in outcome.json["comparisons"]}


def test_a_worse_model_regresses_in_fp32_even_with_another_tokenizer(cli, classifiers):
    shutil.copytree("model", "other")
    Path("other/tokenizer_config.json").write_text('{"pad_token": "[UNK]"}')
    done = cli("ab", "model/a.onnx", "other/b.onnx", "--data=data.csv", *FLAGS)
    found = by_metric(done)["task-score"]
    assert (done.code, found["verdict"], found["unit"]) == (1, "regressed", "accuracy")
    rows = backbench.load("results/ab").set_index("scenario")
    assert list(rows.task_drop) == [0, 0]
    assert found["base"] == 1 > found["head"] == rows.task_score["b"]


def test_a_tighter_gate_that_is_newly_missed_regresses(cli, git, classifiers):
    scenario = "model = 'model/a.onnx'\nvariant.b.model = 'model/b.onnx'\ndata = 'data.csv'\n"
    scenario += "accuracy.required = []\ntask.max_drop = {}"
    Path("s.toml").write_text(scenario.format(0.9))
    git("init", "-b", "main"), git("add", "model", "data.csv", "s.toml")
    git("commit", "-m", "Add a model")
    Path("s.toml").write_text(scenario.format(0.01))
    done = cli("ab", "s.toml", "--base-ref=main", *FLAGS)
    verdicts = {(one["variant"], one["metric"]): one for one in done.json["comparisons"]}
    assert (done.code, verdicts["b", "task-score"]["verdict"]) == (1, "unchanged")
    assert verdicts["b", "status"]["reason"].startswith("newly inaccurate: accuracy drops by")
