"""What `backbench comment` writes and when, against a local stand-in for GitHub."""

import json
from pathlib import Path

import pytest

from backbench.jobs import comment as job
from github_state import BOT
from made_up_outcomes import judged, outcome


def save(verdict, name="c.json"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(outcome(judged("a", 2, verdict), verdict=verdict).model_dump_json())


@pytest.fixture
def comment(cli):
    save("regressed")
    Path("empty").mkdir()
    return lambda *arguments: cli("comment", *(arguments or ["c.json"]), "--no-chart")


def test_one_comment_is_kept_up_to_date(comment, github, github_server):
    assert (comment("empty").code, len(github)) == (0, 120)
    for verdict, commit in ("regressed", "1" * 40), ("improved", "2" * 40):
        github_server.finish_run(sha=commit)
        save(verdict)
        assert comment().stdout == github[-1]["html_url"] + "\n"
        assert len(github) == 121
        assert f"backbench: {verdict.title()}" in github[-1]["body"]
        assert (
            f"For commit {commit}, from [this run]({github_server.web_url}/" in github[-1]["body"]
        )
    comment("empty")
    assert "No verdict" in github[-1]["body"]
    assert all(other["body"].endswith("mine") for other in github[:-1])


def test_nothing_is_posted_for_an_old_commit_a_bad_file_or_a_weak_token(
    comment, github_server, monkeypatch
):
    Path("bad.json").write_text('{"verdict": "fine"}')
    github_server.run_event(7, sha="newer")
    assert "No open pull request" in comment().stderr
    assert "bad.json: `verdict`" in comment("bad.json", "--pr", 7).stderr
    monkeypatch.setenv("GITHUB_TOKEN", "read")
    refused = comment("c.json", "--pr", 7)
    assert refused.code == 2
    assert "not accessible by integration; the token needs `pull-requests: write`" in refused.stderr
    assert github_server.comments == []


def test_each_workflow_has_its_comment_and_the_first_adopts_an_old_one(comment, github_server):
    github_server.create_comment({"user": BOT, "body": "<!-- backbench -->\nold"}, 7)
    names = ["CPU", "GPU", "--> é & key=CPU\n"]
    for verdict in "regressed", "improved":
        save(verdict)
        for number, name in enumerate(names):
            github_server.finish_run(workflow=name)
            assert comment().stdout == github_server.comments[number]["html_url"] + "\n"
    assert comment("c.json", "--key", "GPU").stdout == github_server.comments[1]["html_url"] + "\n"
    assert len(github_server.comments) == 3
    for body in github_server.bodies():
        marker, text = body.split("\n", 1)
        assert marker.index("-->") == len(marker) - 3
        assert text.startswith("## backbench: Improved")


def test_a_users_token_edits_only_that_users_comment(comment, github_server, monkeypatch):
    comment()
    monkeypatch.setenv("GITHUB_TOKEN", "user")
    comment(), comment()
    authors = [one["user"]["login"] for one in github_server.comments]
    assert authors == [BOT["login"], "maintainer"]


@pytest.mark.parametrize("has_comment", [False, True])
@pytest.mark.parametrize(
    ("conclusion", "cause"),
    [("cancelled", "was cancelled or ran out"), ("timed_out", "ran out"), ("failure", "failed")],
)
def test_a_run_that_ends_badly_has_no_verdict(
    comment, github_server, has_comment, conclusion, cause
):
    if has_comment:
        comment()
    github_server.finish_run(sha="hangs", conclusion=conclusion)
    assert comment("empty").code == 0
    (body,) = github_server.bodies()
    assert f"No verdict\n\nThe latest benchmark job {cause}" in body
    assert "For commit hangs" in body


@pytest.mark.parametrize(
    ("conclusion", "verdict", "warns"),
    [
        ("cancelled", "improved", True),
        ("cancelled", "regressed", True),
        ("failure", "improved", True),
        ("failure", "regressed", False),
        ("success", "improved", False),
    ],
)
def test_one_jobs_verdict_does_not_pass_for_a_job_that_hung(
    comment, github_server, conclusion, verdict, warns
):
    github_server.finish_run(conclusion=conclusion)
    save(verdict)
    comment()
    assert ("no verdict for any other" in github_server.bodies()[0]) == warns


@pytest.mark.parametrize("newer_commit", ["abc", "newer"])
def test_a_superseded_run_leaves_the_newer_verdict(comment, github_server, newer_commit):
    github_server.finish_run(sha="abc", conclusion="cancelled")
    superseded = Path("event.json").read_text()
    github_server.finish_run(sha=newer_commit)
    comment()
    verdict = github_server.bodies()
    Path("event.json").write_text(superseded)
    late = comment("empty")
    assert (late.code, late.stdout, github_server.bodies()) == (0, "", verdict)


def test_a_skipped_run_leaves_only_its_own_commits_verdict(comment, github_server):
    comment()
    for commit, headline in ("abc", "Regressed"), ("newer", "No verdict"):
        github_server.finish_run(sha=commit, conclusion="skipped")
        comment("empty")
        assert f"backbench: {headline}" in github_server.bodies()[0]


def test_the_pull_requests_own_job_comments_only_on_the_latest_commit(comment, github_server):
    for commit, comments in ("older", 0), ("abc", 1):
        event = {"pull_request": {"number": 7, "head": {"sha": commit}}}
        Path("event.json").write_text(json.dumps(event))
        assert (comment().code, len(github_server.comments)) == (0, comments)
    assert "For commit abc." in github_server.bodies()[0]


def test_an_unreadable_file_withdraws_only_an_earlier_commits_verdict(comment, github_server):
    comment()
    Path("bad.json").write_text("{")
    for commit, headline in ("abc", "Regressed"), ("newer", "No verdict"):
        github_server.finish_run(sha=commit)
        assert comment("bad.json").code == 2
        assert f"backbench: {headline}" in github_server.bodies()[0]


def test_a_file_that_is_named_twice_counts_once(comment, github_server):
    save("regressed", "one/comparison.json")
    comment("one", "one/comparison.json")
    assert "1 of 1 case" in github_server.bodies()[0]


def test_too_many_or_too_large_files_are_refused_unread(comment, github_server):
    for number in range(job.MAX_FILES + 1):
        Path("many", str(number)).mkdir(parents=True)
        Path("many", str(number), "comparison.json").touch()
    assert "at most 256 comparisons" in comment("many").stderr
    for name in "01":
        with Path("many", name, "comparison.json").open("wb") as file:
            file.truncate(33 * 2**20)
    assert "at most 64 MiB in all" in comment("many/0", "many/1").stderr
    assert github_server.comments == []
