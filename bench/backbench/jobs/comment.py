"""Puts comparisons in one comment on a GitHub pull request."""

from pathlib import Path

from backbench.exchange.github import Repository
from backbench.records.comparisons import Outcome
from backbench.report.comparison import JSON_FILE, markdown
from backbench.validation import read_json, validate

_NO_VERDICT = "## backbench: No verdict\n\nThe latest benchmark job ended without a comparison.\n"


def comment(paths: list[Path], repo: str | None, pull: int | None) -> list[str | None]:
    """Return the address of each pull request's comment, or None where there is none to post.

    The files may come from a fork, so they are read as data, and the Markdown is made here.
    """
    files = [f for path in paths for f in (path.rglob(JSON_FILE) if path.is_dir() else [path])]
    outcomes = [validate(read_json(f, "a comparison", 64), Outcome, f) for f in sorted(files)]
    text = markdown(outcomes) if outcomes else _NO_VERDICT
    repository = Repository(repo)
    pulls = [pull] if pull else repository.pulls_of_event()
    return [repository.comment(number, text, create=bool(outcomes)) for number in pulls]
