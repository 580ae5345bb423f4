"""Writes runs in other tools' formats. Those have no place for a label, so the name carries it."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backbench.errors import BackbenchError
from backbench.records.metrics import LATENCY, TASK_SCORE, Metric, exported_metrics, of_task
from backbench.records.row import Row, caveats
from backbench.records.schema import CaseRecord, Run
from backbench.wording import listing

_log = logging.getLogger(__name__)
_MOST_METRIC_CHARACTERS = 48  # so that a measure's name stays short


def write_parquet(runs: Sequence[Run], path: Path) -> None:
    """Write the case table, with each run's time and commit."""
    from backbench.analysis.case_table import case_table

    table, headers = case_table(runs), [run.header for run in runs for _ in run.cases]
    table["started"] = [header.started for header in headers]
    table["commit"] = [header.commit for header in headers]
    texts = table.select_dtypes(exclude=["number", "boolean"]).columns
    table.astype(dict.fromkeys(texts, "string")).to_parquet(path, index=False)


def _spans_machines(runs: Sequence[Run]) -> bool:
    return len({run.header.machine.machine_id for run in runs}) > 1


def _named(runs: Sequence[Run]) -> list[tuple[str, CaseRecord]]:
    """Name the latest record of each case on each machine, if it has a latency."""
    several = _spans_machines(runs)
    latest = {
        f"{case.row.case_id} on {run.header.machine.label}" if several else case.row.case_id: case
        for run in runs
        for case in run.cases
    }
    named = [
        (name + caveats(case.row.timing, case.row.device_kind), case)
        for name, case in latest.items()
        if case.row.latency_ms is not None
    ]
    if not named:
        raise BackbenchError("no case has a latency, so there is nothing to export")
    return named


def _figures(row: Row) -> Iterator[tuple[Metric, str, str, float]]:
    """Yield each exported metric that the row has, with its exported name, unit and value."""
    for metric in exported_metrics():
        if (value := metric.value(row)) is None or not metric.is_comparable(row):
            continue
        if metric is TASK_SCORE:
            yield of_task(row), _task_name(row), "task score", value
            continue
        name, unit = metric.exported_as or (metric.name, metric.unit)
        if metric.is_of_cold_start and metric.is_cached(row):
            name = f"cached-{name}"  # so that no dashboard compares it with a compile
        if metric.caveat(row):
            name = f"modelled-{name}"
        yield metric, name, unit, value


def _task_name(row: Row) -> str:
    """Name a score by its metric and samples, so that no dashboard compares it with another."""
    words = re.findall(r"[a-z0-9]+", (row.task_metric or "").casefold())
    metric = "-".join(words)[-_MOST_METRIC_CHARACTERS:].strip("-")
    return "-".join(filter(None, ("task", metric, (row.task_samples_hash or "")[:8])))


def _pytest_benchmark(runs: Sequence[Run]) -> dict[str, Any]:
    if _spans_machines(runs):
        raise BackbenchError("pytest-benchmark's file is of one machine; export each on its own")
    header, cases = runs[-1].header, _named(runs)
    if untimed := [name for name, case in cases if not (case.blocks or case.imported_stats)]:
        _log.warning("%s: no call was timed, so left out", listing(untimed))
    machine, git = header.machine, header.git
    return {
        "machine_info": {
            "node": machine.name or machine.machine_id,
            "machine": machine.architecture,
            "release": machine.os,
            "python_version": header.versions.get("python"),
            "cpu": {"brand_raw": machine.cpu, "count": machine.logical_cpus},
        },
        "commit_info": {"id": header.commit or "unversioned", "dirty": bool(git and git.dirty)},
        "benchmarks": [
            {
                "group": " ".join(filter(None, (case.row.scenario, case.row.shape))),
                "name": name,
                "fullname": name,
                "params": None,
                "param": None,
                "extra_info": case.row.model_dump(),
                "options": {},
                "stats": case.imported_stats or _stats(case),
            }
            for name, case in cases
            if name not in untimed
        ],
        "datetime": header.started,
        "version": header.versions.get("pytest-benchmark"),
    }


def _stats(case: CaseRecord) -> dict[str, Any]:
    """Compute pytest-benchmark's statistics over all samples, but keep the row's own median."""
    data = np.array([ns for block in case.blocks for ns in block.samples_ns]) / 1e9
    mean, stddev = float(data.mean()), float(data.std(ddof=1)) if len(data) > 1 else 0.0
    q1, q3 = map(float, np.quantile(data, [0.25, 0.75]))
    inside = data[(data >= q1 - 1.5 * (q3 - q1)) & (data <= q3 + 1.5 * (q3 - q1))]
    outliers = int(np.sum(np.abs(data - mean) > stddev)), len(data) - len(inside)
    assert case.row.latency_ms
    return {
        "min": float(data.min()),
        "max": float(data.max()),
        "mean": mean,
        "stddev": stddev,
        "rounds": len(data),
        "median": case.row.latency_ms / 1e3,
        "iqr": q3 - q1,
        "q1": q1,
        "q3": q3,
        "stddev_outliers": outliers[0],
        "iqr_outliers": outliers[1],
        "outliers": f"{outliers[0]};{outliers[1]}",
        "ld15iqr": float(inside.min()),
        "hd15iqr": float(inside.max()),
        "ops": 1 / mean if mean else None,
        "total": float(data.sum()),
        "iterations": 1,
        "data": data.tolist(),
    }


def _github_action(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Write for the tool `customSmallerIsBetter`, so a figure that should rise is inverted.

    The action alerts on every entry by one threshold, so it gets only the main metrics.
    """
    entries = []
    for case_name, case in _named(runs):
        for metric, name, unit, value in _figures(case.row):
            if not metric.is_main:
                continue
            if metric is LATENCY:
                spread = {} if case.row.is_estimated else {"range": case.row.spread}
                entries.append({"name": case_name, "unit": unit, "value": value, **spread})
            elif metric.better == "lower":
                entries.append({"name": f"{case_name} {name}", "unit": unit, "value": value})
            elif value > 0:
                inverse = {"unit": f"1/({unit})", "value": 1 / value}
                entries.append({"name": f"{case_name} {name}", **inverse})
    return entries


def _bencher(runs: Sequence[Run]) -> dict[str, Any]:
    return {name: dict(_bencher_measures(case.row)) for name, case in _named(runs)}


def _bencher_v1(runs: Sequence[Run]) -> dict[str, Any]:
    """Write version 1 of the format, in which a benchmark has a list of variants. Ours has one."""
    return {name: [{"measures": measures}] for name, measures in _bencher(runs).items()}


def _bencher_measures(row: Row) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield a row's Bencher measures, with units in their names. Bencher's `latency` is in ns."""
    for metric, name, unit, value in _figures(row):
        scale = 1e6 if metric is LATENCY else 1
        if metric is not LATENCY and unit.isalpha():
            name = f"{name}-{unit.casefold()}"
        figures = {"value": value * scale}
        for key, column in zip(("lower_value", "upper_value"), metric.interval or (), strict=False):
            if (end := getattr(row, column)) is not None:
                figures[key] = metric.convert(end) * scale
        yield name, figures


JSON_FORMATS: dict[str, Callable[[Sequence[Run]], object]] = {
    "pytest-benchmark": _pytest_benchmark,
    "github-action-benchmark": _github_action,
    "bencher": _bencher,
    "bencher-v1": _bencher_v1,
}
