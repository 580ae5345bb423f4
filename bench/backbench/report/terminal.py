"""The report in a terminal."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from backbench.analysis.rankings import RankedCase, Ranking
from backbench.report import arrivals, changed_samples, generation, pipelines, tables, task_columns
from backbench.report.answers import Answer
from backbench.report.content import Report, backend_sections, caveats
from backbench.wording import Column, printable

_T = TypeVar("_T")
_LAST_SPACE = re.compile(r" (?=[(\[]|\S+$)")
_Lines = list[list[str]]


def show(report: Report, console: Console) -> None:
    for answer in report.answers:
        _show_answer(answer, console)
        if answer.has_task and answer is not report.answers[-1]:
            console.print()
    for hint in report.hints:
        console.print("", plain_text(hint.text), sep="\n")
        console.print(plain_text(f"  {hint.command}"), soft_wrap=True)
    for line in report.under_load:
        console.print(plain_text(line, "bold"))
    for results in report.models:
        for ranking in results.rankings:
            _show_heading(f"{results.title}, {ranking.shape}", console)
            console.print(_ranking_table(ranking, console.width))
            if generated := generation.cases_of(ranking.cases):
                console.print("", _generation_table(generated, console.width), sep="\n")
            show_indented(caveats(ranking.cases), console, "dim")
            if staged := pipelines.cases_of([ranking]):
                _show_stages(f"{results.title}, {ranking.shape}", staged, console)
        if changed := report.changed_case(results):
            _show_changed(changed, console)
        for some in results.by_throughput:
            _show_heading(f"{results.title}, {some.workload}", console)
            console.print(table(tables.UNDER_LOAD, some.rows))
        for shape, cases in arrivals.by_shape(results.by_arrivals).items():
            _show_heading(f"{results.title}, arrivals at {shape}", console)
            console.print(table(arrivals.BRIEF, cases))
            show_indented(arrivals.caveats(cases), console, "dim")
        for section in (section for section in backend_sections(results) if section.leads):
            _show_heading(f"{results.title}, {section.title}", console)
            show_indented(section.body.findings + section.body.notes, console)
            if (brief := section.body.brief_table) and section.row.status != "ok":
                console.print(table(brief.columns, brief.rows))
    if report.models:
        console.print(f"\n{report.legend}", style="dim")
    for lead, lines, style in ("Skipped: ", report.skipped, "dim"), ("", report.problems, "red"):
        if lines:
            console.print()
        for line in lines:
            console.print(plain_text(lead + line, style), soft_wrap=True)
    console.print(f"\n{report.summary}")


def plain_text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _show_answer(answer: Answer, console: Console) -> None:
    heading = plain_text(f"{answer.scenario}, {answer.shape}: ", "bold")
    lines = []
    if answer.use:
        heading += plain_text(f"use {answer.use}", "bold green")
        lines = list(filter(None, (answer.costs, answer.accuracy)))
    console.print(heading)
    show_indented(answer.task, console, "bold")
    show_indented(lines, console)
    if not answer.has_task:
        show_indented(answer.notes, console)
        return
    bullets = Table.grid()
    bullets.add_column(width=4)
    bullets.add_column(overflow="fold")
    for note in answer.notes:
        bullets.add_row("  - ", plain_text(note))
    console.print(bullets)


def _show_stages(title: str, cases: list[RankedCase], console: Console) -> None:
    _show_heading(f"{title}: where the time goes, in ms", console)
    brief = pipelines.brief_table(cases)
    console.print(table(brief.columns, brief.rows))
    show_indented([line for case in cases for line in pipelines.how_error_grows(case)], console)


def _show_changed(case: RankedCase, console: Console) -> None:
    _show_heading(f"{changed_samples.TITLE} with {case.label}", console)
    for sample, answers in changed_samples.in_brief(case):
        show_indented([sample], console)
        console.print(Padding.indent(plain_text(answers, "dim"), 4))


def _show_heading(text: str, console: Console) -> None:
    console.print("", plain_text(text, "bold"), sep="\n")


def show_indented(lines: list[str], console: Console, style: str = "") -> None:
    for line in lines:
        console.print(Padding.indent(plain_text(line, style), 2))


def table(columns: Sequence[Column[_T]], items: Iterable[_T]) -> Table:
    filled = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        side: JustifyMethod = "right" if column.numeric else "left"
        filled.add_column(column.title, justify=side, overflow="fold")
    for item in items:
        filled.add_row(*(plain_text(column.cell(item)) for column in columns))
    return filled


def _ranking_table(ranking: Ranking, width: int) -> Table:
    """Lay out a ranking. If it is too wide, cells break at a space, never inside a figure."""
    columns = _fitting_columns(ranking.cases, width)
    lines = _lines(columns, ranking.cases)
    if _width(lines) + 2 > width:
        lines = _broken(lines)
    if any(case.row.task_drop is not None or case.row.file_role for case in ranking.cases):
        lines = _narrowed(lines, width)
    filled, best = table(columns, []), ranking.best
    for column, title in zip(filled.columns, lines[0], strict=True):
        column.header = title
    for case, cells in zip(ranking.cases, lines[1:], strict=True):
        row = case.row
        styles = {"green": case is best, "yellow": row.status != "ok", "italic": row.is_estimated}
        filled.add_row(*map(Text, cells), style=" ".join(name for name in styles if styles[name]))
    return filled


def _generation_table(cases: list[RankedCase], width: int) -> Table:
    columns = generation.brief_columns(cases)
    lines = _lines(columns, cases)
    if _width(lines) + 2 > width:
        lines = _narrowed(_broken(lines), width)
    filled = table(columns, [])
    for column, title in zip(filled.columns, lines[0], strict=True):
        column.header = title
    for cells in lines[1:]:
        filled.add_row(*map(Text, cells))
    return filled


def _fitting_columns(cases: list[RankedCase], width: int) -> list[Column[RankedCase]]:
    """Make room for a task's figures or files' names, by leaving out what no gate needs."""
    columns, rows = tables.comparison(cases), [case.row for case in cases]
    if all(row.task_drop is None for row in rows):
        spare = [tables.FILE_SIZE]
        if any(row.file_role for row in rows):
            is_gated = any(row.min_sqnr_db is not None for row in rows)
            spare = [tables.PEAK] if is_gated else [tables.SQNR, tables.PEAK]
        return _without_spare(columns, spare, cases, width)
    columns = [column for column in columns if column is not task_columns.AGREEMENT]
    spare = [task_columns.PSNR, tables.FILE_SIZE, tables.PEAK]
    if any(row.file_role for row in rows):  # files are compared, so their size is a result
        spare.remove(tables.FILE_SIZE)
    if all(row.min_cosine is None for row in rows):
        spare.insert(0, tables.COSINE)
    if all(row.min_sqnr_db is None for row in rows):
        columns = [column for column in columns if column is not tables.SQNR]
    columns = _without_spare(columns, spare, cases, width)
    for wanted in tables.FILE_SIZE, tables.SPEEDUP:
        if _width(_narrowed(_lines(columns, cases), width)) > width:
            columns = [column for column in columns if column is not wanted]
    return columns


def _without_spare(
    columns: list[Column[RankedCase]],
    spare: list[Column[RankedCase]],
    cases: list[RankedCase],
    width: int,
) -> list[Column[RankedCase]]:
    for unneeded in spare:
        if _width(_broken(_lines(columns, cases))) > width:
            columns = [column for column in columns if column is not unneeded]
    return columns


def _lines(columns: list[Column[RankedCase]], cases: list[RankedCase]) -> _Lines:
    rows = [[printable(column.cell(case)) for column in columns] for case in cases]
    return [[printable(column.title) for column in columns], *rows]


def _broken(lines: _Lines) -> _Lines:
    return [[_LAST_SPACE.sub("\n", cell, count=1) for cell in line] for line in lines]


def _narrowed(lines: _Lines, width: int) -> _Lines:
    """Wrap cells at their spaces until the table fits, first where that saves most."""
    lines = [list(line) for line in lines]
    while (excess := _width(lines) - width) > 0:
        widths = _column_widths(lines)
        least = _column_widths([[cell.replace(" ", "\n") for cell in line] for line in lines])
        slack, at = max((widths[at] - least[at], at) for at in range(len(widths)))
        if not slack:
            break
        for line in lines:
            line[at] = _wrapped(line[at], widths[at] - min(slack, excess))
    return lines


def _wrapped(cell: str, width: int) -> str:
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, cell.split("\n")))


def _column_widths(lines: _Lines) -> list[int]:
    return [max(map(len, "\n".join(cells).split("\n"))) for cells in zip(*lines, strict=True)]


def _width(lines: _Lines) -> int:
    return sum(width + 2 for width in _column_widths(lines)) - 2
