"""Puts comparisons in one comment on a GitHub pull request."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.exchange import github_images
from backbench.exchange.github import Post, Repository
from backbench.exchange.github_api import Api, GitHubError
from backbench.exchange.github_events import BenchmarkRun, benchmark_run
from backbench.exchange.github_images import StoredImages
from backbench.files import in_order
from backbench.records.comparisons import Outcome
from backbench.report import comparison_history
from backbench.report.comparison import JSON_FILE, markdown
from backbench.report.comparison_history import History
from backbench.validation import read_json, validate

MAX_FILES = 256
"""A workflow's matrix has at most this many jobs."""
MAX_MIB = 64
MAX_KEY_CHARACTERS = 200
_ENDINGS = {
    "cancelled": "was cancelled or ran out of time",  # GitHub reports a job's timeout so too
    "timed_out": "ran out of time",
    "failure": "failed",
    "startup_failure": "could not start",
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    repo: str | None = None
    pull: int | None = None
    key: str | None = None
    """What tells this comment from other workflows'. By default it is the workflow's name."""
    chart: bool = True
    results: Path | None = None
    """The folder of records from which a regressed case's history is drawn."""


@dataclass(frozen=True)
class Posted:
    urls: list[str]
    reason: str | None = None
    """Why there is no comment, if there is none."""


@dataclass(frozen=True)
class _Charts:
    images: dict[str, bytes] = field(default_factory=dict)
    history: History = ()
    """The history that the images were drawn with."""


def comment(paths: list[Path], options: Options) -> Posted:
    """Write or update the comment on each pull request whose latest commit the run measured.

    The files may come from a fork, so they are read as data, and the Markdown and the charts are
    made here. Nothing else in their folders is read.
    """
    if len(options.key or "") > MAX_KEY_CHARACTERS:
        raise BackbenchError(f"--key: a key has at most {MAX_KEY_CHARACTERS} characters")
    run = benchmark_run(options.pull)
    key = run.workflow[:MAX_KEY_CHARACTERS] if options.key is None else options.key
    try:
        outcomes = _read(paths)
    except (BackbenchError, OSError):
        _withdraw_stale_verdicts(options.repo, run, key)
        raise
    writer = _Writer(Repository(options.repo), run, key)
    if not (pulls := run.current_pulls(writer.api)):
        return Posted([], "No open pull request has that commit as its latest")
    charts = _draw(outcomes, options.results) if outcomes and options.chart else _Charts()
    posted = [writer.post(pull, outcomes, charts) for pull in pulls]
    urls = [url for one in posted for url in one.urls]
    return Posted(urls) if urls else posted[0]


def _read(paths: list[Path]) -> list[Outcome]:
    found = (f for path in paths for f in (path.rglob(JSON_FILE) if path.is_dir() else [path]))
    files = list(itertools.islice(found, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise BackbenchError(f"{files[-1]}: a comment is made from at most {MAX_FILES} comparisons")
    files = in_order({file.resolve(): file for file in files}.values())
    sizes = itertools.accumulate(file.stat().st_size for file in files)
    for file, size in zip(files, sizes, strict=True):
        if size > MAX_MIB * 2**20:
            raise BackbenchError(f"{file}: the comparisons hold at most {MAX_MIB} MiB in all")
    return [validate(read_json(file, "a comparison", MAX_MIB), Outcome, file) for file in files]


def _draw(outcomes: Sequence[Outcome], results: Path | None) -> _Charts:
    try:
        from backbench.report.comparison_charts import draw

        history: History = ()
        if results and results.exists() and any(outcome.fails for outcome in outcomes):
            history = comparison_history.read([results])
        return _Charts(draw(outcomes, history), history)
    except Exception as error:  # whatever a fork's figures do to the drawing, the verdict is posted
        _log.warning("the chart is in text, because the images can't be drawn: %r", error)
        return _Charts()


class _Writer:
    """Writes one benchmark run's comments."""

    def __init__(self, repository: Repository, run: BenchmarkRun, key: str) -> None:
        self.api = repository.api
        self._repository, self._run, self._key = repository, run, key

    def post(self, pull: int, outcomes: Sequence[Outcome], charts: _Charts) -> Posted:
        stored = _store(self.api, pull, self._key, charts.images) if charts.images else None
        try:
            posted = self._post_if_latest(pull, outcomes, charts.history, stored)
        except GitHubError as error:
            if not error.may_have_worked:
                _remove(self.api, stored.name if stored else None)
            raise
        if stored and posted.urls:
            _prune(self.api)
        elif stored:
            _remove(self.api, stored.name)
        return posted

    def withdraw(self, pull: int) -> None:
        """Replace a verdict on an earlier commit, because this run's files can't be read."""
        earlier = self._repository.find_comment(pull, self._key)
        if earlier and earlier.fields.get("commit") != self._run.commit:
            text = _no_verdict("left a comparison that can't be read. The comment's job says why")
            self._write(pull, earlier, text, None)

    def _post_if_latest(
        self, pull: int, outcomes: Sequence[Outcome], history: History, stored: StoredImages | None
    ) -> Posted:
        run = self._run
        if outcomes:
            urls = stored.urls if stored else None
            text = _missing_jobs(run, outcomes) + markdown(outcomes, urls, history)
        else:
            ending = _ENDINGS.get(run.conclusion or "", "ended")
            text = _no_verdict(f"{ending}, and left no comparison")
        earlier = self._repository.find_comment(pull, self._key)
        # Drawing and storing take time, in which another push may have come.
        if _is_later(earlier, run) or pull not in run.current_pulls(self.api):
            return Posted([], "A later run has superseded this one")
        if not (outcomes or _should_say_no_verdict(earlier, run)):
            return Posted([], "There is no comparison to post")
        return Posted([self._write(pull, earlier, text, stored)])

    def _write(
        self, pull: int, earlier: Post | None, text: str, stored: StoredImages | None
    ) -> str:
        charts = stored.name if stored else None
        known = {"commit": self._run.commit, "started": self._run.started, "charts": charts}
        fields = {"key": self._key} | {name: value for name, value in known.items() if value}
        url = self._repository.write_comment(pull, earlier, text + self._footer(), fields)
        # The earlier charts go only now, when the comment no longer links to them.
        if earlier and earlier.fields.get("charts") != charts:
            _remove(self.api, earlier.fields.get("charts"))
        return url

    def _footer(self) -> str:
        if not self._run.commit:
            return ""
        link = f", from [this run]({self.api.web_url}/actions/runs/{self._run.id})"
        return f"\n<sub>For commit {self._run.commit}{link if self._run.id else ''}.</sub>\n"


def _no_verdict(what_happened: str) -> str:
    return f"## backbench: No verdict\n\nThe latest benchmark job {what_happened}.\n"


def _missing_jobs(run: BenchmarkRun, outcomes: Sequence[Outcome]) -> str:
    """Warn if the run ended badly for a reason that its comparisons don't give."""
    is_explained = run.conclusion == "failure" and any(outcome.fails for outcome in outcomes)
    if is_explained or not (ending := _ENDINGS.get(run.conclusion or "")):
        return ""
    return (
        f"> **Warning:** The benchmark run {ending}. What follows covers only the jobs that left "
        "a comparison, and there is no verdict for any other.\n\n"
    )


def _is_later(earlier: Post | None, run: BenchmarkRun) -> bool:
    """Say whether the comment is from a run that started after this one."""
    return bool(earlier and run.started and earlier.fields.get("started", "") > run.started)


def _should_say_no_verdict(earlier: Post | None, run: BenchmarkRun) -> bool:
    if not earlier:
        return run.conclusion in _ENDINGS
    # A run whose jobs were all skipped, as for a new label, leaves its commit's verdict standing.
    return not (run.conclusion == "skipped" and earlier.fields.get("commit") == run.commit)


def _withdraw_stale_verdicts(repo: str | None, run: BenchmarkRun, key: str) -> None:
    if not run.commit:
        return
    try:
        writer = _Writer(Repository(repo), run, key)
        for pull in run.current_pulls(writer.api):
            writer.withdraw(pull)
    except BackbenchError as error:
        _log.warning("an earlier verdict may still stand on the pull request: %s", error)


def _store(api: Api, pull: int, key: str, images: dict[str, bytes]) -> StoredImages | None:
    try:
        return github_images.store(api, pull, key, images)
    except BackbenchError as error:
        _log.warning("the chart is in text, because the images can't be stored: %s", error)
        return None


def _remove(api: Api, name: str | None) -> None:
    try:
        if name:
            github_images.remove(api, name)
    except GitHubError as error:
        _log.warning("charts that no comment shows were not removed: %s", error)


def _prune(api: Api) -> None:
    try:
        github_images.prune(api)
    except GitHubError as error:
        _log.warning("the charts of closed pull requests were not pruned: %s", error)
