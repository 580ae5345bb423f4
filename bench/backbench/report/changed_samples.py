"""The samples on which a case differs most from the reference, made safe to show."""

import base64
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from backbench.analysis import settling
from backbench.analysis.rankings import ModelResults, RankedCase
from backbench.records.schema import CaseRecord, ChangedSample
from backbench.wording import Column, short

TITLE = "The samples that changed most"
_MOST_SAMPLES = 20
_MOST_CHARACTERS = 600
_MOST_PICTURE_BYTES = 2**20
_MOST_PICTURE_SIDE = 1024
_PICTURE_TITLES = {
    "input": "Input",
    "reference": "Reference's output",
    "output": "This case's output",
    "difference": "Difference",
}


@dataclass(frozen=True)
class Picture:
    file: str
    png: bytes


@dataclass(frozen=True)
class Shown:
    sample: ChangedSample
    pictures: dict[str, Picture]
    """Those that are valid, by their column's title."""


@dataclass(frozen=True)
class Section:
    """One case's table. The columns of pictures stand between `before` and `after`."""

    case: RankedCase
    before: list[Column[ChangedSample]]
    picture_titles: list[str]
    after: list[Column[ChangedSample]]
    rows: list[Shown]

    @property
    def titles(self) -> list[str]:
        before, after = ([column.title for column in some] for some in (self.before, self.after))
        return before + self.picture_titles + after

    @property
    def pictures(self) -> list[Picture]:
        return [picture for row in self.rows for picture in row.pictures.values()]


def _column(title: str, field: str) -> Column[ChangedSample]:
    def cell(sample: ChangedSample) -> str:
        return short(getattr(sample, field) or "", _MOST_CHARACTERS)

    return Column(title, cell, numeric=False)


_BEFORE = _column("Sample", "place"), _column("Text", "text")
_REFERENCE = _column("Reference", "reference_answer")
_AFTER = _column("Label", "label"), _REFERENCE, _column("This case", "answer")


def sections(results: ModelResults, file_stem: str) -> list[Section]:
    files = (f"{file_stem}-{number}.png" for number in itertools.count(1))
    return [_section(case, files) for case in results.ranked_cases if _of(case.record)]


def in_question(cases: list[RankedCase]) -> RankedCase | None:
    """Return the first of some cases that has samples to show."""
    return next((case for case in cases if _of(case.record)), None)


def in_brief(case: RankedCase, most: int = 3) -> list[tuple[str, str]]:
    """Tell of the first few samples in plain text: for each, what it is and both answers."""
    found = []
    for sample in _of(case.record)[:most]:
        label = f" (label {short(sample.label, 80)})" if sample.label else ""
        text = f": {short(sample.text, 120)}" if sample.text else ""
        theirs, own = (short(answer, 160) for answer in (sample.reference_answer, sample.answer))
        what = f"{short(sample.place, 80)}{label}{text}"
        both = f"reference: {theirs} → {case.row.precision}: {own}"
        found.append((what, both if _has_two_answers(case) else own))
    return found


def as_json(record: CaseRecord) -> list[dict[str, Any]]:
    ids = {"run_id": record.row.run_id, "case_id": record.row.case_id}
    found = []
    for sample in record.changed_samples:
        valid = {name: text for name, text in sample.pictures.items() if _png(text)}
        found.append(ids | sample.model_dump() | {"pictures": valid})
    return found


def _of(record: CaseRecord) -> list[ChangedSample]:
    return [] if settling.matches_reference(record.row) else record.changed_samples[:_MOST_SAMPLES]


def _has_two_answers(case: RankedCase) -> bool:
    """Say whether the reference has an answer to show. An image's is always an SSIM of 1."""
    return case.row.task_metric != "ssim"


def _section(case: RankedCase, files: Iterator[str]) -> Section:
    samples = _of(case.record)
    rows = [Shown(sample, _pictures(sample, files)) for sample in samples]
    titles = [t for t in _PICTURE_TITLES.values() if any(t in row.pictures for row in rows)]
    before, after = ([c for c in some if any(map(c.cell, samples))] for some in (_BEFORE, _AFTER))
    after = [column for column in after if column is not _REFERENCE or _has_two_answers(case)]
    return Section(case, before, titles, after, rows)


def _pictures(sample: ChangedSample, files: Iterator[str]) -> dict[str, Picture]:
    decoded = {_PICTURE_TITLES[name]: _png(text) for name, text in sample.pictures.items()}
    return {title: Picture(next(files), png) for title, png in decoded.items() if png}


def _png(text: str) -> bytes | None:
    """Decode a stored picture. A record may come from anyone, so only a small PNG is taken."""
    from PIL import PngImagePlugin

    if len(text) > _MOST_PICTURE_BYTES * 4 // 3:
        return None
    try:
        data = base64.b64decode(text, validate=True)
        picture = PngImagePlugin.PngImageFile(io.BytesIO(data))
        if max(picture.size) > _MOST_PICTURE_SIDE:
            return None
        picture.verify()
    except (OSError, SyntaxError, ValueError, IndexError):  # Pillow's errors for a broken file
        return None
    return data
