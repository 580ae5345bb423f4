"""The images of `backbench comment`. The stand-in serves only commits that a ref still reaches."""

import functools
import re
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from backbench.exchange import github_images
from backbench.exchange.github_api import Api
from backbench.jobs import comment as job
from backbench.report import comparison_charts
from backbench.report.comparison import markdown
from made_up_outcomes import judged, outcome
from made_up_runs import case, past_runs

SLOWER = outcome(judged("a", 2, "regressed"))
draw = comparison_charts.draw


@functools.cache
def drawn():
    return draw([SLOWER])


@pytest.fixture
def comment(cli, github_server, monkeypatch):
    """Comments with the same images every time, which are drawn only once."""
    monkeypatch.setattr(comparison_charts, "draw", lambda outcomes, history: drawn())
    Path("artifact").mkdir()
    Path("artifact/comparison.json").write_text(SLOWER.model_dump_json())
    return lambda *arguments: cli("comment", "artifact", *arguments)


def links(body):
    return set(re.findall(r'(?:src|srcset)="([^"]+)"', body))


def shown(body):
    """Download a comment's images."""
    images = {}
    for url in links(body):
        with urlopen(url) as response:
            images[url.rsplit("/", 1)[1]] = response.read()
    return images


def test_the_images_are_drawn_from_the_json_and_never_taken(comment, github_server, monkeypatch):
    monkeypatch.setattr(comparison_charts, "draw", draw)
    for name in drawn():
        Path("artifact", name).write_bytes(b"\x89PNG from a fork")
    done = comment("--results", "absent")
    assert (done.code, done.stderr) == (0, "")
    (body,), (commit,) = github_server.bodies(), github_server.refs.values()
    assert len(drawn()) == 2
    assert shown(body) == drawn()
    assert links(body) == {f"{github_server.url}/org/repo/raw/{commit}/{name}" for name in drawn()}


def test_a_regression_gets_its_history_from_the_results(cli, github_server):
    past_runs(3)
    slower = outcome(judged(case("fp32", [1]).row.case_id, 2, "regressed"))
    Path("c.json").write_text(slower.model_dump_json())
    assert cli("comment", "c.json", "--results", "results").stderr == ""
    (body,) = github_server.bodies()
    assert (len(shown(body)), "In the last 3 runs" in body) == (4, True)


def test_a_push_replaces_only_its_own_comments_images(comment, github_server):
    others = {"refs/heads/benchmark-results": "1", "refs/backbench/charts/7/notes": "2"}
    github_server.refs.update(others)
    for run in {"pull": 8}, {"workflow": "GPU"}, {}:
        github_server.finish_run(**run)
        comment()
    first = links(github_server.comments[-1]["body"])
    for commit in "second", "third":
        github_server.finish_run(sha=commit)
        comment()
    assert not first & links(github_server.comments[-1]["body"])
    assert [shown(one["body"]) for one in github_server.comments] == [drawn()] * 3
    assert len(github_server.refs) == 3 + len(others)
    assert others.items() <= github_server.refs.items()
    with pytest.raises(HTTPError, match="404"):
        urlopen(first.pop())


@pytest.mark.parametrize("other_pull", [7, 8])
@pytest.mark.parametrize("moment", ["POST git/refs", "PATCH issues", "DELETE"])
def test_two_jobs_at_once_break_no_link(comment, github_server, monkeypatch, other_pull, moment):
    comment()
    call, has_run = Api.call, []

    def interrupted(api, method, path, *arguments, **keywords):
        if f"{method} {path}".startswith(moment) and not has_run:
            has_run.append(True)
            github_server.finish_run(other_pull)
            job.comment([Path("artifact")], job.Options())
        return call(api, method, path, *arguments, **keywords)

    monkeypatch.setattr(Api, "call", interrupted)
    done = comment()
    assert (done.code, has_run, "warning" in done.stderr) == (0, [True], False)
    images = [shown(one["body"]) for one in github_server.comments]
    assert images == [drawn()] * len({7, other_pull})


def test_a_push_during_the_drawing_leaves_no_comment_and_no_ref(comment, github_server):
    def push(request):
        if request == "POST git/trees":
            github_server.run_event(7, sha="newer")

    github_server.on_request = push
    assert "superseded" in comment().stderr
    assert (github_server.comments, github_server.refs) == ([], {})


@pytest.mark.parametrize("status", [403, 502])
def test_a_failed_edit_leaves_the_comments_images(comment, github_server, status):
    comment()
    github_server.fail("PATCH", status, times=9, is_carried_out=status == 502)
    assert comment().code == 2
    assert shown(github_server.bodies()[0]) == drawn()
    assert len(github_server.refs) == (2 if status == 502 else 1)


@pytest.mark.parametrize(
    ("cause", "said"),
    [("token", "`contents: write`"), ("server", "502"), ("drawing", "drawn"), ("size", "at most")],
)
def test_the_chart_falls_back_to_text(comment, github_server, monkeypatch, cause, said):
    if cause == "token":
        monkeypatch.setenv("GITHUB_TOKEN", "comment")
    elif cause == "server":
        github_server.fail("POST git/refs", 502, times=9)
    elif cause == "drawing":
        monkeypatch.setattr(comparison_charts, "draw", lambda outcomes, history: 1 / 0)
    else:
        monkeypatch.setattr(github_images, "MAX_IMAGES", 1)
    done = comment()
    assert (done.code, github_server.refs) == (0, {})
    assert re.search(f"the chart is in text, .*{said}", done.stderr)
    assert markdown([SLOWER]) in github_server.bodies()[0]


def test_a_ref_whose_answer_was_lost_is_used(comment, github_server):
    github_server.fail("POST git/refs", None, is_carried_out=True)
    comment()
    assert (shown(github_server.bodies()[0]), len(github_server.refs)) == (drawn(), 1)


def test_a_comment_without_images_frees_its_ref(comment, github_server):
    comment(), comment("--no-chart")
    assert (links(github_server.bodies()[0]), github_server.refs) == (set(), {})


def test_an_edited_marker_removes_no_other_ref(comment, github_server):
    comment()
    body = github_server.bodies()[0]
    github_server.comments[0]["body"] = re.sub(r"charts=\S+", "charts=../../heads/main", body)
    assert comment().code == 0
    assert not [request for request in github_server.requests if request.startswith("DELETE")]


def test_only_the_oldest_images_of_closed_pull_requests_are_pruned(comment, github_server):
    def ref(pull):
        return f"refs/backbench/charts/{pull}/2020{pull:04}T000000Z-{'0' * 12}"

    for pull in range(100, 330):
        github_server.run_event(pull)
        github_server.pulls[pull]["state"] = "open" if pull < 105 else "closed"
        github_server.refs[ref(pull)] = "0" * 40
    for gone in range(105, 125), range(105, 130), range(105, 130):
        assert comment().stderr == ""
        assert [p for p in range(100, 330) if ref(p) not in github_server.refs] == list(gone)


def test_a_failure_to_prune_is_only_a_warning(comment, github_server):
    github_server.fail("GET git/matching-refs", 403, "Not today")
    done = comment()
    assert (done.code, shown(github_server.bodies()[0])) == (0, drawn())
    assert "not pruned" in done.stderr
