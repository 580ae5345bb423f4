"""The workflows that `init --ci` writes, run step by step against a stand-in for GitHub.

The repository is private: its git and its Git LFS objects are served only with a token.
"""

import json
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path
from urllib.request import urlopen

import pytest

import small_models as models
from outcome import Outcome
from workflows.git_server import credentials, serve_git
from workflows.runner import REF, ROOT, SOURCE, Runner

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins need POSIX pipes")
GATE, COMMENT, NIGHTLY = (
    Path(f".github/workflows/backbench{kind}.yml") for kind in ("", "-comment", "-nightly")
)
PULL = {"pull_request": {"base": {"ref": "main"}}}
SCENARIO = 'model = "m.onnx"\ntargets = "ort:cpu"\nprecisions = "fp32"\nsampling.budget_s = 0.01\n'
EXPORT = """import numpy as np, onnx, onnx.parser
model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 18]>
m (float[64, 256] x) => (float[64, 256] y) {{ [project] h = MatMul(x, w)  {} }}''')
weights = np.random.default_rng(0).normal(size=(256, 256)).astype("float32") / 16
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
onnx.save(model, "scenarios/m.onnx")
"""
FAST = "[activation] y = Relu(h)"
SLOW = """r = Relu(h)  k = Constant<value_ints = [256]>()
    [sort] s, i = TopK(h, k)  z = Sub(s, s)  y = Add(r, z)"""


@pytest.fixture
def runner(cli, git, github_server, tmp_path, monkeypatch):
    """Makes a project with a scenario that has no tags, and a runner for its workflows."""
    git("init", "--bare", "-b", "main", "remote"), git("init", "-b", "main", "project")
    git("-C", "remote", "config", "uploadpack.allowFilter", "true")
    serve_git(github_server, tmp_path / "remote")
    monkeypatch.chdir("project")
    git("remote", "add", "origin", (tmp_path / "remote").as_uri())
    Path("scenarios").mkdir()
    Path("scenarios/m.toml").write_text(SCENARIO)
    models.mlp("scenarios/m.onnx")
    assert cli("init", "--ci", f"--action={SOURCE}@{REF}").code == 0
    return Runner(github_server, tmp_path, cli)


@pytest.fixture
def push(git):
    def commit(branch):
        git("add", "-A"), git("commit", "--allow-empty", "-m", branch)
        git("push", "origin", f"HEAD:refs/heads/{branch}")
        return git("rev-parse", "HEAD")

    return commit


@pytest.fixture
def follow(runner, github_server):
    """Runs the comment workflow after the latest run, and returns the one comment."""

    def comment(sha, conclusion, workflow=COMMENT):
        github_server.finish_run(sha=sha, conclusion=conclusion)
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_text())
        event["workflow_run"] |= {"id": runner.run_id, "event": "pull_request"}
        assert runner.run(workflow, sha, event) == "success", runner.log
        assert "::warning" not in runner.log
        (body,) = github_server.bodies(7)
        return body

    return comment


def without_backbench(runner):
    """Let each command end at once with the code 2, for a test of the steps around it."""
    runner.cli = lambda *arguments, cwd: Outcome(2, "", "")


def value_of(flag, command):
    return command[command.index(flag) + 1]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_private_lfs_models_are_compared_and_no_token_stays(runner, git, push):
    git("lfs", "install", "--local"), git("lfs", "track", "*.onnx")
    base = push("main")
    models.save("scenarios/m.onnx", "m (float[1, 8, 64] x) => (float[1, 8, 64] y) { y = Log(x) }")
    head = push("topic")
    assert runner.run(GATE, head, PULL) == "failure"
    ((_, env),) = runner.commands
    assert f"merge-base ({base[:10]})" in runner.summary.read_text().replace("\\", "")
    secret = credentials("read")
    assert not [value for value in env.values() if value == "read" or secret in value]
    files = [path for path in runner.workspace.parent.rglob("*") if path.is_file()]
    assert not [path for path in files if secret.encode() in path.read_bytes()]
    assert "newly failed" in runner.summary.read_text()


@pytest.mark.exhaustive
def test_only_the_way_to_the_merge_base_is_fetched(runner, git, push):
    without_backbench(runner)
    old, _ = push("main"), push("main")
    git("switch", "-c", "topic"), push("topic"), git("switch", "main")
    base = push("main")
    push("main"), push("benchmark-results"), git("switch", "topic"), git("merge", base)
    runner.run(GATE, push("topic"), PULL)
    ((command, _),) = runner.commands
    assert (
        git("-C", runner.workspace, "merge-base", "HEAD", value_of("--base-ref", command)) == base
    )
    fetched = git("-C", runner.workspace, "cat-file", "--batch-all-objects", "--batch-check")
    assert old not in fetched and git("rev-parse", "main") not in fetched


def test_inputs_stay_text_and_a_job_without_a_comparison_has_no_verdict(runner, push, follow):
    real, head = runner.cli, push("main")
    without_backbench(runner)
    build = 'touch "$(echo made)"\n*'
    texts = {"scenarios": "'a b.toml'\n-c *", "args": "-t '$(touch made)'", "build": build}
    texts |= {"min_agreement": "0.9", "extras": "coreml, export", "packages": "'x>=1'"}
    assert runner.run(GATE, head, PULL, name="a/b: c", **texts) == "failure"
    ((command, env),) = runner.commands
    assert command[-4:] == ["--", "a b.toml", "-c", "*"]
    assert {f"--build={build}", "--min-agreement=0.9", "$(touch made)"} <= set(command)
    assert env["PATH"] == os.environ["PATH"] and not (runner.workspace / "made").exists()
    installed = runner.request.with_suffix(".pip").read_text().splitlines()
    assert installed[-2:] == [f"{ROOT}[coreml,export]", "x>=1"]
    assert list(runner.artifacts[1]) == ["comparison-a-b- c"]
    assert "No verdict" in runner.summary.read_text()
    runner.cli = real
    assert "No verdict" in follow(
        head, "cancelled", ROOT / ".github/workflows/benchmark-comment.yml"
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"scenarios": " "}, "'scenarios' is empty"),
        ({"args": "'open"}, "'args' has a quote"),
        ({"extras": "exprot"}, "no extra 'exprot'"),
        ({"base_ref": ""}, "set the input 'base-ref'"),
        ({"base_ref": "absent"}, "Could not fetch the base"),
        ({"token": "expired"}, "Could not fetch the base"),
    ],
)
def test_a_bad_input_is_named(runner, push, inputs, cause):
    assert runner.run(GATE, push("main"), PULL, **inputs) == "failure"
    assert cause in runner.log and not runner.commands
    assert "No verdict" in runner.summary.read_text()


