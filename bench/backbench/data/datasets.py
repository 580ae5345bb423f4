"""Opens a user's raw data: a table, lines of text, or a folder of images or sounds."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from backbench.data.examples import Dataset, Example, Medium
from backbench.data.tasks import Task
from backbench.errors import BackbenchError


def is_raw(path: Path) -> bool:
    """Say whether data needs a tokenizer or processor, as all but a folder of .npz files does."""
    if not path.exists():
        raise BackbenchError(f"{path}: no such file or folder")
    return not path.is_dir() or not any(p.suffix.casefold() == ".npz" for p in path.iterdir())


def files_of(path: Path) -> list[Path]:
    return sorted(p for p in path.rglob("[!.]*") if p.is_file()) if path.is_dir() else [path]


def open_dataset(
    path: Path, *, inputs: Sequence[str] | None, label: str | None, task: Task, wants_labels: bool
) -> Dataset:
    names = [name.casefold() for name in task.class_names]

    def example(place: str, texts: tuple[str, ...], file: Path | None, said: str | None) -> Example:
        if not wants_labels or label == "" or not said:
            return Example(place, texts, file)
        if task.kind != "classification":
            return Example(place, texts, file, said)
        if said.casefold() not in names and not said.isdecimal():
            raise BackbenchError(f"{place}: unknown label {said!r}")
        index = names.index(said.casefold()) if said.casefold() in names else int(said)
        return Example(place, texts, file, said, index)

    def examples() -> Iterator[Example]:
        if path.is_dir():
            for file in files_of(path):
                said = None if file.parent == path else file.parent.name
                yield example(file.relative_to(path).as_posix(), (), file, said)
            return
        with path.open(encoding="utf-8-sig", newline="") as lines:
            if path.suffix == ".txt":
                for number, line in enumerate(lines, 1):
                    yield Example(f"{path.name}, line {number}", (line.strip(),))
                return
            rows = csv.DictReader(lines, delimiter="\t" if path.suffix == ".tsv" else ",")
            for number, row in enumerate(rows, 2):
                columns = inputs or [name for name in row if name not in ("label", "id")][:1]
                texts = tuple(row[name] for name in columns)
                yield example(f"{path.name}, row {number}", texts, None, row.get(label or "label"))

    medium: Medium = "text"
    if path.is_dir():
        medium = "sound" if any(p.suffix == ".wav" for p in files_of(path)) else "image"
    return Dataset(medium, examples)
