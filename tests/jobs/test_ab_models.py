"""`backbench ab --base-ref` on models that git doesn't hold."""

from pathlib import Path

import pytest

import small_models as models
from backbench.jobs.pair_rule import PairRule
from backbench.records.comparisons import Outcome
from backbench.report.comparison import markdown
from git_sides import model_of, sides, write

BRIEF = ("-t", "onnxruntime:cpu", "-p", "fp32", "--threads", 1, "--budget", 0.1, "--json")
STAGES = """stage = [
    {name = 'a', model = 'held.onnx'}, {name = 'b', model = 'ignored.onnx', feed.x = 'a.y'}
]"""


def tiny(path, step="Abs"):
    return models.save(path, f"m (float[8] x) => (float[8] y) {{ y = {step}(x) }}")


@pytest.fixture(autouse=True)
def repository(git, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)
    git("init", "-b", "main", "repo")
    monkeypatch.chdir("repo")
    write({".gitignore": "ignored.*\n*.data\n*.bin\nresults"})
    tiny("held.onnx"), tiny("ignored.onnx")


def compared(cli, git, scenario, *flags):
    write({"m.toml": scenario})
    git("add", "-A"), git("commit", "-m", "base")
    return cli("ab", "m.toml", "--base-ref=HEAD", *BRIEF, *flags)


def test_weights_that_git_ignores_leave_a_tracked_graph_undecided(cli, git):
    models.mlp_with_external_data()
    done = compared(cli, git, "model = 'split.onnx'")
    assert (done.code, done.json["verdict"]) == (0, "inconclusive")
    assert {row["verdict"] for row in done.json["comparisons"]} == {"inconclusive"}
    page = markdown([Outcome.model_validate(done.json)])
    assert page.count("so a change to it can") == 1
    assert ("split.data" in page, "--build" in page, "Identical" in page) == (True, True, False)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        (STAGES, "git doesn't hold ignored.onnx"),
        ("model = 'link.onnx'", "git doesn't hold ignored.onnx"),
        ("model = 'held.onnx'\nvariant.v.model = 'ignored.onnx'", "git doesn't hold ignored.onnx"),
        ("model = '../outside.onnx'", "outside.onnx lies outside the repository"),
        ("model = 'far.onnx'", "outside.onnx lies outside the repository"),
    ],
)
def test_any_file_of_a_model_that_git_lacks_is_named(cli, git, scenario, reason):
    Path("link.onnx").symlink_to("ignored.onnx")
    Path("far.onnx").symlink_to(tiny("../outside.onnx").resolve())
    found = compared(cli, git, scenario).json
    assert found["verdict"] == "inconclusive"
    for row in found["comparisons"]:
        is_held = "variant" in scenario and not row["variant"]
        assert row["verdict"] == "unchanged" if is_held else reason in row["reason"]


@pytest.mark.exhaustive
def test_an_ignored_model_is_still_run_and_judged_by_its_settings(cli, git):
    tiny("ignored.onnx", "Log")
    done = compared(cli, git, "model = 'ignored.onnx'\ninputs.x.fill = 2", "--require-verdict")
    assert (done.code, done.json["verdict"], done.json["failed"]) == (1, "inconclusive", {})
    write({"m.toml": "model = 'ignored.onnx'\ninputs.x.fill = -2"})
    done = cli("ab", "m.toml", "--base-ref=HEAD", *BRIEF)
    assert (done.code, done.json["verdict"]) == (1, "regressed")
    assert "NaN" in str(compared(cli, git, "model = 'ignored.onnx'").json["failed"])


@pytest.mark.exhaustive
def test_a_built_in_model_stays_unchanged(cli, git):
    done = compared(cli, git, "model = 'builtin:text-encoder'\ndims.seq = 8", "--quick")
    assert done.json["verdict"] == "unchanged"


@pytest.mark.parametrize(
    ("named", "staged", "is_added"),
    [
        ("new.toml", [], False),
        ("new.toml", ["new.toml"], True),
        ("new.toml", ["new/model.onnx"], True),
        ("new", ["new/config.json"], False),
        ("new", ["new/model.onnx"], True),
    ],
)
def test_what_a_script_may_have_written_does_not_count_as_added(git, named, staged, is_added):
    git("add", "-A"), git("commit", "-m", "base")
    write({"new.toml": "model = 'new/model.onnx'", "new/config.json": "{}", "new/model.onnx": ""})
    git("add", "--", *staged)
    with sides(named) as (base, _):
        assert len(base.scenarios) == (0 if is_added else 1)


def test_the_bases_graph_is_never_joined_to_heads_weights(git):
    write({"ir.xml": "old", "ir.bin": "weights"})
    git("add", "-A"), git("commit", "-m", "base"), write({"ir.xml": "new"})
    with sides("ir.xml") as (base, _):
        assert model_of(base).samefile("ir.xml")


@pytest.mark.parametrize("has_commit", [True, False])
def test_a_submodules_model_is_that_of_the_bases_commit(git, has_commit):
    git("init", "library"), write({"library/m.onnx": "old"})
    git("-C", "library", "add", "-A"), git("-C", "library", "commit", "-m", "old")
    git("submodule", "add", "./library"), git("commit", "-m", "base")
    if not has_commit:
        Path("library").rename("../first"), git("init", "library")
    write({"library/m.onnx": "new"})
    git("-C", "library", "add", "-A"), git("-C", "library", "commit", "-m", "new")
    with sides("library/m.onnx") as (base, _):
        assert model_of(base).read_text() == ("old" if has_commit else "new")
        assert ("git -C library fetch origin" in str(base.warnings)) != has_commit
