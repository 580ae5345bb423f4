"""The commands of the workflows that users copied before there was an action."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import small_models as models
from workflows.runner import load

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures" / "workflows").glob("*/"))
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the workflows run bash")


def commands(path):
    steps = [step for job in load(path)["jobs"].values() for step in job["steps"]]
    return [step["run"] for step in steps if step.get("run", "").startswith("backbench ")]


@pytest.fixture
def play(cli, monkeypatch):
    """Runs a workflow's backbench commands, as bash expands them, and returns their exit codes."""

    def run(command):
        script = f"printf '%s\\0' {command}"
        words = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
        return cli(*words.stdout.split("\0")[1:-1]).code

    def invoke(name, **variables):
        shared = {"GITHUB_STEP_SUMMARY": "summary.md", "SCENARIOS": "scenarios"}
        for variable, value in (variables | shared).items():
            monkeypatch.setenv(variable, value)
        # Every copy has the same commands, so one run covers them all.
        (alike,) = {tuple(commands(folder / f"{name}.yml")) for folder in FOLDERS}
        return [run(command) for command in alike]

    return invoke


def test_the_commands_work_from_a_branch_to_its_comment(git, clone, github_server, play):
    git("switch", "-c", "topic")
    models.save("scenarios/m.onnx", "m (float[1, 8, 64] x) => (float[1, 8, 64] y) { y = Log(x) }")
    assert play("benchmark", GITHUB_BASE_REF="main") == [1]
    Path("comparison").rename("comparisons")
    # The copied workflow's token may write to pull requests, and not to the repository.
    assert play("benchmark-comment", RUNNER_TEMP=".", GITHUB_TOKEN="comment") == [0]
    (body,) = github_server.bodies(7)
    assert "newly failed" in body
    assert Path("summary.md").read_text(encoding="utf-8").strip() in body


@pytest.mark.exhaustive
def test_the_nightly_commands_keep_a_history(git, clone, play):
    for _ in range(2):
        git("clean", "-fdx")
        assert play("nightly", TARGETS="onnxruntime:cpu", BACKBENCH_MACHINE="lab") == [0, 0, 0]
    (series,) = json.loads(Path("site/trend.json").read_bytes())["series"]
    assert (series["runs"], series["machine"][:4]) == (2, "lab:")
