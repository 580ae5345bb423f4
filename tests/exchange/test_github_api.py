"""Errors, retries and the issue, against a local stand-in for GitHub."""

import pytest

from backbench.errors import BackbenchError
from backbench.exchange import github_api
from backbench.exchange.github import Repository

POST = "POST issues/7/comments"


def post(text="text"):
    return Repository(None).write_comment(7, None, text, {"key": "k"})


@pytest.mark.parametrize(
    ("status", "message", "headers", "waits"),
    [
        (429, "Slow down", {"Retry-After": 7}, [7, 7]),
        (403, "You have exceeded a secondary rate limit", {"Retry-After": 9}, [9, 9]),
        (403, "You have exceeded a secondary rate limit", {}, [60, 120]),
        (403, "Exceeded", {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1030}, [31, 31]),
        (502, "Server Error", {}, [1, 2]),
        (None, "", {}, [1, 2]),
    ],
)
def test_a_request_is_sent_again_after_the_wait_that_is_asked(
    github_server, monkeypatch, status, message, headers, waits
):
    monkeypatch.setattr(github_api, "time", lambda: 1000)
    github_server.fail(POST, status, message, headers, times=2)
    post()
    assert (github_server.waits, len(github_server.comments)) == (waits, 1)


@pytest.mark.parametrize("status", [502, 503, None])
def test_a_post_whose_answer_is_lost_is_not_made_twice(github_server, status):
    headers = {"Retry-After": 5}
    github_server.fail(POST, status, headers=headers, is_carried_out=True)
    assert [post()] == [comment["html_url"] for comment in github_server.comments]
    github_server.fail("POST issues$", status, headers=headers, is_carried_out=True)
    url, _ = Repository(None).open_issue("k", "title", "text")
    assert [url] == [issue["html_url"] for issue in github_server.issues]
    assert github_server.waits == [5 if status else 1] * 2


@pytest.mark.parametrize(
    ("status", "headers", "attempts", "ending"),
    [
        (500, {}, 4, "gave up after 4 attempts"),
        (429, {"Retry-After": 1}, 4, "gave up after 4 attempts"),
        (429, {"Retry-After": 200}, 2, "due in 200 s, and we wait 300 s in all"),
        (403, {"Retry-After": 3600}, 1, "due in 3600 s, and we wait 300 s in all"),
    ],
)
def test_retries_are_bounded(github_server, status, headers, attempts, ending):
    github_server.fail(POST, status, "Not now", headers, times=99)
    with pytest.raises(BackbenchError, match=f"Not now; .*{ending}$"):
        post()
    assert github_server.requests.count(POST) == attempts


@pytest.mark.parametrize(
    ("status", "message"),
    [(401, "Bad credentials"), (403, "Repository was archived"), (404, "Not Found")],
)
def test_a_refusal_has_githubs_message_and_no_guess(github_server, status, message):
    github_server.fail(POST, status, message, {"X-RateLimit-Remaining": 999})
    with pytest.raises(BackbenchError, match=f"with {status}: {message}$"):
        post()
    assert github_server.requests == [POST]


def test_the_details_of_a_failed_validation_are_passed_on(github_server):
    with pytest.raises(BackbenchError, match="422: Validation Failed; Body is too long"):
        post("x" * 70_000)


def test_a_malformed_token_is_not_printed(github_server, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret\nsecret")
    with pytest.raises(BackbenchError, match="GITHUB_TOKEN has") as error:
        post()
    assert "secret" not in str(error.value)


def test_a_comment_that_was_just_deleted_is_written_anew(github_server):
    post()
    earlier = (repository := Repository(None)).find_comment(7, "k")
    github_server.comments.clear()
    repository.write_comment(7, earlier, "new", {"key": "k"})
    assert github_server.bodies() == ["<!-- backbench key=k -->\nnew"]


@pytest.mark.parametrize("token", ["write", "app", "user"])
def test_one_issue_is_opened_then_updated_and_reopened(github_server, monkeypatch, token):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    copy = {"user": {"login": "someone", "type": "User"}, "body": "<!-- backbench key=k -->\n"}
    github_server.create_issue(copy | {"title": "not ours"})
    url, _ = Repository(None).open_issue("k", "first", "one")
    ours = github_server.issues[-1]
    ours["state"] = "closed"
    for _ in range(110):
        github_server.create_issue(copy | {"title": "not ours"})
    found = Repository(None).find_issue("k")
    assert (found.text, found.is_open, Repository(None).find_issue("other")) == ("one", False, None)
    assert Repository(None).add_to_issue(found, "news", reopen=True).startswith(f"{url}#")
    assert (ours["title"], ours["state"], ours["body"][-3:]) == ("first", "open", "one")
    assert [body[-4:] for body in github_server.bodies(ours["number"])] == ["news"]
    assert sum(issue["title"] == "not ours" for issue in github_server.issues) == 111
