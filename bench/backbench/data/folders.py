"""Reads a folder of images or sounds, whose subfolders are labels."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from backbench.data import media
from backbench.data.examples import Dataset, Example, Medium
from backbench.data.labels import Classes, fold
from backbench.errors import BackbenchError
from backbench.wording import count, listing, printable

MAX_FILES = 2_000_000
MAX_DEPTH = 16
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "icon\r"}
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_NOTES = (*_TABLES, ".txt", ".md", ".json", ".xml", ".toml", ".yaml", "license", "readme")
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}
_NO_LABELS = '--label "" reads the files without labels'
_log = logging.getLogger(__name__)


def walk(root: Path) -> Iterator[str]:
    """List the visible files in sorted order, as paths within the folder. Links are followed."""
    seen: dict[Path, Path] = {}

    def visit(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        real = folder.resolve()
        if any(outer.is_relative_to(real) for outer in above):
            return  # a link back up, behind which lie the same files again
        if seen.setdefault(real, folder) != folder:
            raise BackbenchError(f"{folder}: the same folder as {seen[real]}; remove the link")
        if len(above) > MAX_DEPTH:
            raise BackbenchError(f"{folder}: folders are nested at most {MAX_DEPTH} deep")
        for name in sorted(os.listdir(folder)):  # noqa: PTH208 - names take less room than paths
            if name.startswith(".") or name.casefold() in _SYSTEM_NAMES:
                continue
            if os.path.isdir(f"{folder}/{name}"):  # noqa: PTH112
                yield from visit(folder / name, f"{prefix}{name}/", (*above, real))
            else:
                yield prefix + name

    for number, name in enumerate(visit(root, "", ()), 1):
        if number > MAX_FILES:
            raise BackbenchError(f"{root}: a folder of data holds at most {MAX_FILES:,} files")
        yield name


def open_folder(root: Path, classes: Classes | None, wants_labels: bool) -> Dataset:
    """Open a folder. `classes` is None if the labels are to be kept only as text."""
    medium, by_folder, tables = _survey(root)
    labelled = wants_labels and set(by_folder) != {""}
    if labelled:
        _check_layout(root, by_folder, classes)
    elif wants_labels and tables:
        _log.warning(
            "%s has no subfolders, and so no labels; if %s has them, name that file as the data",
            root,
            root / tables[0],
        )
    indices = {}
    if labelled and classes:
        labels = [(printable(str(root / folder)), folder) for folder in by_folder]
        index = classes.reader(labels, f"\nA subfolder's name is its files' label; {_NO_LABELS}.")
        indices = {label: index(place, label) for place, label in labels}

    def examples() -> Iterator[Example]:
        for name in filter(media.is_media, walk(root)):
            label = name.partition("/")[0] if labelled else None
            yield Example(printable(name), (), root / name, label, indices.get(label or ""))

    return Dataset(medium, examples)


def _survey(root: Path) -> tuple[Medium, dict[str, str], list[str]]:
    """Give the medium, the first sample in each folder, and the tables that lie at the top."""
    by_medium: dict[Medium, str] = {}
    by_folder: dict[str, str] = {}
    tables: list[str] = []
    unknown, first_unknown = 0, ""
    for name in walk(root):
        if media.is_media(name):
            file = root / name
            by_medium.setdefault(media.medium_of(name, printable(str(file))), name)
            by_folder.setdefault(name.rpartition("/")[0], name)
            if not file.is_file():
                raise BackbenchError(f"{printable(str(file))}: not a file, or a link to none")
        elif name.casefold().endswith(_TABLES) and "/" not in name:
            tables.append(name)
        elif not name.casefold().endswith(_NOTES):
            unknown, first_unknown = unknown + 1, first_unknown or name
    if not by_medium:
        advice = "texts go in one table, or in one .txt file with a sample on each line"
        if tables:
            advice = f"name a table in it, such as {root / tables[0]}"
        raise BackbenchError(f"{root}: found 0 .npz files, and no images or sounds; {advice}")
    if len(by_medium) > 1:
        found = printable(f"images ({by_medium['image']}) and sounds ({by_medium['sound']})")
        raise BackbenchError(f"{root}: found both {found}; keep one kind in the folder")
    if unknown:
        _log.warning(
            "%s: left out %s without the suffix of an image or a sound, such as %s",
            root,
            count(unknown, "file"),
            printable(first_unknown),
        )
    return next(iter(by_medium)), by_folder, tables


def _check_layout(root: Path, by_folder: dict[str, str], classes: Classes | None) -> None:
    """Refuse a folder in which some file lies anywhere but directly in its label's subfolder."""
    folders = [folder for folder in by_folder if folder]
    if "" in by_folder:
        found = printable(f"loose ({by_folder['']}) and in subfolders ({by_folder[folders[0]]})")
        raise BackbenchError(
            f"{root}: files lie both {found}; move each into its label's subfolder, or {_NO_LABELS}"
        )
    if deep := next((folder for folder in folders if "/" in folder), None):
        inner = printable(str((root / deep).parent))
        raise BackbenchError(
            f"{root}: {printable(by_folder[deep])} lies below more than one folder; name the "
            f"folder that has a subfolder for each label, such as {inner}, or {_NO_LABELS}"
        )
    if all(fold(name) in _SPLITS and not (classes and classes.is_name(name)) for name in folders):
        raise BackbenchError(
            f"{root}: its subfolders ({listing(folders)}) are parts of a data set, not labels; "
            f"name one of them, such as {root / folders[0]}"
        )
