"""`backbench report`, which is also how `backbench run` ends."""

from pathlib import Path

from backbench.cli.output import console, note, print_json
from backbench.errors import writing
from backbench.report import content, terminal, throughput
from backbench.report.constraints import Constraints
from backbench.store.records import Run


def show(
    runs: list[Run],
    folder: Path | None,
    as_json: bool,
    results: Path,
    constraints: Constraints | None = None,
) -> None:
    report = content.compose(runs, constraints)
    if as_json:
        cases = [case for run in runs for case in run.cases]
        emulations = [
            {"run_id": case.row.run_id, "case_id": case.row.case_id} | case.emulation.model_dump()
            for case in cases
            if case.emulation
        ]
        rows = {
            "cases": [case.row.model_dump() for case in cases],
            "recommendations": _recommendations(report),
        }
        print_json(rows | {"emulations": emulations} if emulations else rows)
    else:
        terminal.show(report, console())
    if folder:
        from backbench.report import files  # pandas and matplotlib take a second to import

        with writing(folder):
            note(f"Report: {files.write(report, runs, folder, results)}")


def _recommendations(report: content.Report) -> list[dict[str, str | None]]:
    found = []
    for sheet in report.sheets:
        goals = [
            ("latency", [e.row for e in s.entries], [e.row for e in s.candidates])
            for s in sheet.standings
        ]
        goals += [
            ("throughput", rows, throughput.ranked(rows, sheet.constraints))
            for rows in sheet.loaded
        ]
        for goal, rows, ranked in goals:
            row = (ranked or rows)[0]
            chosen = row.model_dump(include={"case_id", "target", "precision", "variant", "timing"})
            where = row.model_dump(include={"scenario", "machine_id", "shape"})
            found.append({"goal": goal} | where | (chosen if ranked else dict.fromkeys(chosen)))
    return found
