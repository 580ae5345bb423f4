"""`backbench trend`."""

import gc
import json
from pathlib import Path

from backbench.changes.records import Thresholds
from backbench.changes.trend import Series, analyse
from backbench.cli.output import append_to, console, note, print_json, require_writable
from backbench.errors import BackbenchError, printable, writing
from backbench.report import terminal, trend
from backbench.store import history, reader


def show(
    folders: list[Path],
    match: str,
    thresholds: Thresholds,
    output: Path,
    summary: Path | None,
    as_json: bool,
) -> None:
    require_writable(output)
    for folder in folders:
        reader.require_any(folder)
    gc.disable()  # it would walk the growing history again and again, and find nothing
    series = analyse(history.read(folders), match, thresholds)
    if not series:
        raise BackbenchError(f"no run has measured a case{f' like {match!r}' * bool(match)}")
    document = {
        "series": list(map(_outline, series)),
        "change_points": [change.model_dump() for one in series for change in one.changes],
    }
    if as_json:
        print_json(document)
    else:
        out = console()
        out.print(trend.summary(series), style="bold")
        for machine, changes in trend.by_machine(series).items():
            out.print("", printable(machine), terminal.table(trend.COLUMNS, changes), sep="\n")
        out.print("", *trend.notes(series), sep="\n", style="dim")
    with writing(output):
        note(f"Charts: {trend.write(series, output)}")
        (output / "trend.json").write_text(json.dumps(document, allow_nan=False), encoding="utf-8")
    if summary:
        append_to(summary, trend.markdown(series))


def _outline(series: Series) -> dict[str, object]:
    return {
        "machine_id": series.machine_id,
        "machine": series.machine,
        "case_id": series.case_id,
        "runs": len(series.entries),
        "run_id": series.entries[-1][0].run_id,
        "status": series.latest.status,
        "timing": series.latest.timing,
        "latency_ms": series.latest.latency_ms,
    }
