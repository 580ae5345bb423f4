"""`backbench init --ci`. tests/exchange/test_workflows.py runs what it writes."""

import json
import shlex
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from ruamel.yaml import YAML

import small_models as models
from backbench.exchange import callers
from workflows.expressions import expand

ACTION = "--action=org/backbench@v1"
COPIED = Path(__file__).parents[1] / "fixtures/workflows/dd23fb0/nightly.yml"


def inputs_of(folder=".github/workflows"):
    gate, _, nightly = (YAML(typ="safe").load(Path(folder, name)) for name in callers.FILES)
    assert gate["jobs"]["ab"]["steps"][-1]["with"] == nightly["jobs"]["nightly"]["with"]
    return nightly["jobs"]["nightly"]["with"]


def test_a_model_gets_a_scenario_at_the_root_of_the_repository(cli, git, measure):
    git("init"), Path("sub").mkdir(), models.mlp("sub/my net.onnx")
    done = cli("init", "--ci", "my net.onnx", ACTION, "--json", cwd="sub").json
    assert (done["complete"], inputs_of()) == (True, {"scenarios": "scenarios/my-net.toml"})
    assert [row.status for row in measure("scenarios/my-net.toml")] == ["ok"]


def test_alone_it_finds_the_scenarios_and_no_other_tools_files(cli, git):
    git("init"), Path("a b").mkdir(), models.mlp("m.onnx")
    Path("a b/m.toml").write_text('model = "../m.onnx"')
    Path("chat.toml").write_text('model = "large"\ntemperature = 0')
    Path("hub.toml").write_text('model = "hf://owner/checkpoint"')
    assert cli("init", "--ci", ACTION, "--json").json["complete"]
    assert inputs_of() == {"scenarios": "'a b/m.toml' hub.toml", "extras": "export"}


def test_it_says_what_is_left_to_do(cli, git):
    git("init")
    said = cli("init", "--ci").stdout
    assert "Put a scenario in the folder scenarios" in said and "Replace OWNER/REPO and REF" in said
    models.embedding("m.onnx"), Path(".gitignore").write_text("*.onnx")
    shutil.copy(COPIED, ".github/workflows")
    blank, ignored, copied = cli("init", "--ci", ACTION, "--overwrite", "--json").json["todo"]
    assert "FILL IN" in blank and "m.onnx, which git" in ignored and "/nightly.yml" in copied


def test_it_replaces_nothing_unasked(cli):
    models.mlp("m.onnx")
    Path("m.toml").write_text('model = "m.onnx"')
    cli("init", "--ci", "m.toml")
    assert cli("init", "--ci", "m.toml", "--json").json["written"] == []
    done = cli("init", "--ci", "m.onnx")
    assert (done.code, "--overwrite" in done.stderr, Path("scenarios").exists()) == (2, True, False)
    assert inputs_of() == {"scenarios": "m.toml"}
    assert cli("init", "--ci", "m.onnx", "--overwrite").code == 0
    assert "the file exists" in cli("init", "--ci", "m.onnx", "--overwrite").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "expected a FILE, or --ci"),
        (["a.onnx", "--build=make"], "for the workflows of --ci"),
        (["--ci"], "a.onnx, b.onnx; name the one"),
        (["--ci", "a.onnx", "--action=org/backbench"], "expected OWNER/REPO@REF"),
        (["--ci", "a.onnx", "-o", "../a.toml"], "outside the project"),
        (["--ci", "absent.toml"], "no such file"),
        (["--ci", "absent.onnx"], "no such file"),
    ],
)
def test_bad_input_writes_nothing(cli, arguments, cause):
    models.mlp("a.onnx"), models.mlp("b.onnx")
    done = cli("init", *arguments)
    assert (done.code, cause in done.stderr) == (2, True), done.stderr
    assert not [path for path in Path().rglob("*") if path.suffix in (".yml", ".toml")]


@given(st.text(min_size=1))
@example("a: '${{ secrets.KEY }}' #\n\"\\ \x85\u2028 << x >> {% y %}")
def test_a_users_text_reaches_the_action_unchanged(text):
    written = callers.render(callers.PLACEHOLDER, [text, "b"], text, [])["backbench.yml"]
    inputs = expand(YAML(typ="safe").load(written)["jobs"]["ab"]["steps"][-1]["with"], {})
    assert (inputs["build"], shlex.split(inputs["scenarios"])) == (text, [text, "b"])


@pytest.mark.parametrize(
    ("url", "commit", "expected"),
    [
        ("https://me:secret@github.com/org/bb.git", "1a2b", "org/bb@1a2b"),
        ("ssh://git@github.com/org/bb", "1a2b", "org/bb@1a2b"),
        ("https://github.com/org/bb/archive/refs/tags/v1.2.tar.gz", None, "org/bb@v1.2"),
        ("https://github.com/org/bb/releases/download/v1/backbench.whl", None, "org/bb@v1"),
        ("https://git.example/org/bb", "1a2b", "OWNER/REPO@REF"),
        ("file:///src/backbench", None, "OWNER/REPO@REF"),
    ],
)
def test_the_action_comes_from_where_backbench_did(cli, monkeypatch, url, commit, expected):
    origin = {"url": url} | ({"vcs_info": {"vcs": "git", "commit_id": commit}} if commit else {})
    Path("direct_url.json").write_text(json.dumps(origin))
    found = {"backbench": metadata.PathDistribution(Path())}
    monkeypatch.setattr(callers, "metadata", SimpleNamespace(distribution=found.get))
    assert cli("init", "--ci", "--json").json["action"] == expected
    assert f"uses: {expected}\n" in Path(".github/workflows/backbench.yml").read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("flags", [[], [ACTION, "--build=echo '${{ x }}' \"$HOME\""]])
def test_actionlint_accepts_the_workflows(cli, flags):
    written = cli("init", "--ci", *flags, "--json").json["written"]
    done = subprocess.run(["actionlint", *written], capture_output=True, text=True)
    assert (len(written), done.returncode, done.stdout) == (3, 0, "")
