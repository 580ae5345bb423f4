"""Hashes files and values, and writes files so that a failure names its path."""

import contextlib
import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from backbench.errors import BackbenchError

_RETRIES_S = (0.01, 0.05, 0.2, 0.5, 1.0)
_WINDOWS_DEVICE = r"con|prn|aux|nul|(com|lpt)[0-9¹²³]"


def content_key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(paths: Iterable[Path], hash_one: Callable[[Path], str] = hash_file) -> str:
    """Return one file's SHA-256, or a hash of several files' hashes."""
    digests = list(map(hash_one, paths))
    return digests[0] if len(digests) == 1 else content_key(*digests)


def files_of(path: Path) -> list[Path]:
    """List a model's files. It may be a folder, in which Finder leaves hidden files."""
    if not path.is_dir():
        return [path]
    return in_order(file for file in path.rglob("[!.]*") if file.is_file()) or [path]


def in_order(paths: Iterable[Path]) -> list[Path]:
    """Sort paths alike on every system. Windows' own order ignores letter case."""
    return sorted(paths, key=lambda path: path.parts)


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """Give each name a folder's name that Windows allows, and that differs by more than case."""
    found: dict[str, str] = {}
    for name in names:
        taken, folder = {one.casefold() for one in found.values()}, name
        while folder.casefold() in taken or re.fullmatch(_WINDOWS_DEVICE, folder.casefold()):
            folder += "_"
        found[name] = folder
    return found


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder, in place of any file that has that name.

    Windows refuses while either is open, and a virus scanner opens each new file for a moment.
    """
    for wait_s in _RETRIES_S if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(wait_s)
    source.replace(target)


def remove_lock(path: Path) -> None:
    """Remove a released lock's file. Windows refuses if another process is trying to take it."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        path.unlink()


def check_file(path: Path, role: str, least_bytes: int) -> None:
    if not path.is_file():
        found = "not a file" if path.exists() else "no such file"
        raise BackbenchError(f"{path}: {found} ({role})")
    with path.open("rb") as file:
        if b"version https://git-lfs" in file.read(64):
            raise BackbenchError(f"{path}: a Git LFS pointer, not {role}; run `git lfs pull`")
    size = path.stat().st_size
    if size < least_bytes:
        found = f"cut off at {size} of {least_bytes} bytes" if size else "empty"
        raise BackbenchError(f"{path}: the file is {found} ({role})")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add the path to an OSError from a failed write, which doesn't name the file itself."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def require_writable(*folders: Path | None) -> None:
    """Refuse, before the long work, a folder that could not be written after it."""
    for folder in filter(None, folders):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise BackbenchError(f"{nearest}: found a file; expected a folder")
        if not os.access(nearest, os.W_OK):
            raise BackbenchError(f"{nearest}: the folder can't be written to")


def write_text(path: Path, text: str, mode: str = "w") -> None:
    """Write UTF-8 with Unix line ends, and make the folder if it is missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path), path.open(mode, encoding="utf-8", newline="\n") as file:
        file.write(text)


def write_json(path: Path, document: object, indent: int | None = None) -> None:
    write_text(path, json.dumps(document, indent=indent, allow_nan=False) + "\n")
