"""Reads which benchmark run, commit and pull requests a comment is for.

All of it comes from GitHub's own event and API, and never from what a pull request's job wrote.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backbench.errors import BackbenchError
from backbench.exchange.github_api import Api
from backbench.validation import read_json


@dataclass(frozen=True)
class BenchmarkRun:
    """A run of the workflow that measured. What the event doesn't tell is None."""

    workflow: str
    commit: str | None = None
    pull: int | None = None
    branch: str | None = None
    """The pull request's branch, as OWNER:NAME."""
    id: str | None = None
    started: str | None = None
    """When the run's latest attempt started, in ISO 8601 and UTC."""
    conclusion: str | None = None

    def current_pulls(self, api: Api) -> list[int]:
        """List the run's pull requests, without those that have had another push since."""
        if self.pull:
            if self.commit and api.call("GET", f"pulls/{self.pull}")["head"]["sha"] != self.commit:
                return []
            return [self.pull]
        if not self.branch:
            raise BackbenchError(
                "there is no pull_request or workflow_run event here; name the --pr"
            )
        # The event's own list of pull requests is empty for a fork.
        pulls = api.pages("pulls", state="open", head=self.branch)
        return [pull["number"] for pull in pulls if pull["head"]["sha"] == self.commit]


def benchmark_run(pull: int | None) -> BenchmarkRun:
    """Read the event. If the user has named the pull request, only the workflow's name applies."""
    path = os.environ.get("GITHUB_EVENT_PATH")
    event = read_json(Path(path), "an event", 64) if path else None
    # A run's own name can differ from run to run, so the workflow's comes first.
    workflow = _text(event, "workflow", "name") or _text(event, "workflow_run", "name")
    workflow = workflow or os.environ.get("GITHUB_WORKFLOW", "")
    if pull:
        return BenchmarkRun(workflow, pull=pull)
    match event:
        case {"pull_request": {"number": int(number)}}:
            commit = _text(event, "pull_request", "head", "sha")
            return BenchmarkRun(workflow, commit, number, id=os.environ.get("GITHUB_RUN_ID"))
        case {"workflow_run": {"head_sha": str(commit)} as run}:
            owner = _text(run, "head_repository", "owner", "login")
            return BenchmarkRun(
                workflow,
                commit,
                branch=owner and f"{owner}:{_text(run, 'head_branch')}",
                id=_text(run, "id"),
                started=_text(run, "run_started_at"),
                conclusion=_text(run, "conclusion"),
            )
    return BenchmarkRun(workflow)


def _text(document: Any, *keys: str) -> str | None:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return None if document is None else str(document)
