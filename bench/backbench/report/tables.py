"""A report's tables of cases."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter

from backbench.report import standings, throughput, wording
from backbench.report.standings import Entry, Sheet
from backbench.report.wording import UNKNOWN, Column, Table, number
from backbench.store.records import Row
from backbench.targets import device_of

_Pair = tuple[Entry, Entry]


def _sampling(row: Row) -> str:
    if row.is_estimated:
        return "none: estimated"
    return f"{row.samples} in {row.processes} ({row.stop_reason or 'imported'})"


def _over_processes(field: str, write: Callable[[float | None], str]) -> Callable[[Entry], str]:
    """The row's figure, and the range of the processes that it is the median of."""

    def cell(entry: Entry) -> str:
        row, details = entry.row, entry.case.process_details
        values = [getattr(one, field) for one in details if one.cache_hit == details[-1].cache_hit]
        if row.is_estimated:
            return wording.peak_memory(row) if field == "peak_rss_mib" else UNKNOWN
        known = len(values) > 1 and None not in values
        return write(getattr(row, field)) + (
            f" ({write(min(values))}–{write(max(values))})" if known else ""
        )

    return cell


_load = _over_processes("load_ms", number)
_SHAPE = Column[Entry]("Shape", lambda e: e.shape, numeric=False)
_CASE = Column[Entry]("Case", lambda e: e.label, numeric=False)
COMPARISON: tuple[Column[Entry], ...] = (
    _CASE,
    Column("Latency", lambda e: wording.latency(e.row)),
    Column("Speed-up", lambda e: wording.speedup(e.over_fp32) if e.over_fp32 else ""),
    Column("Cosine", lambda e: wording.cosine(e.row.cosine)),
    Column("SQNR dB", lambda e: wording.decibels(e.row.sqnr_db)),
    Column("Gate", lambda e: wording.gate(e.row), numeric=False),
    Column("Peak MiB", lambda e: wording.peak_memory(e.row)),
)
_COLD: tuple[Column[Entry], ...] = (
    Column("Load ms", lambda e: _load(e) + " cached" * bool(e.row.cache_hit)),
    Column("First call ms", _over_processes("first_call_ms", number)),
    Column("Peak MiB", _over_processes("peak_rss_mib", wording.whole)),
    Column("Steady MiB", _over_processes("steady_rss_mib", wording.whole)),
)
_TAILS: tuple[Column[Entry], ...] = (
    Column("p90 ms", lambda e: number(e.row.p90_ms)),
    Column("p99 ms", lambda e: number(e.row.p99_ms)),
    Column("In precision", lambda e: wording.share(e.row.precision_share)),
    Column("On device", lambda e: wording.share(e.row.device_share)),
    Column("Samples in processes (stop)", lambda e: _sampling(e.row)),
)
_DEVICES: tuple[Column[Entry], ...] = (
    Column("Device", lambda e: wording.device(e.row), numeric=False),
    Column("Compile ms", lambda e: number(e.row.compile_ms)),
    Column("Upload ms", lambda e: number(e.row.upload_ms)),
    Column("Compute ms", lambda e: number(e.row.compute_ms)),
    Column("Download ms", lambda e: number(e.row.download_ms)),
    Column("Energy mJ", lambda e: number(e.row.energy_mj)),
    Column("Device MiB", lambda e: wording.whole(e.row.device_mem_mib)),
    Column("ANE / GPU / CPU", lambda e: wording.split(e.row)),
    Column("Nodes elsewhere", lambda e: wording.whole(e.row.fallback_nodes)),
)
_DYNAMIC: tuple[Column[_Pair], ...] = (
    Column("Shape", lambda pair: pair[0].shape, numeric=False),
    Column("Case", lambda pair: pair[0].label, numeric=False),
    Column("Static", lambda pair: wording.latency(pair[0].row)),
    Column("Dynamic", lambda pair: wording.latency(pair[1].row)),
    Column("Takes", lambda pair: wording.speedup(standings.speedup(pair[0].case, pair[1].case))),
    Column("Load ms", lambda pair: " → ".join(number(e.row.load_ms) for e in pair)),
    Column("Peak MiB", lambda pair: " → ".join(wording.peak_memory(e.row) for e in pair)),
)


