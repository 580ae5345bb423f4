"""A report's tables of cases, and how their figures are written in every format."""

from collections.abc import Callable
from functools import partial

from backbench.analysis import rankings, settling
from backbench.analysis.rankings import ModelResults, RankedCase, ThroughputRanking, speedup
from backbench.backends.base import Backend
from backbench.backends.catalog import installed
from backbench.grouping import group_by
from backbench.records import metrics
from backbench.records.metrics import Metric, Summary
from backbench.records.row import Row
from backbench.report import sensors, task_columns
from backbench.targets import device_of
from backbench.wording import (
    TOO_FEW,
    UNKNOWN,
    Column,
    Table,
    cosine,
    decibels,
    is_too_wide,
    number,
    share,
    whole,
)

_ShapeModes = tuple[RankedCase, RankedCase]
"""A case with static shapes, and the same case with dynamic ones."""
_PLACED = (
    metrics.LATENCY,
    metrics.THROUGHPUT,
    metrics.MAX_RATE,
    metrics.DEVICE_MEMORY,
    metrics.ENERGY,
    metrics.ERROR,
    metrics.TASK_SCORE,
)
"""The metrics whose columns are named below. Any other is placed by its row of the table."""


def figure_text(metric: Metric, row: Row) -> str:
    """Write any metric, with its interval if it is of a kind that has one."""
    value = metric.value(row)
    if value is None or not metric.interval:
        return metric.write(value)
    ends = [getattr(row, field) for field in metric.interval]
    spread = TOO_FEW if None in ends or is_too_wide(*ends) else "–".join(map(metric.write, ends))
    return f"{metric.write(value)} ({spread})"


def latency_text(row: Row, missing: str = TOO_FEW) -> str:
    if row.is_estimated:
        return f"≥ {number(row.latency_ms)} ms (estimated)"
    unsteady = ", still warming up" if row.is_steady is False else ""
    return f"{number(row.latency_ms)} ms ({row.spread if row.has_interval else missing}{unsteady})"


def speedup_text(gain: rankings.Speedup) -> str:
    ratio = gain.ratio
    if ratio.lo is None or ratio.hi is None:
        interval = "no interval"
    elif is_too_wide(ratio.lo, ratio.hi) and ratio.lo < 1 < ratio.hi:
        interval = TOO_FEW
    else:
        interval = f"{ratio.lo:.2f}–{ratio.hi:.2f}"
    return f"{ratio.value:.2f}× ({interval}{'' if gain.paired else ', unpaired'})"


def gate_text(row: Row) -> str:
    unsure = " (unsure)" if settling.is_in_doubt(row) else ""
    if row.status == "inaccurate":
        return ("FAILS" if row.required else "misses") + unsure
    if row.cosine is None or row.lacks_task_score:
        return "not judged"
    return ("passes in part" if row.unjudged_outputs else "passes") + unsure


def peak_memory_text(row: Row) -> str:
    """Write the worker's peak or, for an estimated case, the device's memory."""
    return f"{number(row.device_mem_mib)} (est.)" if row.is_estimated else whole(row.peak_rss_mib)


def _compile_time(row: Row) -> str:
    text = number(row.compile_ms)
    return f"{text} (timing cache)" if row.timing_cache_hit else text


def _in_precision(row: Row) -> str:
    hidden = row.unknown_precision_share
    return share(row.precision_share) + (f" ({share(hidden)} unknown)" if hidden else "")


def _device(row: Row) -> str:
    return (row.device_name or UNKNOWN) + (f" ({row.device_kind})" if row.device_kind else "")


def setting_text(row: Row) -> str:
    return f"{row.target} {row.precision_label} [{row.variant_label}]"


def _sampling(row: Row) -> str:
    if row.is_estimated:
        return "none: estimated"
    return (
        f"{row.samples or UNKNOWN} in {row.processes or UNKNOWN} ({row.stop_reason or 'imported'})"
    )


def _tail(row: Row) -> str:
    return number(row.tail_ms) + (f" (slowest of {row.samples})" if row.p99_ms is None else "")


def _figure(metric: Metric, case: RankedCase) -> str:
    return figure_text(metric, case.row)


