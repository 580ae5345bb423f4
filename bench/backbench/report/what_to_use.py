"""The table of what to use, for the answers that have no task, and the notes below it."""

from collections.abc import Callable, Iterable

from backbench.grouping import group_by
from backbench.records.metrics import DEVICE_MEMORY, PEAK_MEMORY
from backbench.records.row import Row
from backbench.report.answers import Answer
from backbench.report.content import Report
from backbench.report.tables import peak_memory_text, row_style
from backbench.report.task_answers import of_synthetic
from backbench.wording import UNKNOWN, Column, cosine, decibels, listing, whole


class Summary:
    """One short row for each answer. A note that several shapes share is given once."""

    def __init__(self, report: Report) -> None:
        self.rows = [answer for answer in report.answers if not answer.has_task]
        self.columns: list[Column[Answer]] = [
            Column("Scenario", lambda answer: answer.scenario, numeric=False),
            Column("Shape", lambda answer: answer.shape, numeric=False),
            Column("Use", lambda answer: answer.use or "none", numeric=False),
            Column("Latency", lambda answer: answer.latency),
            Column(f"Speed-up over {report.baseline}", lambda answer: answer.speedup),
            _of_winner("Cosine", lambda row: cosine(row.cosine)),
            _of_winner("SQNR dB", lambda row: decibels(row.sqnr_db)),
            _of_winner(PEAK_MEMORY.title, peak_memory_text),
        ]
        if any(_device_memory(answer.row) != UNKNOWN for answer in self.rows if answer.row):
            self.columns.append(_of_winner(DEVICE_MEMORY.title, _device_memory))
        self.cautions = _merged(self.rows, _cautions)
        self.on_others = _merged(self.rows, lambda answer: answer.on_others)

    @staticmethod
    def style(answer: Answer) -> str:
        return row_style(answer.row) if answer.row else "none"


def _of_winner(title: str, cell: Callable[[Row], str]) -> Column[Answer]:
    return Column(title, lambda answer: cell(answer.row) if answer.row else "")


def _device_memory(row: Row) -> str:
    """Write what was measured. An estimate stands in the column before, where it is marked."""
    return UNKNOWN if row.is_estimated else whole(row.device_mem_mib)


def _cautions(answer: Answer) -> list[str]:
    """List what a reader must know before trusting the row."""
    notes = [note for note in answer.notes if note not in answer.on_others]
    if (row := answer.row) is None:
        return notes
    if row.cosine is None:
        return [f"The accuracy is not known: {answer.accuracy}.", *notes]
    if row.unjudged_outputs:
        notes.insert(0, f"Not judged: {listing(row.unjudged_outputs.split(', '))}.")
    if synthetic := of_synthetic(row):
        notes.insert(0, f"The accuracy is {synthetic.strip(' ()')}.")
    return notes


def _merged(answers: list[Answer], notes_of: Callable[[Answer], Iterable[str]]) -> list[str]:
    found = []
    for scenario, own in group_by(answers, lambda answer: answer.scenario).items():
        pairs = ((note, answer.shape) for answer in own for note in notes_of(answer))
        for note, alike in group_by(pairs, lambda pair: pair[0]).items():
            where = "" if len(alike) == len(own) else f", {listing(shape for _, shape in alike)}"
            found.append(f"{scenario}{where}: {note}")
    return found
