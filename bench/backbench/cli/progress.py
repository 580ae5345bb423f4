"""The progress of a run, on standard error."""

from pathlib import Path
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

from backbench.errors import printable
from backbench.measure.run import Progress
from backbench.report import wording
from backbench.store.records import Row


class ProgressBar(Progress):
    """Drawn only between steps: a refreshing thread would take a core from the timed call."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=self._console,
            auto_refresh=False,
            expand=True,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("", total=None)
        self.record: Path | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def start(self, record: Path | None, total: int, done: int) -> None:
        self.record = record
        self._bar.update(self._task, total=total, completed=done, refresh=True)
        self._log(f"{total - done} of {total} cases to go")

    def activity(self, text: str) -> None:
        self._bar.update(self._task, description=printable(text), refresh=True)

    def finished(self, row: Row) -> None:
        self._bar.update(self._task, advance=1, refresh=True)
        task = self._bar.tasks[0]
        if row.status != "skipped":
            outcome = row.reason if row.latency_ms is None else wording.latency(row)
            outcome = f"{outcome}{' on a software adapter' * row.is_software}"
            self._log(f"[{task.completed}/{task.total}] {row.case_id}: {row.status}, {outcome}")

    def _log(self, text: str) -> None:
        """A log file has no bar, so it gets lines."""
        if self._bar.disable:
            self._console.print(printable(text), soft_wrap=True)
