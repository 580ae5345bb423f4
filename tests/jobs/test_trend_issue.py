"""`trend --issue`, night after night, against the stand-in for GitHub."""

import re
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from backbench.report import trend_issue
from made_up_nights import night, nights
from made_up_runs import case


@pytest.fixture
def tell(cli, github_server):
    """Runs the command, and returns the posts that it added, each of which GitHub announces."""

    def posts():
        return {post["id"]: post["body"] for post in github_server.issues + github_server.comments}

    def invoke(*arguments):
        before = posts()
        done = cli("trend", "--issue", *arguments)
        assert done.code == 0, done.stderr
        assert before.items() <= posts().items()  # nothing is ever rewritten
        return [body for own_id, body in posts().items() if own_id not in before]

    return invoke


def step(at=10, until=13, **others):
    nights(range(at), 10, **others)
    nights(range(at, until), 12, **others)


def test_each_change_point_is_told_once_in_one_issue(tell, github_server, monkeypatch):
    monkeypatch.setenv("GITHUB_RUN_ID", "42")
    step(until=12)
    assert tell() == []
    nights([12], 12)
    (first,) = tell()
    assert "1 new change point, 1 for the worse" in first and "0909090909..1010101010" in first
    assert "```mermaid" in first and "/org/repo/actions/runs/42)" in first
    (issue,) = github_server.issues
    issue["state"] = "closed"
    issue["body"] = issue["body"].replace("\n", "\r\n")  # as an edit in the browser does
    nights([13], 12)
    assert (tell(), issue["state"]) == ([], "closed")

    nights(range(14, 17), 10)
    (better,) = tell()
    assert re.findall(r"latency (\w+) \S+ on (\S+):", better) == [("improved", "2024-01-15")]
    assert issue["state"] == "closed"
    nights(range(17, 20), 12)
    (worse,) = tell()
    assert re.findall(r"regressed \S+ on (\S+):", worse) == ["2024-01-18"]
    assert (issue["state"], len(github_server.issues), tell()) == ("open", 1, [])


@pytest.mark.parametrize("moved_to", [8, 12])
def test_a_point_that_moves_is_not_told_again_but_the_next_step_is(tell, cli, moved_to):
    step()
    assert len(tell()) == 1
    shutil.rmtree("results")
    step(at=moved_to, until=16)
    assert cli("trend", "--json").json["change_points"][0]["run_id"] == f"n{moved_to:03}-hosted"
    assert tell() == []
    nights(range(16, 19), 15)
    assert len(tell()) == 1


def test_a_tail_that_follows_a_told_step_is_not_news(tell, cli):
    for number in range(16):
        ms = 12 if number >= 10 else 10
        night(number, case("fp32", [ms] * 3, p90_ms=30 if number >= 11 else 15))
        if number == 12:
            assert len(tell()) == 1
    assert (len(cli("trend", "--json").json["change_points"]), tell()) == (2, [])


def test_two_kinds_of_memory_at_one_run_are_both_recorded(tell):
    nights(range(5), 10, {"device_mem_mib": 100})
    nights(range(5, 8), 10, {"device_mem_mib": 200, "peak_rss_mib": 200})
    assert "2 new change points" in tell()[0] and tell() == []


def test_a_case_that_breaks_is_told_each_time_that_it_breaks(tell):
    broken, told = {"status": "failed", "reason": "it crashed"}, []
    for number, row in enumerate([None, broken, broken, None, broken]):
        nights([number], 10, row)
        told.append(len(tell()))
    assert told == [0, 1, 0, 0, 1]


def test_old_changes_are_not_told_but_a_rare_cpus_are(tell):
    step(at=5, until=30)
    assert tell() == []
    nights([-60, -50, -40], 30, cpu="EPYC")
    nights([-30, -20, 30], 40, cpu="EPYC")
    (text,) = tell()
    assert "1 new change point" in text and "### hosted: EPYC (EPYC-h)" in text


def test_machines_with_their_own_folders_share_the_issue(tell, github_server):
    for name in "one", "two":
        step(name=name, folder=name)
    assert [len(tell(name)) for name in ("one", "two", "one", "two")] == [1, 1, 0, 0]
    assert (len(github_server.issues), tell("one", "two")) == (1, [])


def test_of_two_jobs_that_open_an_issue_at_once_the_later_closes_its_own(cli, github_server):
    step()
    create = github_server.create_issue
    github_server.create_issue = lambda sent: create(sent) and create(sent)
    assert cli("trend", "--issue").code == 0
    assert [issue["state"] for issue in github_server.issues] == ["open", "closed"]
    assert github_server.comments == []


def test_a_copy_of_our_text_by_someone_else_counts_for_nothing(tell, github_server):
    stranger = {"login": "stranger", "type": "User"}
    step()
    tell()
    github_server.issues[0]["user"] = stranger
    assert (len(tell()), len(github_server.issues)) == (1, 2)
    nights(range(13, 16), 15)
    tell()
    github_server.comments[0]["user"] = stranger
    assert len(tell()) == 1


def test_users_text_mentions_nobody_and_hides_nothing(tell):
    name = "@octocat #1 <!-- -->"
    step(row={"scenario": name}, cpu=name)
    (text,) = tell()
    page = MarkdownIt().enable("table").render(text)
    assert not re.search(r"@\w|#1\b", page)
    assert (page.count("<!--"), tell()) == (2, [])  # the marker and the marks


@pytest.mark.exhaustive
def test_a_flood_fits_and_what_cannot_be_recorded_is_told_next_time(tell, monkeypatch):
    monkeypatch.setattr(trend_issue, "_MOST_BYTES_OF_MARKS", 400)
    for number in range(6):
        cases = [case("fp32", [20 if number >= 3 else 10], size=size) for size in range(40)]
        night(number, *cases, versions={f"{'*' * 300}{at}": str(number >= 3) for at in range(20)})
    texts = [*tell(), *tell(), *tell()]
    counts = [int(re.search(r"(\d+) new change", text)[1]) for text in texts]
    assert (len(counts), sum(counts)) == (2, 40)
    assert all(len(text.encode()) < 61_000 for text in texts) and "left out here" in texts[0]


@pytest.mark.parametrize(
    ("token", "cause"), [("read", "`issues: write`"), ("", "set GITHUB_TOKEN")]
)
def test_a_failure_to_post_loses_neither_the_files_nor_the_news(
    cli, tell, monkeypatch, token, cause
):
    step()
    monkeypatch.setenv("GITHUB_TOKEN", token)
    done = cli("trend", "--issue", "--json", "-o", "site", "--summary", "summary.md")
    assert (done.code, cause in done.stderr, len(done.json["change_points"])) == (2, True, 1)
    assert Path("site/index.html").exists() and "regressed" in Path("summary.md").read_text("utf-8")
    monkeypatch.setenv("GITHUB_TOKEN", "write")
    assert len(tell()) == 1


def test_nothing_is_posted_without_the_flag(cli, github_server):
    step()
    assert (cli("trend").code, github_server.requests) == (0, [])
    assert "needs --issue" in cli("trend", "--repo", "org/repo").stderr
