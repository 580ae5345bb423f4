"""The GitHub workflows' own commands, against a local stand-in for GitHub and real git."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import small_models as models

WORKFLOWS = Path(__file__).parents[2] / ".github" / "workflows"


def workflow(name):
    return YAML(typ="safe").load(WORKFLOWS / f"{name}.yml")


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
        steps = [step for job in workflow(name)["jobs"].values() for step in job["steps"]]
        return [run(step["run"]) for step in steps if step.get("run", "").startswith("backbench ")]

    return invoke


@pytest.mark.skipif(sys.platform == "win32", reason="the workflows run bash")
def test_the_workflows_commands_work_from_a_branch_to_its_comment(git, clone, github, play):
    git("switch", "-c", "topic")
    models.save("scenarios/m.onnx", "m (float[1, 8, 64] x) => (float[1, 8, 64] y) { y = Log(x) }")
    assert play("benchmark", GITHUB_BASE_REF="main") == [1]
    Path("comparison").rename("comparisons")
    assert play("benchmark-comment", RUNNER_TEMP=".") == [0]
    assert "newly failed" in github[-1]["body"]
    assert Path("summary.md").read_text(encoding="utf-8").strip() in github[-1]["body"]


@pytest.mark.skipif(sys.platform == "win32", reason="the workflows run bash")
def test_the_nightly_commands_keep_a_history(git, clone, play):
    for _ in range(2):
        git("clean", "-fdx")
        assert play("nightly", TARGETS="onnxruntime:cpu", BACKBENCH_MACHINE="lab") == [0, 0, 0]
    (series,) = json.loads(Path("site/trend.json").read_bytes())["series"]
    assert (series["runs"], series["machine"][:4]) == (2, "lab:")


def test_a_pull_requests_code_never_runs_with_a_write_token():
    for path in WORKFLOWS.glob("*.yml"):
        flow, text = workflow(path.stem), path.read_text()
        assert "pull_request_target" not in text
        if "pull_request" in flow["on"]:
            assert flow["permissions"] == {"contents": "read"}
            assert ": write" not in text and "{{ secrets" not in text
        else:
            steps = [step for job in flow["jobs"].values() for step in job["steps"]]
            assert not any({"ref", "repository"} & set(step.get("with", ())) for step in steps)
