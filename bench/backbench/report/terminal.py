"""The report in a terminal."""

from rich.console import Console

from backbench.analysis.rankings import ModelResults, RankedCase, Ranking
from backbench.report import arrivals, changed_samples, generation, pipelines, tables, task_columns
from backbench.report.answers import Answer
from backbench.report.content import Report, backend_sections, caveats
from backbench.report.printing import heading, say, say_answer, say_each, say_verbatim, table
from backbench.report.text_tables import lay_out
from backbench.wording import Column


def show(report: Report, console: Console) -> None:
    for answer in report.answers:
        _show_answer(answer, console)
        if answer.has_task and answer is not report.answers[-1]:
            console.print()
    for hint in report.hints:
        heading(console, hint.text, "")
        say_verbatim(console, f"  {hint.command}")
    say_each(console, report.under_load, "bold", first="")
    for results in report.models:
        _show_model(results, report.changed_case(results), console)
    if report.models:
        heading(console, report.legend, "dim")
    for lead, lines, style in ("Skipped: ", report.skipped, "dim"), ("", report.problems, "red"):
        if lines:
            console.print()
        say_each(console, (lead + line for line in lines), style, first="")
    heading(console, report.summary, "")


def _show_answer(answer: Answer, console: Console) -> None:
    verdict = f"use {answer.use}" if answer.use else ""
    say_answer(console, f"{answer.scenario}, {answer.shape}", verdict, "bold green")
    say_each(console, answer.task, "bold")
    if answer.use:
        say_each(console, filter(None, (answer.costs, answer.accuracy)))
    say_each(console, answer.notes, first="  - " if answer.has_task else "  ")


def _show_model(results: ModelResults, changed: RankedCase | None, console: Console) -> None:
    for ranking in results.rankings:
        _show_ranking(f"{results.title}, {ranking.shape}", ranking, console)
    if changed:
        heading(console, f"{changed_samples.TITLE} with {changed.label}")
        for sample, answers in changed_samples.in_brief(changed):
            say_each(console, [sample])
            say(console, answers, "dim", "    ", "    ")
    for some in results.by_throughput:
        heading(console, f"{results.title}, {some.workload}")
        table(console, tables.UNDER_LOAD, some.rows)
    for shape, cases in arrivals.by_shape(results.by_arrivals).items():
        heading(console, f"{results.title}, arrivals at {shape}")
        table(console, arrivals.BRIEF, cases)
        say_each(console, arrivals.caveats(cases), "dim")
    for section in (section for section in backend_sections(results) if section.leads):
        heading(console, f"{results.title}, {section.title}")
        say_each(console, section.body.findings + section.body.notes)
        if (brief := section.body.brief_table) and section.row.status != "ok":
            table(console, brief.columns, brief.rows)


def _show_ranking(title: str, ranking: Ranking, console: Console) -> None:
    best = ranking.best

    def style(case: RankedCase) -> str:
        row = case.row
        styles = {"green": case is best, "yellow": row.status != "ok", "italic": row.is_estimated}
        return " ".join(name for name in styles if styles[name])

    heading(console, title)
    table(console, _fitting_columns(ranking.cases, console.width), ranking.cases, style)
    if generated := generation.cases_of(ranking.cases):
        console.print()
        table(console, generation.brief_columns(generated), generated)
    say_each(console, caveats(ranking.cases), "dim")
    if staged := pipelines.cases_of([ranking]):
        heading(console, f"{title}: where the time goes, in ms")
        brief = pipelines.brief_table(staged)
        table(console, brief.columns, brief.rows)
        say_each(console, [line for case in staged for line in pipelines.how_error_grows(case)])


def _fitting_columns(cases: list[RankedCase], width: int) -> list[Column[RankedCase]]:
    """Leave out columns that no gate needs, as long as that saves lines."""
    rows = [case.row for case in cases]
    has_task = any(row.task_drop is not None for row in rows)
    spare = [task_columns.PSNR]
    if all(row.min_sqnr_db is None for row in rows):
        spare.insert(0, tables.SQNR)
    if has_task and all(row.min_cosine is None for row in rows):
        spare.insert(0, tables.COSINE)
    if not any(row.file_role for row in rows):  # where files are compared, their size is a result
        spare.append(tables.FILE_SIZE)
    if has_task or any(row.file_role for row in rows):
        spare.append(tables.PEAK)
    columns = [column for column in tables.comparison(cases) if column != task_columns.AGREEMENT]
    choices = [[c for c in columns if c not in spare[:count]] for count in range(len(spare) + 1)]
    return min(choices, key=lambda some: sum(map(len, lay_out(some, cases, width).rows)))