@pytest.mark.exhaustive
def test_a_python_that_does_not_start_gets_advice(runner, push):
    runner.python = Path(shutil.which("false"))
    assert runner.run(GATE, push("main"), PULL) == "failure"
    assert "set the input 'python-version' to ''" in runner.log


@pytest.mark.exhaustive
def test_a_stored_token_and_a_missing_git_lfs_are_warned_of(runner, push, tmp_path):
    without_backbench(runner)
    Path(".gitattributes").write_text("*.bin filter=lfs")
    push("main")
    GATE.write_text(GATE.read_text().replace("credentials: false", "credentials: true"))
    (tmp_path / "git-lfs").write_text("#!/bin/sh\nexit 1"), (tmp_path / "git-lfs").chmod(0o755)
    runner.env["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    runner.run(GATE, push("topic"), PULL)
    assert "keeps a token" in runner.log and "has no git-lfs" in runner.log
    assert [command[0] for command, _ in runner.commands] == ["ab"]


def test_the_nightly_measures_a_scenario_without_tags_and_publishes_nothing(runner, git, push):
    assert runner.run(NIGHTLY, push("main"), args="--quick") == "success", runner.log
    assert [command[0] for command, _ in runner.commands] == ["run", "sync", "sync", "trend"]
    assert "write" not in runner.commands[0][1].values()
    assert git("-C", "../remote", "ls-tree", "--name-only", "benchmark-results").endswith(".jsonl")
    assert (runner.deployed, runner.server.requests) == (None, [])
    assert (runner.artifacts[1]["trend-ubuntu-latest-1"] / "index.html").is_file()


@pytest.mark.exhaustive
def test_each_machine_adds_its_own_records_even_if_its_job_fails(runner, push):
    Path("scenarios/m.onnx").rename("source.bin")
    sha, inputs = push("main"), {"build": "cp source.bin scenarios/m.onnx", "pages": True}
    assert runner.run(NIGHTLY, sha, machine="a", issue=True, **inputs) == "success", runner.log
    assert "--issue" in runner.commands[-1][0]
    assert (
        runner.run(NIGHTLY, sha, machine="b", targets="ort:cpu,tensorrt:cuda", **inputs)
        == "failure"
    )
    series = json.loads((runner.deployed / "trend.json").read_bytes())["series"]
    assert sorted(one["machine"][:2] for one in series) == ["a:", "b:"]


@pytest.mark.exhaustive
def test_a_change_to_the_export_script_gets_a_chart_and_its_operator(
    cli, runner, git, push, follow, github_server
):
    Path(".gitignore").write_text("*.onnx")
    Path("export.py").write_text(EXPORT.format(FAST))
    cli("init", "--ci", f"--action={SOURCE}@{REF}", "--build=python export.py", "--overwrite")
    runner.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    base = push("main")
    for _ in range(2):
        assert runner.run(NIGHTLY, base, args="--threads 1") == "success", runner.log

    Path("export.py").write_text(EXPORT.format(SLOW))
    head, args = push("topic"), "--threads 1 --budget 5 --threshold 50%"
    assert runner.run(GATE, head, PULL, args=args, min_agreement="0.999") == "failure"
    first = follow(head, "failure")
    assert "regressed" in first and "TopK" in first, first
    assert len(list(Path(value_of("--results", runner.commands[-1][0])).glob("*.jsonl"))) == 2
    images = re.findall(r'"(http://[^"]+\.png)"', first)
    assert images and all(urlopen(url).read().startswith(b"\x89PNG") for url in images)

    Path("export.py").write_text(EXPORT.format(FAST) + "# as it was")
    head = push("topic")
    assert runner.run(GATE, head, PULL, args=args) == "success", runner.log
    second = follow(head, "success")
    assert head in second and "TopK" not in second


@pytest.mark.exhaustive
def test_the_action_installs_itself_into_an_environment_of_its_own(runner, push, tmp_path):
    """It uses the real pip, which gets the dependencies from this environment and no index."""
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search("backbench|^pip", path.name):
            (libraries / path.name).symlink_to(path)
    runner.python = tmp_path / "python"
    runner.python.write_text(
        f'#!/bin/sh\n"{sys.executable}" "$@" && cd "$4"/lib/*/site-packages && '
        f'echo "{libraries}" >libraries.pth'
    )
    runner.python.chmod(0o755)
    runner.env["PYTHONPATH"] = ""
    Path("venv.py").write_text("raise SystemExit('the checkout was imported')")
    packages = "--no-index --no-deps --no-build-isolation --no-compile"
    assert runner.run(GATE, push("main"), PULL, packages=packages) == "success", runner.log
    assert len(list(runner.temp.glob("*/venv/lib/*/site-packages/backbench/shipped"))) == 1
    assert (runner.artifacts[1]["comparison-ab-0"] / "comparison.json").is_file()