def _over_processes(metric: Metric, case: RankedCase) -> str:
    """Write a figure, and the range of the processes that it is the median of."""
    row, details = case.row, case.record.process_details
    cached = " cached" if metric.field == "load_ms" and row.cache_hit else ""
    if row.is_estimated:
        return peak_memory_text(row) if metric is metrics.PEAK_MEMORY else UNKNOWN + cached
    alike = [process for process in details if process.cache_hit == details[-1].cache_hit]
    values = [getattr(process, metric.field, None) for process in alike]
    text = figure_text(metric, row)
    if len(known := [value for value in values if value is not None]) == len(values) > 1:
        text += f" ({metric.write(min(known))}–{metric.write(max(known))})"
    return text + cached


_SHAPE = Column[RankedCase]("Shape", lambda case: case.shape, numeric=False)
_CASE = Column[RankedCase]("Case", lambda case: case.label, numeric=False)
_LATENCY = Column[RankedCase](metrics.LATENCY.title, lambda case: latency_text(case.row))
SPEEDUP = Column[RankedCase](
    "Speed-up", lambda case: speedup_text(case.over_baseline) if case.over_baseline else ""
)
COSINE = Column[RankedCase]("Cosine", lambda case: cosine(case.row.cosine))
SQNR = Column[RankedCase]("SQNR dB", lambda case: decibels(case.row.sqnr_db))
FILE_SIZE = Column[RankedCase]("File MiB", lambda case: number(case.row.file_mib))
_GATE = Column[RankedCase]("Gate", lambda case: gate_text(case.row), numeric=False)
PEAK = Column[RankedCase](metrics.PEAK_MEMORY.title, lambda case: peak_memory_text(case.row))
UNDER_LOAD: tuple[Column[Row], ...] = (
    Column("Shape", lambda row: row.shape, numeric=False),
    Column("Setting", setting_text, numeric=False),
    Column(metrics.THROUGHPUT.title, partial(figure_text, metrics.THROUGHPUT)),
    Column("Median", latency_text),
    Column("p99 ms", _tail),
    Column("Gate", gate_text, numeric=False),
    Column(metrics.PEAK_MEMORY.title, peak_memory_text),
)
_PLACEMENT: tuple[Column[RankedCase], ...] = (
    Column("In precision", lambda case: _in_precision(case.row)),
    Column("On device", lambda case: share(case.row.device_share)),
    Column("Samples in processes (stop)", lambda case: _sampling(case.row)),
)
_DEVICES: tuple[Column[RankedCase], ...] = (
    Column("Device", lambda case: _device(case.row), numeric=False),
    Column("Compile ms", lambda case: _compile_time(case.row)),
    Column("Upload ms", lambda case: number(case.row.upload_ms)),
    Column("Compute ms", lambda case: number(case.row.compute_ms)),
    Column("Download ms", lambda case: number(case.row.download_ms)),
    Column("Energy mJ", lambda case: number(case.row.energy_mj)),
    Column(metrics.DEVICE_MEMORY.title, partial(_figure, metrics.DEVICE_MEMORY)),
)
_ELSEWHERE = Column[RankedCase]("Nodes elsewhere", lambda c: whole(c.row.fallback_nodes))
_DYNAMIC: tuple[Column[_ShapeModes], ...] = (
    Column("Shape", lambda pair: pair[0].shape, numeric=False),
    Column("Case", lambda pair: pair[0].label, numeric=False),
    Column("Static", lambda pair: latency_text(pair[0].row)),
    Column("Dynamic", lambda pair: latency_text(pair[1].row)),
    Column("Takes", lambda pair: speedup_text(speedup(pair[0].record, pair[1].record))),
    Column("Load ms", lambda pair: " → ".join(number(case.row.load_ms) for case in pair)),
    Column("Peak MiB", lambda pair: " → ".join(peak_memory_text(c.row) for c in pair)),
)


def comparison(cases: list[RankedCase]) -> list[Column[RankedCase]]:
    """Give the columns of the main table, which depend on what is known of its cases."""
    size = [FILE_SIZE] if any(case.row.file_mib is not None for case in cases) else []
    task = task_columns.of_cases(cases)
    if any(settling.is_gated(case.row) for case in cases):
        sqnr = [SQNR] if any(case.row.min_sqnr_db is not None for case in cases) else []
        return [_CASE, _LATENCY, SPEEDUP, *task[:2], _GATE, *task[2:], COSINE, *sqnr, *size, PEAK]
    return [_CASE, _LATENCY, SPEEDUP, *task, COSINE, SQNR, _GATE, *size, PEAK]


