"""`backbench ab --base-ref`, with real git."""

import os
from pathlib import Path

import pytest

import small_models as models
from backbench.jobs.ab import PairRule

BRIEF = ("-t", "onnxruntime:cpu", "-p", "fp32", "--threads", 1, "--budget", 0.1, "--json")


@pytest.fixture(autouse=True)
def short_processes(monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)


@pytest.fixture
def repository(git, monkeypatch):
    """Makes a repository whose `main` has moved on since `topic` left it."""
    git("init", "-b", "main", "repo")
    monkeypatch.chdir("repo")
    Path("bench").mkdir()
    Path(".gitignore").write_text("results\nignored.onnx\n")
    models.chain("model.onnx", 1), models.mlp("ignored.onnx")
    for name, model in ("kept", "model"), ("old", "model"), ("shared", "ignored"):
        Path(f"bench/{name}.toml").write_text(f'model = "../{model}.onnx"')
    git("add", "-A"), git("commit", "-m", "base"), git("branch", "topic")
    Path("model.onnx").write_text("not a model")
    git("commit", "-am", "later"), git("switch", "topic")
    return git("rev-parse", "HEAD")


def test_the_base_is_the_merge_base_and_the_checkout_is_untouched(cli, git, repository):
    models.chain("model.onnx", 2)
    git("mv", "bench/old.toml", "bench/new.toml")

    def state():
        files = [
            path for path in Path().rglob("*") if path.is_file() and "results" not in path.parts
        ]
        return {path: path.read_bytes() for path in files}

    before = state()
    done = cli("ab", ".", "--base-ref", "main", *BRIEF, "--results", "../results", cwd="bench")
    assert state() == before
    assert done.json["base"]["commit"] == repository
    assert done.json["added"] == ["new/onnxruntime:cpu/fp32/h0=256x256"]
    assert done.json["removed"] == ["old/onnxruntime:cpu/fp32/h0=256x256"]
    accuracy = [found for found in done.json["comparisons"] if found["metric"] == "accuracy"]
    moved = {found["scenario"]: found["output_max_abs_err"] > 0 for found in accuracy}
    assert moved == {"kept": True, "shared": False}
    assert "ignored.onnx is not in git at the base" in done.stderr


def test_a_model_that_the_base_lacks_is_added(cli, repository):
    done = cli("ab", models.mlp("fresh.onnx"), "model.onnx", "--base-ref", "main", *BRIEF)
    assert done.json["added"] == ["fresh/onnxruntime:cpu/fp32/x=1x8x64"]
    assert {found["scenario"] for found in done.json["comparisons"]} == {"model"}


def test_a_broken_base_is_named_by_its_commit(cli, git, repository):
    git("switch", "main")
    models.chain("model.onnx", 1)
    done = cli("ab", "model.onnx", "--base-ref", "main", *BRIEF)
    assert done.code == 2
    assert f"{git('rev-parse', 'HEAD')[:10]}:model.onnx" in done.stderr
    assert os.environ["BACKBENCH_CACHE"] not in done.stderr


def test_a_shallow_clone_is_told_how_to_get_its_base(cli, git, repository):
    git("clone", "--depth=1", Path.cwd().as_uri(), "../shallow")
    done = cli("ab", "model.onnx", "--base-ref", "main", cwd="../shallow")
    assert (done.code, "fetch-depth: 0" in done.stderr) == (2, True)
