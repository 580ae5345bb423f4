"""Shows runs and profiles: their progress, their results, and the exit code that these call for."""

import contextlib
from pathlib import Path
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

from backbench.analysis.rankings import Constraints
from backbench.cli.output import complain, console, note, print_json
from backbench.errors import ABSENT_CODES, nothing_could
from backbench.files import writing
from backbench.jobs.run import Progress, Settings, launch
from backbench.records.profiles import OperatorProfile
from backbench.records.row import Row
from backbench.records.schema import Run, Selection
from backbench.report import content, printing, terminal
from backbench.report.tables import latency_text
from backbench.wording import LongStep, printable

_PROFILE_ROWS = 8


class ProgressBar(Progress):
    """A bar that is drawn only between steps, since a thread would take a core from the calls."""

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
        if isinstance(text, LongStep):
            self._log(text)

    def finished(self, row: Row) -> None:
        self._bar.update(self._task, advance=1, refresh=True)
        task = self._bar.tasks[0]
        if row.status != "skipped":
            outcome = latency_text(row) if row.latency_ms else row.reason or "not timed"
            if row.is_software:
                outcome = f"{outcome} on {row.software_noun}"
            self._log(f"[{task.completed}/{task.total}] {row.case_id}: {row.status}, {outcome}")

    def _log(self, text: str) -> None:
        """Print a line in place of the bar, if the output is a log file."""
        if self._bar.disable:
            self._console.print(printable(text), soft_wrap=True)


def launch_with_progress(
    selection: Selection, settings: Settings, resumes: bool, cluster: str | None
) -> list[Run]:
    bar = ProgressBar()
    try:
        with bar:
            runs = launch(selection, settings, bar, resumes, cluster)
    except (KeyboardInterrupt, OSError):
        if bar.record and cluster is None:
            with contextlib.suppress(OSError):
                note(f"Stopped. The finished cases are in {bar.record}; --resume does the rest.")
        raise
    for run in runs:
        if not bar.record:  # nothing was started
            note(f"{run.path} is already complete")
        note(f"Record: {run.path}")
    return runs


def show_report(
    runs: list[Run],
    folder: Path | None,
    as_json: bool,
    results: Path,
    constraints: Constraints | None = None,
) -> None:
    report = content.Report(runs, constraints)
    if as_json:
        print_json(content.as_json(report))
    else:
        terminal.show(report, console())
    if folder:
        from backbench.report import files  # pandas and matplotlib take a second to import

        with writing(folder):
            note(f"Report: {files.write(report, folder, results)}")


def exit_code(runs: list[Run], strict: bool) -> int:
    rows = [row for finished in runs for row in finished.rows]
    if all(row.status == "skipped" for row in rows):
        raise nothing_could("run", (f"{row.target}: {row.reason}" for row in rows))
    absent = strict and lacks_targets(runs[0].header.selection, rows)
    return int(absent or any(row.fails_run for row in rows))


def lacks_targets(selection: Selection, rows: list[Row]) -> bool:
    """Name each target of the selection that is absent, and say whether there was any.

    A case whose device or precision is unknown is named too. It doesn't fail the run, since no
    user can make a runtime tell more.
    """
    for row in rows:
        if row.doubt and row.target in selection.targets:
            note(f"--strict: {row.case_id} is unconfirmed: {row.doubt}")
    absent = {
        row.target: row.reason
        for row in rows
        if row.target in selection.targets and row.reason_code in ABSENT_CODES
    }
    for target, reason in absent.items():
        note(f"--strict: {target} is absent: {reason}")
    return bool(absent)


def show_profiles(
    heads: list[OperatorProfile],
    bases: list[OperatorProfile],
    depth: int,
    folder: Path | None,
    as_json: bool,
) -> None:
    from backbench.analysis import profile_json
    from backbench.report import profiles

    pairs = profiles.pairs(heads, bases)
    if bases and not pairs:
        complain("warning", "--against: no case has a profile on both sides")
    if as_json:
        print_json(profile_json.write(heads, pairs, depth))
    else:
        out = console()
        sections = [profiles.of_profile(head, depth) for head in heads]
        for section in sections + [profiles.of_pair(*pair) for pair in pairs]:
            printing.say(out, section.title, "bold")
            printing.say_each(out, section.lines)
            for table in section.tables:
                rows = table.rows[:_PROFILE_ROWS]
                printing.heading(out, f"{table.title} ({len(rows)} of {len(table.rows)})", "dim")
                printing.table(out, table.columns, rows)
            out.print()
    if folder:
        from backbench.report import files  # pandas and matplotlib take a second to import

        with writing(folder):
            note(f"Profile: {files.write_profiles(heads, pairs, depth, folder)}")


def profile_exit_code(found: list[OperatorProfile], demanded_targets: list[str]) -> int:
    failed = any(p.status == "failed" or (p.status == "inaccurate" and p.required) for p in found)
    absent = any(p.target in demanded_targets and p.reason_code in ABSENT_CODES for p in found)
    return int(failed or absent)
