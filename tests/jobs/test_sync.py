"""`backbench sync`, with real git."""

from pathlib import Path

import pytest

import made_up_runs as made_up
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


def test_sync_goes_on_when_another_machine_pushes_first(git, clone, monkeypatch):
    for name in "ab":
        made_up.run(made_up.case("fp32", [1]), run_id=name, folder=name)
    monkeypatch.setattr(syncing.random, "uniform", lambda least, most: 0)
    commit = syncing._commit

    def slow_commit(*arguments):
        monkeypatch.setattr(syncing, "_commit", commit)
        syncing.sync(Path("b"), "origin", "runs", push=True)
        return commit(*arguments)

    monkeypatch.setattr(syncing, "_commit", slow_commit)
    syncing.sync(Path("a"), "origin", "runs", push=True)
    assert git("-C", "../remote", "ls-tree", "--name-only", "runs") == "a.jsonl\nb.jsonl"


def test_sync_refuses_a_branch_of_code(cli, clone):
    done = cli("sync", "--branch", "main")
    assert (done.code, "main holds scenarios" in done.stderr) == (2, True)
