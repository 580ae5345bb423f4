"""What the workflows and the actions must say, read without running them."""

import itertools
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from backbench.exchange import callers
from workflows.expressions import expand
from workflows.runner import ROOT, load

WORKFLOWS = sorted(ROOT.glob(".github/workflows/*.yml"))
ACTIONS = ROOT / "action.yml", ROOT / "comment/action.yml"
NIGHTLY = ROOT / ".github/workflows/reusable-nightly.yml"


def steps_of(path):
    document = load(path)
    jobs = document["jobs"].values() if "jobs" in document else [document["runs"]]
    return [step for job in jobs for step in job.get("steps", [])]


def declared_inputs(path):
    document = load(path)
    return document.get("inputs") or document["on"]["workflow_call"]["inputs"]


def test_a_pull_requests_code_never_runs_with_a_write_token():
    for path in WORKFLOWS:
        workflow, text = load(path), path.read_text()
        assert "pull_request_target" not in text
        if "pull_request" in workflow["on"]:
            assert workflow["permissions"] == {"contents": "read"}
            assert ": write" not in text and "{{ secrets" not in text
    # The others check out only their own commit: the project's, or backbench's.
    for step in (step for path in (*WORKFLOWS, *ACTIONS) for step in steps_of(path)):
        if step.get("uses", "").startswith("actions/checkout@"):
            assert step["with"]["persist-credentials"] is False
            assert step["with"].get("ref", "workflow_sha }}").endswith("workflow_sha }}")


def test_a_waiting_comment_is_displaced_only_by_one_for_its_own_workflow_and_branch():
    Path("c.yml").write_text(callers.render(callers.PLACEHOLDER, ["m"], None, [])[callers.FILES[1]])
    own = load(ROOT / ".github/workflows/benchmark-comment.yml")["concurrency"]
    assert load("c.yml")["concurrency"] == own
    runs = list(itertools.product(("cpu", "gpu"), ("push", "pull_request"), (1, 2), "ab"))
    groups = set()
    for name, trigger, fork, branch in runs:
        run = {"event": trigger, "head_repository": {"id": fork}, "head_branch": branch}
        event = {"workflow": {"name": name}, "workflow_run": run}
        groups.add(expand(own, {"github": {"event": event}}))
    assert len(groups) == len(runs)


def test_no_value_is_put_into_a_scripts_text():
    for path in (*WORKFLOWS, *ACTIONS):
        assert not [step for step in steps_of(path) if "${{" in step.get("run", "")]


def test_the_actions_leave_the_callers_python_alone():
    for path in ACTIONS:
        (setup,) = (step for step in steps_of(path) if "setup-python" in step.get("uses", ""))
        assert setup["with"]["update-environment"] is False


@pytest.mark.parametrize("path", [*ACTIONS, NIGHTLY])
def test_every_input_is_used(path):
    inputs = set(declared_inputs(path))
    assert set(re.findall(r"inputs\.([\w-]+)", path.read_text())) == inputs


def test_a_hosted_runner_measures_the_nightly_suite_without_its_largest_model():
    scenarios = load(ROOT / ".github/workflows/nightly.yml")["jobs"]["nightly"]["with"]["scenarios"]
    hosted, own = (
        expand(scenarios, {"matrix": {"machine": {"runner": label}}})
        for label in ("ubuntu-latest", "lab")
    )
    files = ROOT.glob("scenarios/*.toml")
    suite = {f.stem for f in files if "nightly" in tomllib.loads(f.read_text()).get("tags", [])}
    assert (set(hosted.split()), own) == (suite - {"action-dit-1b"}, "scenarios")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("path", ACTIONS)
def test_actionlint_accepts_an_actions_steps(path):
    """actionlint reads only workflows, so the steps become those of a reusable one."""
    inputs = {name: {"type": "string"} for name in declared_inputs(path)}
    job = {"runs-on": "ubuntu-latest", "steps": steps_of(path)}
    YAML().dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}}, Path("a.yml"))
    done = subprocess.run(["actionlint", "a.yml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_guides_workflow_fits_the_nightly_workflow():
    guide = (ROOT / "docs/guides/run-nightly.md").read_text("utf-8")
    (text,) = re.findall(r"^```yaml.*?\n(.*?)^```", guide, re.M | re.S)
    Path("a.yml").write_text(text)
    assert set(load("a.yml")["jobs"]["nightly"]["with"]) <= set(declared_inputs(NIGHTLY))
    done = subprocess.run(["actionlint", "a.yml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
