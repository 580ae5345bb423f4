"""Runs in other tools' formats. Those have no place for a label, so the name carries it."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from backbench.changes.judging import relative_error
from backbench.errors import BackbenchError, suggest
from backbench.formats import pytest_benchmark
from backbench.report import wording
from backbench.report.standings import machine_name
from backbench.store.records import CaseRecord, Row, Run

PARQUET = "parquet"


def parse_format(text: str | None, output: Path | None) -> str:
    known = [*JSON_FORMATS, PARQUET]
    if text is None:
        if output and output.suffix.casefold() == ".parquet":
            return PARQUET
        raise BackbenchError(f"--format is required; expected one of: {', '.join(known)}")
    if (name := re.sub(r"[_ ]", "-", text.strip().casefold())) not in known:
        raise BackbenchError(f"--format: unknown format {text!r}; {suggest(text, known)}")
    return name


def write_parquet(runs: Sequence[Run], path: Path) -> None:
    """The case table, with each run's time and commit."""
    from backbench.store.table import case_table

    table, headers = case_table(runs), [run.header for run in runs for _ in run.cases]
    table["started"] = [header.started for header in headers]
    table["commit"] = [header.git.commit if header.git else None for header in headers]
    texts = table.select_dtypes(exclude=["number", "boolean"]).columns
    table.astype(dict.fromkeys(texts, "string")).to_parquet(path, index=False)


def _named(runs: Sequence[Run]) -> list[tuple[str, CaseRecord]]:
    """The latest of each case on each machine, if it has a latency."""
    several = len({run.header.machine.machine_id for run in runs}) > 1
    latest = {
        case.row.case_id + f" on {machine_name(run.header.machine)}" * several: case
        for run in runs
        for case in run.cases
    }
    named = [
        (name + " (estimated)" * row.is_estimated + " (software adapter)" * row.is_software, case)
        for name, case in latest.items()
        if (row := case.row).latency_ms is not None
    ]
    if not named:
        raise BackbenchError("no case has a latency, so there is nothing to export")
    return named


def _other_figures(row: Row) -> list[tuple[str, str, float]]:
    figures = (
        ("peak-memory", "MiB", None if row.is_estimated else row.peak_rss_mib),
        ("device-memory", "MiB", row.device_mem_mib),
        ("error", "relative RMS", None if row.sqnr_db is None else relative_error(row.sqnr_db)),
    )
    return [(name, unit, value) for name, unit, value in figures if value is not None]


def _pytest_benchmark(runs: Sequence[Run]) -> dict[str, Any]:
    if len({run.header.machine.machine_id for run in runs}) > 1:
        raise BackbenchError("pytest-benchmark's file is of one machine; export each on its own")
    return pytest_benchmark.write(runs[-1].header, _named(runs))


def _github_action(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """For its tool `customSmallerIsBetter`."""
    entries = []
    for name, case in _named(runs):
        row = case.row
        spread = {} if row.is_estimated else {"range": wording.spread(row)}
        entries.append({"name": name, "unit": "ms", "value": row.latency_ms, **spread})
        for figure, unit, value in _other_figures(row):
            entries.append({"name": f"{name} {figure}", "unit": unit, "value": value})
    return entries


def _bencher(runs: Sequence[Run]) -> dict[str, Any]:
    """The Bencher Metric Format, whose built-in `latency` is in nanoseconds."""
    document = {}
    for name, case in _named(runs):
        row = case.row
        ends = row.latency_ms, row.latency_lo_ms, row.latency_hi_ms
        keyed = zip(("value", "lower_value", "upper_value"), ends, strict=True)
        document[name] = {"latency": {key: ms * 1e6 for key, ms in keyed if ms is not None}} | {
            figure + "-mib" * (unit == "MiB"): {"value": value}
            for figure, unit, value in _other_figures(row)
        }
    return document


JSON_FORMATS: dict[str, Callable[[Sequence[Run]], object]] = {
    "pytest-benchmark": _pytest_benchmark,
    "github-action-benchmark": _github_action,
    "bencher": _bencher,
}
