"""`backbench ab --base-ref`, with real git."""

import os
from pathlib import Path

import pytest

import backbench
import reviews
import small_models as models
from backbench.jobs.pair_rule import PairRule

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
    shared = [found for found in done.json["comparisons"] if found["scenario"] == "shared"]
    assert {(found["verdict"], found["ratio"]) for found in shared} == {("inconclusive", None)}


def test_a_model_that_the_base_lacks_is_added_only_once_git_holds_it(cli, git, repository):
    arguments = "ab", models.mlp("fresh.onnx"), "model.onnx", "--base-ref", "main", *BRIEF
    found = cli(*arguments).json
    assert (found["verdict"], found["added"]) == ("inconclusive", [])
    reasons = {row["reason"] for row in found["comparisons"] if row["scenario"] == "fresh"}
    assert {reason.split(",")[0] for reason in reasons} == {"git doesn't hold fresh.onnx"}
    git("add", "fresh.onnx")
    done = cli(*arguments)
    assert done.json["added"] == ["fresh/onnxruntime:cpu/fp32/x=1x8x64"]
    assert {found["scenario"] for found in done.json["comparisons"]} == {"model"}
    assert (done.json["verdict"], done.json["warnings"]) == ("unchanged", [])


def stop_reasons(outcome):
    latencies = [found for found in outcome.json["comparisons"] if found["metric"] == "latency"]
    return [found["stop_reason"] for found in latencies]


def test_a_case_that_has_not_changed_at_all_is_checked_but_not_timed(cli, repository):
    done = cli("ab", "bench/kept.toml", "--base-ref", "main", *BRIEF, "--require-verdict")
    assert (done.code, done.json["verdict"], stop_reasons(done)) == (0, "unchanged", ["identical"])
    rows = backbench.load("results/ab")
    assert rows.latency_ms.isna().all() and list(rows.cosine) == [1, 1]
    assert cli("report", "results/ab", "-o", "page").code == 0
    timed = cli("ab", "bench/kept.toml", "--base-ref", "main", *BRIEF, "--time-identical")
    assert stop_reasons(timed) in (["decided"], ["budget"])


@pytest.mark.parametrize(
    "setting",
    [
        "inputs.h0.fill = 3",
        "accuracy.min_cosine = 0.5",
        'target."onnxruntime:cpu".options."session.disable_prepacking" = "1"',
    ],
)
def test_a_change_to_inputs_gate_or_options_is_timed(cli, repository, setting):
    Path("bench/kept.toml").write_text(f'model = "../model.onnx"\n{setting}')
    done = cli("ab", "bench/kept.toml", "--base-ref", "main", *BRIEF, "--threshold", "900%")
    assert stop_reasons(done) in (["decided"], ["budget"])


def test_a_link_into_the_checkout_leads_to_the_bases_model(cli, git, repository):
    Path("link.onnx").symlink_to(Path("model.onnx").absolute())
    git("add", "link.onnx"), git("commit", "-m", "link")
    models.chain("model.onnx", 2)
    done = cli("ab", "link.onnx", "--base-ref", "HEAD", *BRIEF, "--threshold", "900%")
    assert stop_reasons(done) in (["decided"], ["budget"])


def test_an_emulated_case_is_identical_unless_its_program_differs(cli, repository):
    flags = ("bench/kept.toml", "--base-ref", "main", "-t", "npu:emulated", "-p", "int8", "--json")
    assert stop_reasons(cli("ab", *flags)) == ["identical"]
    setting = 'target."npu:emulated".calibration_samples = 2'
    Path("bench/kept.toml").write_text(f'model = "../model.onnx"\n{setting}')
    assert stop_reasons(cli("ab", *flags)) == [None]


def test_an_identical_case_that_fails_still_fails_the_command(cli, git, repository):
    models.save("nan.onnx", "m (float[8] x) => (float[8] y) { y = Log(x) }")
    git("add", "nan.onnx"), git("commit", "-m", "broken")
    done = cli("ab", "nan.onnx", "--base-ref", "HEAD", *BRIEF)
    assert done.code == 1 and "NaN" in str(done.json["failed"])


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


def test_a_models_folder_comes_from_the_base_if_git_has_the_model(cli, git, repository):
    for folder, name in ("tracked", "model.onnx"), ("untracked", "ignored.onnx"):
        Path(folder).mkdir()
        Path(folder, "config.json").write_text("{}")
        models.chain(f"{folder}/{name}", 1)
    git("add", "-A"), git("commit", "-m", "folders")
    models.chain("tracked/model.onnx", 2)
    done = cli("ab", "tracked", "untracked", "--base-ref", "HEAD", *BRIEF)
    accuracy = [found for found in done.json["comparisons"] if found["metric"] == "accuracy"]
    moved = {found["scenario"]: found["output_max_abs_err"] > 0 for found in accuracy}
    assert moved == {"tracked": True, "untracked": False}
    assert "untracked is not in git at the base" in done.stderr


def test_each_side_has_its_own_version_of_a_table(cli, git, repository):
    model, table = reviews.classifier(), reviews.table(20)
    git("add", "."), git("commit", "-m", "reviews")
    reviews.table(40)
    cli("ab", model, "--data", table, "--base-ref", "HEAD", *BRIEF, "--threshold", "900%")
    base, head = (backbench.load(path) for path in sorted(Path("results/ab").iterdir()))
    assert (base.task_samples[0], head.task_samples[0]) == (15, 30)
