"""`backbench ab`, and how it and `backbench compare` end."""

import contextlib
from pathlib import Path

from rich.text import Text

from backbench.changes import ab as measuring
from backbench.changes.ab import Side
from backbench.changes.records import Outcome, Thresholds
from backbench.cli.output import append_to, console, note, print_json, warn
from backbench.cli.progress import ProgressBar
from backbench.cli.run import lacks_targets
from backbench.errors import BackbenchError, printable, writing
from backbench.hosting.merge_base import base_side
from backbench.measure.machine import git_state
from backbench.measure.run import Settings
from backbench.report import comparison, ratio_chart, terminal
from backbench.scenario.loading import find
from backbench.scenario.selection import Selection

JSON_FILE = "comparison.json"
_STYLES = {"regressed": "red", "improved": "green", "inconclusive": "yellow"}


def ab(
    base: Selection,
    head: Selection,
    ref: str | None,
    settings: Settings,
    thresholds: Thresholds,
    budget_s: float,
    explains: bool,
    strict: bool,
) -> tuple[Outcome, bool]:
    """Also says whether a target that `strict` demands is absent."""
    with contextlib.ExitStack() as stack:
        if ref is not None:
            after = _side("the working tree", head.or_default_suite(), with_git=True)
            before = stack.enter_context(base_side(ref, after, base.or_default_suite()))
        elif len(head.scenarios) == 2:
            before, after = (
                _side(name, selection.model_copy(update={"scenarios": [name]}), with_git=False)
                for name, selection in zip(head.scenarios, (base, head), strict=True)
            )
        else:
            found = f"found {len(head.scenarios)} arguments"
            raise BackbenchError(f"ab: {found}; expected BASE and HEAD, --base-ref or --calibrate")
        bar = stack.enter_context(ProgressBar())
        try:
            outcome, run = measuring.measure(
                before, after, settings, thresholds, budget_s, explains, bar
            )
        except KeyboardInterrupt:
            if bar.record:
                note(f"Stopped. The finished cases are in {bar.record.parent}.")
            raise
    return outcome, strict and lacks_targets(head, [case.row for case in run.cases])


def _side(label: str, selection: Selection, with_git: bool) -> Side:
    scenarios = find(selection.scenarios, selection.suite, Path())
    return Side(label, scenarios, selection, git_state(Path()) if with_git else None)


def show(outcome: Outcome, folder: Path | None, summary: Path | None, as_json: bool) -> None:
    for warning in outcome.warnings:
        warn(warning)
    if as_json:
        print_json(outcome.model_dump())
    else:
        _print(outcome)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        page = folder / "comparison.md"
        with writing(folder):
            page.write_text(comparison.markdown([outcome]), encoding="utf-8", newline="\n")
            (folder / JSON_FILE).write_text(outcome.model_dump_json(indent=2), encoding="utf-8")
        note(f"Summary: {page}")
    if summary:
        append_to(summary, comparison.markdown([outcome]))


def _print(outcome: Outcome) -> None:
    out, section = console(), comparison.section(outcome, most_rows=100)

    def say(text: str, style: str = "") -> None:
        out.print(Text(printable(text), style), soft_wrap=True)

    style = _STYLES.get("regressed" if outcome.fails else outcome.verdict, "")
    say(comparison.headline([outcome]), f"bold {style}")
    say(f"{section.sides}{': ' * bool(section.tally)}{section.tally}.")
    if section.rows:
        out.print("", terminal.table(comparison.COLUMNS, section.rows))
    out.print()
    for line in section.chart:
        say(line.text, _STYLES.get(line.verdict or "", ""))
    out.print()
    for text in section.notes:
        say(text)
    out.print(f"{ratio_chart.LEGEND} " * bool(section.chart) + section.method, style="dim")
