from pathlib import Path

import pytest

import small_models as models


@pytest.fixture
def github(github_server):
    """Returns the comments of the stand-in for GitHub. Someone else has copied our marker there."""
    copy = {"user": {"login": "someone", "type": "User"}, "body": "<!-- backbench -->\nmine"}
    for _ in range(120):
        github_server.create_comment(copy, 7)
    return github_server.comments


@pytest.fixture
def clone(git, monkeypatch):
    git("init", "--bare", "-b", "main", "remote"), git("init", "-b", "main", "clone")
    monkeypatch.chdir("clone")
    Path("scenarios").mkdir()
    models.mlp("scenarios/m.onnx")
    text = 'model = "m.onnx"\ntags = "nightly"\ntargets = "ort:cpu"\nprecisions = "fp32"\n'
    Path("scenarios/m.toml").write_text(text + "sampling.budget_s = 0.01")
    git("add", "-A"), git("commit", "-m", "first"), git("remote", "add", "origin", "../remote")
    git("push", "origin", "main")
