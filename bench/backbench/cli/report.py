"""`backbench report`, which is also how `backbench run` ends."""

from pathlib import Path

from backbench.cli.output import console, note, print_json
from backbench.report import content, terminal
from backbench.store.records import Run


def show(runs: list[Run], folder: Path | None, as_json: bool) -> None:
    report = content.compose(runs)
    if as_json:
        cases = [case for run in runs for case in run.cases]
        emulations = [
            {"run_id": case.row.run_id, "case_id": case.row.case_id} | case.emulation.model_dump()
            for case in cases
            if case.emulation
        ]
        rows = {"cases": [case.row.model_dump() for case in cases]}
        print_json(rows | {"emulations": emulations} if emulations else rows)
    else:
        terminal.show(report, console())
    if folder:
        from backbench.report import files  # pandas and matplotlib take a second to import

        note(f"Report: {files.write(report, runs, folder)}")