def of_model(results: ModelResults) -> list[Table]:
    """Return the tables of a model's results, leaving out those that would be empty."""
    cases, best = results.ranked_cases, {id(ranking.best) for ranking in results.rankings}

    def style(case: RankedCase) -> str:
        return "best" if id(case) in best else row_style(case.row)

    unplaced = [m for m in metrics.METRICS if m not in _PLACED and not m.least_new_tokens]
    of_worker = [m for m in unplaced if m.summary is Summary.PER_PROCESS and m.is_of_worker]
    percentiles = [metric for metric in unplaced if metric.summary is Summary.PERCENTILE]
    cold = [Column(metric.title, partial(_over_processes, metric)) for metric in of_worker]
    tails = [Column(metric.title, partial(_figure, metric)) for metric in percentiles]
    cold_title = "Cold start and memory, with their range over processes"
    title, columns = "Precisions", [_SHAPE, *comparison(cases)]
    if len(results.rankings) == 1 and task_columns.of_cases(cases):  # these need the room
        title, columns = f"Precisions at {cases[0].shape}", columns[1:]
    tables = [
        Table(title, columns, cases, style, is_open=True),
        Table("The cost of dynamic shapes", _DYNAMIC, _shape_modes(cases), is_open=True),
        *_throughput(results.by_throughput),
        Table(cold_title, [_SHAPE, _CASE, *cold], cases, style),
        Table("Tails and placement", [_SHAPE, _CASE, *tails, *_PLACEMENT], cases, style),
        _accelerators(cases, style),
        *sensors.tables(results.timed_rows, row_style),
        _other_metrics([m for m in unplaced if m not in of_worker + percentiles], results),
    ]
    return [table for table in tables if table.rows]


def row_style(row: Row) -> str:
    return f"{row.status} estimated" if row.is_estimated else row.status


def _throughput(ranked: list[ThroughputRanking]) -> list[Table]:
    best = [ranking.best for ranking in ranked]
    by_workload = group_by(ranked, lambda ranking: ranking.workload)
    return [
        Table(
            f"Throughput, {workload}" if len(by_workload) > 1 else "Throughput",
            UNDER_LOAD,
            [row for ranking in some for row in ranking.rows],
            lambda row: "best" if row in best else row_style(row),
            is_open=True,
        )
        for workload, some in by_workload.items()
    ]


def _accelerators(cases: list[RankedCase], style: Callable[[RankedCase], str]) -> Table:
    """Show the columns, the backends' own among them, in which some case has a figure."""
    cases = [case for case in cases if not case.row.is_estimated]
    cases = [c for c in cases if device_of(c.row.target) != "cpu" or c.row.compile_ms is not None]
    backend_of = installed().backend

    def cell(backend: Backend, column: Column[Row], case: RankedCase) -> str:
        return column.cell(case.row) if backend_of(case.row.target) is backend else UNKNOWN

    added = [
        Column(column.title, partial(cell, backend, column), column.numeric)
        for backend in dict.fromkeys(backend_of(case.row.target) for case in cases)
        for column in backend.reporting.columns
    ]
    columns = [_SHAPE, _CASE, *_DEVICES, *added, _ELSEWHERE]
    known = [column for column in columns if any(column.cell(case) != UNKNOWN for case in cases)]
    return Table("On the accelerators", known, cases, style)


def _other_metrics(others: list[Metric], results: ModelResults) -> Table:
    columns = [Column(metric.title, partial(figure_text, metric)) for metric in others]
    rows = [row for row in results.timed_rows if any(c.cell(row) != UNKNOWN for c in columns)]
    case = Column[Row]("Case", lambda row: row.case_id, numeric=False)
    return Table("Other metrics", [case, *columns], rows, row_style)


def _shape_modes(cases: list[RankedCase]) -> list[_ShapeModes]:
    def key(case: RankedCase, variant: str) -> tuple[object, ...]:
        return case.shape, case.row.target, case.row.precision, case.row.threads, variant

    known = {key(case, case.row.variant): case for case in cases}
    pairs = ((c, known.get(key(c, f"{c.row.variant},dynamic".lstrip(",")))) for c in cases)
    return [(static, dynamic) for static, dynamic in pairs if dynamic]
