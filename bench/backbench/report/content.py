"""A report's words and tables, before any format has escaped or laid them out."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backbench.errors import listing
from backbench.report import standings, throughput, wording
from backbench.report.answers import Answer, answer
from backbench.report.constraints import Constraints
from backbench.report.standings import Entry, Sheet
from backbench.store.records import Row, Run

LEGEND = (
    "Brackets hold the 95% interval over processes or, with fewer than three processes, the "
    "range of the samples. A speed-up is over fp32 on the same target; an unpaired one compares "
    "cases that were not interleaved, so it includes any drift between them. "
    f"{wording.UNKNOWN} means not known."
)


@dataclass(frozen=True, kw_only=True)
class Report:
    summary: str
    problems: list[str]
    """Failed cases, missed required gates and unfinished runs."""
    rule: str
    answers: list[Answer]
    under_load: list[str]
    all_sheets: list[Sheet]
    skipped: list[str]
    provenance: list[str]

    @property
    def sheets(self) -> list[Sheet]:
        """Those in which something ran."""
        return [sheet for sheet in self.all_sheets if sheet.standings or sheet.loaded]


def compose(runs: Sequence[Run], constraints: Constraints | None = None) -> Report:
    constraints = constraints or Constraints()
    sheets = standings.sheets(runs, constraints)
    rows = [row for sheet in sheets for row in sheet.rows]
    demands = f", with {constraints}" * bool(str(constraints))
    statuses = [row.status for row in rows]
    tally = [f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)]
    unfinished = [
        f"Run {run.header.run_id} is unfinished: it lacks {len(run.missing)} of its "
        f"{len(run.header.case_ids)} cases. `backbench run --resume` completes it."
        for run in runs
        if run.missing
    ]
    return Report(
        summary=f"{wording.count(len(rows), 'case')}: {', '.join(tally) or 'none has ended'}.",
        problems=unfinished + _by_cause([row for row in rows if row.fails_run], _failed),
        answers=[answer(sheet.title, one) for sheet in sheets for one in sheet.standings],
        rule=f"The fastest target and precision that passes the accuracy gate{demands}.",
        under_load=[
            f"{sheet.title}, under load: {throughput.advice(some, constraints)}"
            for sheet in sheets
            for some in sheet.loaded
        ],
        all_sheets=sheets,
        skipped=_by_cause([row for row in rows if row.status == "skipped"], _skipped),
        provenance=[_provenance(run) for run in runs],
    )


def footnotes(sheet: Sheet) -> list[str]:
    """What a sheet's figures rest on."""
    entries = sheet.entries
    rows = [row for row in sheet.rows if row.latency_ms is not None]
    notes = [
        f"Weights are {listing(row.weights or 'unknown' for row in rows)}; "
        f"inputs are {listing(row.inputs or 'unknown' for row in rows)}."
    ]
    if references := [row.reference for row in rows if row.reference]:
        notes.append(f"Accuracy is the worst output's, against {listing(references)}.")
    if any(row.is_estimated for row in rows):
        notes.append(
            "An estimated latency is a roofline lower bound from a device profile, and estimated "
            "memory is the weights plus the peak of the live activations. Neither was measured."
        )
    gates, remarks = defaultdict(list), defaultdict(list)
    for entry in entries:
        row = entry.row
        sqnr = "" if row.min_sqnr_db is None else f" and SQNR {row.min_sqnr_db:g} dB"
        if row.min_cosine is not None:
            gates[f"cosine {row.min_cosine}{sqnr}"].append(row.precision)
        if row.recipe and row.recipe != "as stored" and not row.is_estimated:
            remarks[row.recipe].append(entry.label)
    notes += [f"The gate for {listing(names, 8)} is {gate}." for gate, names in gates.items()]
    return notes + _worded(remarks) + caveats(entries)


def caveats(entries: list[Entry]) -> list[str]:
    """What nobody should read these cases' figures without."""
    remarks = defaultdict(list)
    for entry in entries:
        row = entry.row
        if row.is_software:
            remarks["a software adapter, whose times say nothing of a GPU's"].append(entry.label)
        if row.fallback_ops:
            remarks[f"{row.fallback_ops} ran on another device"].append(entry.label)
        if row.status == "ok" and row.reason:
            remarks[row.reason].append(entry.label)
    return _worded(remarks)


def _worded(remarks: dict[str, list[str]]) -> list[str]:
    return [f"{listing(labels)}: {text}." for text, labels in remarks.items()]


def _by_cause(rows: list[Row], line: Callable[[list[Row]], str]) -> list[str]:
    causes = defaultdict(list)
    for row in rows:
        causes[row.reason].append(row)
    return [line(alike) for alike in causes.values()]


def _failed(rows: list[Row]) -> str:
    return f"{listing(row.case_id for row in rows)} failed: {rows[0].reason}"


def _skipped(rows: list[Row]) -> str:
    targets = listing(row.target for row in rows)
    precisions = listing((row.precision for row in rows), 8)
    scenarios = listing(row.scenario for row in rows)
    cases = f"{wording.count(len(rows), 'case')} of {scenarios}"
    return f"{targets} {precisions} ({cases}): {rows[0].reason}"


def _provenance(run: Run) -> str:
    header, machine, git = run.header, run.header.machine, run.header.git
    threads = sorted({case.row.threads for case in run.cases if case.row.threads})
    facts = [
        header.imported_from and f"imported from {header.imported_from}",
        standings.machine_name(machine),
        f"threads: {listing(map(str, threads))}" if threads else None,
        f"{machine.memory_mib / 1024:.0f} GiB" if machine.memory_mib else None,
        machine.os,
        *(f"{t} is {name}" for t, name in header.devices.items() if not t.endswith(":cpu")),
        machine.power_mode and f"power mode {machine.power_mode}",
        "on battery" if machine.on_battery else None,
        *(f"{name} {version}" for name, version in header.versions.items()),
        f"commit {git.commit[:10]}{' with changes' * git.dirty}" if git else None,
    ]
    return f"Run {header.run_id}: {', '.join(filter(None, facts))}."
