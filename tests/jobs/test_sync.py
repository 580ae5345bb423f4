"""`backbench sync`, with real git."""

from pathlib import Path

import pytest

import made_up_runs as made_up
from backbench.exchange.remote_branch import RemoteBranch
from backbench.jobs import sync as syncing


@pytest.fixture
def clone(git, monkeypatch):
    git("init", "--bare", "-b", "main", "remote"), git("init", "-b", "main", "clone")
    monkeypatch.chdir("clone")
    Path("scenarios").touch()
    git("add", "-A"), git("commit", "-m", "first"), git("remote", "add", "origin", "../remote")
    git("push", "origin", "main")


def test_sync_goes_both_ways_and_loses_nothing(git, clone, caplog):
    def sync(folder):
        done = syncing.sync(Path(folder), "origin", "runs", push=True)
        return done.fetched, done.pushed

    first = made_up.run(made_up.case("fp32", [1]), run_id="r1", folder="a").path
    whole = first.read_bytes()
    first.write_bytes(whole[:-50])
    made_up.run(made_up.case("fp32", [2]), run_id="r2", folder="b")
    assert [sync("a"), sync("b")] == [([], ["r1.jsonl"]), (["r1.jsonl"], ["r2.jsonl"])]
    first.write_bytes(whole)
    assert [sync("a"), sync("b")] == [(["r2.jsonl"], ["r1.jsonl"]), (["r1.jsonl"], [])]
    assert Path("b/r1.jsonl").read_bytes() == whole
    first.write_bytes(whole.replace(b"fp32", b"int8"))
    assert sync("a") == ([], [])
    assert "both are left as they are" in caplog.text
    assert git("-C", "../remote", "show", "runs:r1.jsonl") == whole.decode().strip()
    assert git("branch") == "* main"


@pytest.mark.parametrize("latest", [None, 0])
def test_sync_goes_on_when_another_machine_pushes_first(git, clone, monkeypatch, latest):
    for name in "ab":
        made_up.run(made_up.case("fp32", [1]), run_id=name, folder=name)
    monkeypatch.setattr(syncing.random, "uniform", lambda least, most: 0)
    push = RemoteBranch.push

    def slow_push(*arguments):
        monkeypatch.setattr(RemoteBranch, "push", push)
        syncing.sync(Path("b"), "origin", "runs", push=True)
        return push(*arguments)

    monkeypatch.setattr(RemoteBranch, "push", slow_push)
    syncing.sync(Path("a"), "origin", "runs", push=True, latest=latest)
    assert git("-C", "../remote", "ls-tree", "--name-only", "runs") == "a.jsonl\nb.jsonl"


def test_sync_refuses_a_branch_of_code(cli, clone):
    done = cli("sync", "--branch", "main")
    assert (done.code, "main holds scenarios" in done.stderr) == (2, True)


def test_sync_downloads_only_the_latest_records(cli, git, clone, monkeypatch):
    names = ["imported-ff", "20260101T0Z-c", "20260102T0Z-b", "20260103T0Z-a"]
    for name in names:
        made_up.run(made_up.case("fp32", [1]), run_id=name, folder="all")
    cli("sync", "--results", "all")
    git("-C", "../remote", "config", "uploadpack.allowFilter", "true")
    # The remote loses an old record's content, so a command that asked for it would fail.
    lost = git("-C", "../remote", "rev-parse", f"benchmark-results:{names[1]}.jsonl")
    Path("../remote/objects", lost[:2], lost[2:]).unlink()
    settings = Path(".git/config").read_text()
    done = cli("sync", "--no-push", "--latest", 2, "--json")
    assert done.json["fetched"] == [f"{name}.jsonl" for name in names[2:]]
    newest = f"{names[3]}.jsonl"
    assert Path("results", newest).read_bytes() == Path("all", newest).read_bytes()
    assert (Path(".git/config").read_text(), Path(".git/shallow").exists()) == (settings, False)


def test_sync_can_push_without_downloading(cli, git, clone):
    for name in "ab":
        made_up.run(made_up.case("fp32", [1]), run_id=name, folder=f"../{name}")
        done = cli("sync", "--results", name, "--latest", 0, "--remote=remote", "--json", cwd="..")
        assert done.json == {"fetched": [], "pushed": [f"{name}.jsonl"]}
        git("-C", "../remote", "config", "uploadpack.allowFilter", "true")
    assert git("-C", "../remote", "ls-tree", "--name-only", "benchmark-results").split() == [
        "a.jsonl",
        "b.jsonl",
    ]