def of_sheet(sheet: Sheet) -> list[Table]:
    entries, found = sheet.entries, []
    best = {id(entry) for standing in sheet.standings for entry in standing.candidates[:1]}

    def style(entry: Entry) -> str:
        return "best" if id(entry) in best else _style(entry.row)

    if entries:
        found.append(Table("Precisions", [_SHAPE, *COMPARISON], entries, style, is_open=True))
    if pairs := _static_and_dynamic(sheet):
        found.append(Table("The cost of dynamic shapes", _DYNAMIC, pairs, is_open=True))
    if sheet.loaded:
        winners = [
            row for rows in sheet.loaded for row in throughput.ranked(rows, sheet.constraints)[:1]
        ]
        found.append(
            Table(
                "Throughput",
                throughput.COLUMNS,
                [row for rows in sheet.loaded for row in rows],
                lambda row: "best" if row in winners else _style(row),
                is_open=True,
            )
        )
    if entries:
        title = "Cold start and memory, with their range over processes"
        found.append(Table(title, [_SHAPE, _CASE, *_COLD], entries, style))
        found.append(Table("Tails and placement", [_SHAPE, _CASE, *_TAILS], entries, style))
    if accelerated := list(filter(_is_accelerated, entries)):
        known = [c for c in _DEVICES if any(c.cell(entry) != UNKNOWN for entry in accelerated)]
        found.append(Table("On the accelerators", [_SHAPE, _CASE, *known], accelerated, style))
    return found


def _style(row: Row) -> str:
    return row.status + " estimated" * row.is_estimated


def _is_accelerated(entry: Entry) -> bool:
    row = entry.row
    on_cpu = device_of(row.target) == "cpu"
    return not row.is_estimated and (not on_cpu or row.compile_ms is not None)


def _static_and_dynamic(sheet: Sheet) -> list[_Pair]:
    def key(entry: Entry, variant: str) -> tuple[object, ...]:
        return entry.shape, entry.row.target, entry.row.precision, entry.row.threads, variant

    known = {key(entry, entry.row.variant): entry for entry in sheet.entries}
    twins = ((e, known.get(key(e, f"{e.row.variant},dynamic".lstrip(",")))) for e in sheet.entries)
    return [(static, dynamic) for static, dynamic in twins if dynamic]


def side_by_side(sheets: Sequence[Sheet]) -> Table | None:
    """What to use on each machine."""
    machines = list(dict.fromkeys(sheet.machine for sheet in sheets if sheet.standings))
    cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for sheet in sheets:
        for standing in sheet.standings:
            best = [f"{wording.latency(e.row)}, {e.label}" for e in standing.candidates[:1]]
            cells[sheet.name, standing.shape][sheet.machine] = best[0] if best else "none passes"

    def column(machine: str) -> Column[tuple[str, str]]:
        return Column(machine, lambda key: cells[key].get(machine, UNKNOWN), numeric=False)

    keys = [
        Column[tuple[str, str]](name, itemgetter(at), False)
        for at, name in enumerate(("Scenario", "Shape"))
    ]
    table = Table(
        "Machines side by side", [*keys, *map(column, machines)], list(cells), is_open=True
    )
    return table if machines[1:] else None


def every_case(sheets: Sequence[Sheet]) -> Table:
    """One flat table, to sort and filter."""
    several = len({sheet.machine for sheet in sheets}) > 1
    machines = {row.machine_id: sheet.machine for sheet in sheets for row in sheet.rows}
    columns: list[Column[Row]] = [
        Column("Scenario", lambda row: row.scenario, numeric=False),
        *[Column[Row]("Machine", lambda row: machines[row.machine_id], numeric=False)] * several,
        Column("Shape", lambda row: row.shape, numeric=False),
        Column("Target", lambda row: row.target + " (software)" * row.is_software, numeric=False),
        Column("Precision", lambda row: row.precision, numeric=False),
        Column("Variant", lambda row: row.variant, numeric=False),
        Column("Status", lambda row: row.status, numeric=False),
        Column("Latency", lambda row: UNKNOWN if row.latency_ms is None else wording.latency(row)),
        Column("Cosine", lambda row: wording.cosine(row.cosine)),
        Column("Peak MiB", wording.peak_memory),
    ]
    rows = [row for sheet in sheets for row in sheet.rows]
    return Table("Every case", columns, rows, _style, is_open=True)
