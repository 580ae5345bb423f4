"""Moves a finished result into the user's folder, without harm to what is there.

The result is first written to a hidden draft. A folder that is new, or holds only an earlier
result, is then replaced as a whole. In any other the files are moved one by one, in a way that can
be undone.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from backbench.errors import BackbenchError
from backbench.files import hash_file, move, require_writable, write_json, writing
from backbench.wording import listing

LOADER, SCENARIO, REPORT, MODEL_STEM = "load.py", "scenario.toml", "report", "model"
HASHES = ".backbench-optimize.json"
"""Lists the files of a result with their hashes, which tell them from the user's."""
_WORK = ".backbench-draft"
_NEW, _OLD, _MOVING, _LOCK = "new", "old", "moving.json", "lock"
_MOST_HASHES_BYTES = 2**24


class ClashError(BackbenchError):
    """The result can't be put into the folder without the loss of a user's file."""


def files_in(folder: Path) -> list[str]:
    """List the files and links below a folder, by their paths within it."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def likely_files(folder: Path, model_suffixes: Iterable[str]) -> list[str]:
    """List the paths that a result may need, before it is known which model wins."""
    names = [LOADER, SCENARIO, f"{REPORT}/index.html"]
    for top in [*(MODEL_STEM + suffix for suffix in model_suffixes), REPORT]:
        if (folder / top).is_dir():
            names += (f"{top}/{name}" for name in files_in(folder / top))
        elif top != REPORT:
            names.append(top)
    return names


def check(folder: Path, names: Iterable[str], overwrites: bool, kept: Sequence[Path] = ()) -> None:
    """Refuse to write these paths over a user's files. Those in `kept` are never replaced."""
    if folder.exists() and not folder.is_dir():
        raise ClashError(f"{folder}: found a file; expected a folder")
    own, foreign = _unedited(folder), []
    for name in dict.fromkeys(names):
        path = folder / name
        for parent in path.parents[: name.count("/")]:
            if parent.is_symlink() or parent.is_file():
                raise ClashError(f"{parent}: found a file or a link where a folder has to go")
        if path.is_dir() and not path.is_symlink():
            raise ClashError(f"{path}: found a folder where a file has to go")
        if path.exists() and any(one.exists() and path.samefile(one) for one in kept):
            raise ClashError(f"{path}: the search reads this file; name another folder with -o")
        if os.path.lexists(path) and name not in own and name != HASHES:
            foreign.append(name)
    if foreign and not overwrites:
        raise ClashError(
            f"{folder} has {listing(foreign)}, which optimize didn't write or which has been "
            "edited since; name another folder with -o, or add --overwrite"
        )


def recover(folder: Path) -> None:
    """Undo what a process that was killed has left unfinished."""
    for work in _work_folders(folder):
        if work.is_dir():
            with _locked(work, folder):
                pass


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Give an empty folder on the destination's disk. What `commit` doesn't take is removed."""
    inside, beside = _work_folders(folder)
    is_whole = not folder.exists() or (_holds_only_a_result(folder) and _can_be_renamed(folder))
    work = beside if is_whole else inside
    require_writable(work)
    work.mkdir(parents=True, exist_ok=True)
    with _locked(work, folder), writing(folder):
        (work / _NEW).mkdir()
        yield work / _NEW


def commit(draft: Path, folder: Path, overwrites: bool, kept: Sequence[Path] = ()) -> None:
    """Put the draft's files into the folder, or raise ClashError and change nothing."""
    names = files_in(draft)
    write_json(draft / HASHES, {name: hash_file(draft / name) for name in names}, indent=2)
    for name in files_in(draft):
        with (draft / name).open("rb+") as file:
            os.fsync(file.fileno())
    check(folder, [*names, HASHES], overwrites, kept)
    work, is_read = draft.parent, {path.resolve() for path in kept}
    replaceable = {name for name in _unedited(folder) if folder / name not in is_read}
    if folder.exists() and work.parent != folder and _holds_only(folder, replaceable):
        shutil.copymode(folder, draft)
        with contextlib.suppress(PermissionError):  # on Windows, as when a shell is in the folder
            move(folder, work / _OLD)
    if folder.exists():
        _merge(work, folder, [*names, HASHES], replaceable)
    else:
        move(draft, folder)


