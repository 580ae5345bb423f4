"""What a report says of an emulated case's nodes."""

from collections import Counter
from dataclasses import dataclass

from backbench.errors import listing
from backbench.npu.records import Emulation, NodeRecord
from backbench.report import wording
from backbench.report.standings import Entry, Sheet
from backbench.report.wording import UNKNOWN, Column

_WORST = 15
CAPTION = (
    "The nodes with the largest error alone, and those whose range they inherit. A type is "
    "followed by its threshold. nodes.csv has every node."
)


def _typed(kind: str | None, threshold: float | None) -> str:
    return (kind or UNKNOWN) if threshold is None else f"{kind} {threshold:.3g}"


def _percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{100 * share:.3g}%"


COLUMNS: tuple[Column[NodeRecord], ...] = (
    Column("Node", lambda n: n.node, numeric=False),
    Column("Operator", lambda n: n.op_type, numeric=False),
    Column(
        "Inputs", lambda n: ", ".join(map(_typed, n.input_types, n.input_thresholds)), numeric=False
    ),
    Column("Output", lambda n: _typed(n.output_type, n.threshold), numeric=False),
    Column("Saturated", lambda n: _percent(n.saturated_share)),
    Column("Zeroed", lambda n: _percent(n.zeroed_share)),
    Column("Accumulator bits", lambda n: str(n.accumulator_bits or UNKNOWN)),
    Column("SQNR alone, dB", lambda n: wording.decibels(n.alone_sqnr_db)),
    Column("SQNR so far, dB", lambda n: wording.decibels(n.accumulated_sqnr_db)),
    Column("Range from", lambda n: n.range_from or "", numeric=False),
)
BRIEF = (COLUMNS[0], COLUMNS[2], *COLUMNS[7:9])


@dataclass(frozen=True)
class Section:
    entry: Entry
    emulation: Emulation
    title: str
    leads: bool
    """It is at the largest shape that its case was run at, and stands for the others."""

    @property
    def findings(self) -> list[str]:
        return self.emulation.findings

    @property
    def worst(self) -> list[NodeRecord]:
        judged = [node for node in self.emulation.nodes if node.alone_sqnr_db is not None]
        worst = sorted(judged, key=lambda node: node.alone_sqnr_db or 0)[:_WORST]
        origins = {node.range_from for node in worst}
        return worst + [n for n in self.emulation.nodes if n.node in origins and n not in worst]

    @property
    def notes(self) -> list[str]:
        """What ran in float, and what became of the quant_config."""
        emulation, notes = self.emulation, []
        for unit, cause in (
            ("fallback", "In float, with no integer kernel"),
            ("float", "In float, as the config asks"),
        ):
            if nodes := [node for node in emulation.nodes if node.unit == unit]:
                ops = _tally(Counter(node.op_type for node in nodes))
                notes.append(f"{cause}: {ops} ({listing((node.node for node in nodes), 8)}).")
        if emulation.matched:
            count = wording.count(sum(emulation.matched.values()), "node")
            notes.append(f"node_config matches {count}: {_tally(emulation.matched)}.")
        if missing := emulation.unmatched:
            count = wording.count(len(missing), "name")
            notes.append(f"No node matches {count} in the config: {listing(missing, 8)}.")
        return notes + emulation.notes

    @property
    def basis(self) -> list[str]:
        row, device = self.entry.row, self.emulation.device
        rates = ", ".join(f"{key} {value:g}" for key, value in device.items() if value is not None)
        return [
            f"Recipe: {row.recipe}.",
            f"The estimates are for a device with {rates}.",
            f"The emulator itself took {wording.number(row.emulation_ms)} ms a call, and "
            f"{wording.whole(row.peak_rss_mib)} MiB. That says nothing of an NPU.",
        ]


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {op}" for op, count in Counter(counts).most_common())


def sections(sheet: Sheet) -> list[Section]:
    cases = [(s.shape, e, e.case.emulation) for s in sheet.standings for e in s.entries]
    largest = {entry.label: entry for _, entry, _ in cases}
    return [
        Section(entry, emulation, f"{entry.label}, {shape}", largest[entry.label] is entry)
        for shape, entry, emulation in cases
        if emulation
    ]
