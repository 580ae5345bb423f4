"""Opens a user's raw data: a table, lines of text, or a folder of images or sounds."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from backbench.data import folders, media
from backbench.data.examples import Dataset
from backbench.data.labels import Classes
from backbench.data.tables import formats, reading
from backbench.data.tables.columns import Request
from backbench.data.tasks import Task
from backbench.errors import BackbenchError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def is_raw(path: Path) -> bool:
    """Say whether data needs a tokenizer or processor, as all but a folder of .npz files does."""
    _check_exists(path)
    if not path.is_dir():
        return True
    return not any(p.suffix.casefold() == ".npz" and p.name[0] != "." for p in path.iterdir())


def open_dataset(
    path: Path, *, inputs: Sequence[str] | None, label: str | None, task: Task, wants_labels: bool
) -> Dataset:
    """Open raw data, and choose its columns.

    `inputs` and `label` name a table's columns, and an empty `label` says that there is none.
    Unless `wants_labels` is set, labels are neither looked for nor checked.
    """
    _check_exists(path)
    request = Request(
        inputs=inputs or (),
        label=label or None,
        wants_labels=wants_labels and label != "",
        classes=Classes(task.class_names),
        is_classification=task.kind == "classification",
    )
    table = _metadata_of(path) or path
    has_columns = not table.is_dir() and table.suffix.casefold() != ".txt"
    # Calibration data may be of another kind than the table whose columns were named.
    needs_columns = len(request.inputs) > 1 or (request.wants_labels and (inputs or label))
    if needs_columns and not has_columns:
        flag = "--input" if inputs else "--label"
        raise BackbenchError(f"{path}: {flag} names a column, and only a table has columns")
    if table.is_dir():
        classes = request.classes if request.is_classification else None
        return folders.open_folder(path, classes, request.wants_labels)
    return reading.open_table(formats.read(table, request), request, prefers_files=table != path)


def files_of(path: Path) -> list[Path]:
    """List the files that make up raw data: a folder's samples, or a table and those it names."""
    table = _metadata_of(path) or path
    if table.is_dir():
        return [path / name for name in folders.walk(path) if media.is_media(name)]
    named: list[Path] = []
    with contextlib.suppress(BackbenchError):  # opening the data says what is wrong with it
        named = reading.named_files(formats.read(table, Request()))
    return [table, *named]


def _check_exists(path: Path) -> None:
    if not path.exists():
        what = "file" if path.suffix else "file or folder"
        raise BackbenchError(f"{path}: no such {what}")


def _metadata_of(path: Path) -> Path | None:
    """Find the table that lists a folder's files, as Hugging Face's data sets have one."""
    if not path.is_dir():
        return None
    return min((p for p in path.iterdir() if p.name.casefold() in _METADATA), default=None)
