"""`backbench run`."""

import contextlib
import logging

from backbench.cli.output import note
from backbench.cli.progress import ProgressBar
from backbench.errors import ABSENT_CODES, BackbenchError, nothing_could
from backbench.measure import run as running
from backbench.scenario.selection import Selection
from backbench.store.records import Row, Run

_log = logging.getLogger(__name__)


def measure(selection: Selection, settings: running.Settings, resume: bool) -> Run:
    bare = selection == Selection()
    selection = selection.or_default_suite()
    earlier = None
    if resume:
        earlier = running.find_resumable(settings.results, None if bare else selection)
        if earlier is None and bare:
            raise BackbenchError(f"{settings.results}: there is no run to resume")
        if earlier is None:
            _log.warning("%s has no run with these arguments; starting one", settings.results)
        elif not earlier.missing:
            note(f"{earlier.path} is already complete")
            return earlier
        else:
            selection = earlier.header.selection
    bar = ProgressBar()
    try:
        with bar:
            return running.run(selection, settings, bar, earlier.path if earlier else None)
    except (KeyboardInterrupt, OSError):
        if bar.record:
            with contextlib.suppress(OSError):
                note(f"Stopped. The finished cases are in {bar.record}; --resume does the rest.")
        raise


def measure_on(address: str, selection: Selection, settings: running.Settings) -> list[Run]:
    try:
        from backbench.cluster import dispatch
    except ModuleNotFoundError as error:
        fix = "`pip install distributed` (the extra `cluster`)"
        raise BackbenchError(f"--cluster needs Dask, and {error.name} is missing; {fix}") from error
    with ProgressBar() as bar:
        return dispatch.run(address, selection.or_default_suite(), settings, bar)


def exit_code(runs: list[Run], strict: bool) -> int:
    rows = [case.row for run in runs for case in run.cases]
    if all(row.status == "skipped" for row in rows):
        raise nothing_could("run", (f"{row.target}: {row.reason}" for row in rows))
    absent = strict and lacks_targets(runs[0].header.selection, rows)
    return int(absent or any(row.fails_run for row in rows))


def lacks_targets(selection: Selection, rows: list[Row]) -> bool:
    absent = {
        row.target: row.reason
        for row in rows
        if row.target in selection.targets and row.reason_code in ABSENT_CODES
    }
    for target, reason in absent.items():
        note(f"--strict: {target} is absent: {reason}")
    return bool(absent)