def _merge(work: Path, folder: Path, names: list[str], outdated: set[str]) -> None:
    """Move the files one by one. Those that name the model are the first out and the last in."""
    in_order = sorted({*names, *outdated}, key=lambda name: (name in (LOADER, SCENARIO), name))
    write_json(work / f"{_MOVING}.tmp", names)
    move(work / f"{_MOVING}.tmp", work / _MOVING)
    for name in reversed(in_order):
        if os.path.lexists(folder / name):
            try:
                _move(folder / name, work / _OLD / name)
            except PermissionError as error:
                problem = "the file can't be replaced, perhaps because a program has it open"
                raise ClashError(f"{folder / name}: {problem}") from error
    for name in in_order:
        if name in names:
            _move(work / _NEW / name, folder / name)
    (work / _MOVING).unlink()
    _remove_empty_parents(folder, outdated)


def _undo(work: Path, folder: Path) -> None:
    """Put back what the folder held before a commit that didn't finish."""
    if (work / _MOVING).exists():
        names = [name for name in json.loads((work / _MOVING).read_bytes()) if _is_within(name)]
        for name in names:
            if not (work / _NEW / name).exists() and (folder / name).is_file():
                _move(folder / name, work / _NEW / name)
        for name in files_in(work / _OLD):
            if os.path.lexists(folder / name):
                raise ClashError(f"{work / _OLD / name}: put this file back by hand, or remove it")
            _move(work / _OLD / name, folder / name)
        (work / _MOVING).unlink()
        _remove_empty_parents(folder, names)
    elif (work / _OLD).is_dir() and (work / _NEW).is_dir() and not folder.exists():
        move(work / _OLD, folder)


@contextlib.contextmanager
def _locked(work: Path, folder: Path) -> Iterator[None]:
    """Hold a folder of drafts against other processes. It is cleared before, and removed after."""

    def clear() -> None:
        _undo(work, folder)
        for name in _NEW, _OLD:
            shutil.rmtree(work / name, ignore_errors=True)
        (work / f"{_MOVING}.tmp").unlink(missing_ok=True)

    try:
        with FileLock(work / _LOCK):
            clear()
            try:
                yield
            finally:
                clear()
    finally:
        with contextlib.suppress(OSError):
            (work / _LOCK).unlink(missing_ok=True)
            work.rmdir()


def _work_folders(folder: Path) -> tuple[Path, Path]:
    return folder / _WORK, folder.parent / f"{_WORK}-{folder.name[:200]}"


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    move(source, target)


def _remove_empty_parents(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            for parent in (folder / name).parents[: name.count("/")]:
                parent.rmdir()


def _is_within(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def _unedited(folder: Path) -> set[str]:
    """List the files of an earlier result that are still as they were written."""
    try:
        with (folder / HASHES).open("rb") as file:
            hashes = dict(json.loads(file.read(_MOST_HASHES_BYTES)))
        paths = {name: folder / name for name in hashes if _is_within(name)}
        return {
            name
            for name, path in paths.items()
            if path.is_file() and path.resolve() == path and hash_file(path) == hashes[name]
        }
    except (OSError, ValueError, TypeError, RecursionError):
        return set()


def _holds_only_a_result(folder: Path) -> bool:
    return folder.is_dir() and _holds_only(folder, _unedited(folder))


def _holds_only(folder: Path, names: set[str]) -> bool:
    """Say whether a folder has nothing but these files, and what Python made of load.py."""
    known = {folder / name for name in (*names, HASHES)}
    known |= {parent for path in known for parent in path.parents}
    if LOADER in names:
        known |= {folder / "__pycache__", *folder.glob("__pycache__/load.*.pyc")}
    return all(path in known for path in folder.rglob("*"))


def _can_be_renamed(folder: Path) -> bool:
    is_in_use = Path.cwd().is_relative_to(folder) or os.path.ismount(folder)
    return not is_in_use and os.access(folder.parent, os.W_OK)
