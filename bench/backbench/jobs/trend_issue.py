"""Tells of a history's new change points in one GitHub issue."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

from backbench.analysis import trend_news
from backbench.analysis.trend import Series
from backbench.exchange.github import Post, Repository
from backbench.report import trend_issue
from backbench.wording import count, printable

_KEY = "trend"


def tell(series: Sequence[Series], repo: str | None) -> str:
    """Open the issue or comment on it, if anything is new. Return a line that says which."""
    repository = Repository(repo)
    return _tell(series, repository, repository.find_issue(_KEY))


def _tell(series: Sequence[Series], repository: Repository, issue: Post | None) -> str:
    posts = [issue, *repository.own_comments(issue.number)] if issue else []
    marks = (mark for post in posts for mark in trend_issue.marks_in(post.text))
    if not (every := trend_news.find(series, marks, datetime.now(UTC))):
        return "Issue: no new change point, so nothing was posted."
    news, run_id = trend_issue.that_fit(every), os.environ.get("GITHUB_RUN_ID")
    run_url = f"{repository.api.web_url}/actions/runs/{run_id}" if run_id else None
    text = trend_issue.message(news, is_first=issue is None, run_url=run_url)
    if issue:
        is_worse = any(one.entry.change.verdict == "regressed" for one in news)
        url = repository.add_to_issue(issue, text, reopen=is_worse)
    else:
        url, earlier = repository.open_issue(_KEY, trend_issue.TITLE, text)
        if earlier:  # another job was first, and may have told the same
            return _tell(series, repository, earlier)
    rest = f" ({len(every) - len(news)} more wait for the next time)" if every[len(news) :] else ""
    return f"Issue: told of {count(len(news), 'new change point')}{rest}: {printable(url)}"
