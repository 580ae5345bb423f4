"""The cache of prepared models and reference outputs, keyed by content and shared between runs."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from backbench.errors import BackbenchError

_MANIFEST = "entry.json"
_SPARE_BYTES = 16 * 2**20


def content_key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


@dataclass(frozen=True)
class Entry:
    kind: str
    label: str
    size_bytes: int
    path: Path


class Cache:
    """Everything lives in subfolders of its own, so `clear` is safe wherever the root points."""

    def __init__(self, root: Path | None = None) -> None:
        default = os.environ.get("BACKBENCH_CACHE") or platformdirs.user_cache_dir("backbench")
        self.root = (root or Path(default)).expanduser().absolute()
        self._entries = self.root / "backbench-entries"
        self._runs = self.root / "backbench-runs"

    def has(self, kind: str, key: str) -> bool:
        """Whether the entry is there, with every file as it was written."""
        path = self._path(kind, key)
        return _manifest(path).get("files") == _stamps(path)

    def get(self, kind: str, key: str, label: str, build: Callable[[Path], object]) -> Path:
        """Return the entry's folder, building it first if need be. One process builds at a time."""
        path = self._path(kind, key)
        self._entries.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not self.has(kind, key):
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                try:
                    build(path)
                    # Written last: an entry without it is unfinished.
                    _write_manifest(path, label=label, files=_stamps(path))
                except BaseException:
                    shutil.rmtree(path, ignore_errors=True)
                    raise
        return path

    def folder(self, kind: str, key: str, label: str) -> Path:
        """An entry whose contents another library looks after."""
        path = self._path(kind, key)
        path.mkdir(parents=True, exist_ok=True)
        _write_manifest(path, label=label)
        return path

    def files(self, folder: Path) -> list[Path]:
        """What an entry holds."""
        return [folder / name for name in _stamps(folder)]

    def entries(self) -> list[Entry]:
        return [
            Entry(
                kind=path.name.rpartition("-")[0],
                label=_manifest(path).get("label", "(unfinished)"),
                size_bytes=sum(size for size, _ in _stamps(path).values()),
                path=path,
            )
            for path in sorted(self._entries.glob("*"))
            if path.is_dir()
        ]

    def clear(self) -> int:
        """Remove every entry, and return the bytes freed."""
        with self._gate():
            if self._sweep():
                raise BackbenchError(f"{self.root}: a run is using the cache; clear it afterwards")
            freed = sum(entry.size_bytes for entry in self.entries())
            if self._entries.exists():
                shutil.rmtree(self._entries)
        return freed

    @contextlib.contextmanager
    def lease(self) -> Iterator[Path]:
        """Keep `clear` away for the length of a run, and give the run a scratch folder."""
        scratch = self._runs / uuid.uuid4().hex
        lock = FileLock(scratch.with_suffix(".lock"))
        with self._gate():
            self._sweep()
            lock.acquire()
            scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            lock.release()

    def require_space(self, needed_bytes: int) -> None:
        free_bytes = shutil.disk_usage(self.root).free
        if free_bytes < needed_bytes + _SPARE_BYTES:
            raise BackbenchError(
                f"{self.root}: the disk is too full: this run needs about "
                f"{(needed_bytes + _SPARE_BYTES) >> 20} MiB there, and {free_bytes >> 20} MiB are "
                "free; free some space, or point BACKBENCH_CACHE at another disk"
            )

    def _path(self, kind: str, key: str) -> Path:
        return self._entries / f"{kind}-{key[:24]}"

    def _gate(self) -> FileLock:
        self._runs.mkdir(parents=True, exist_ok=True)
        return FileLock(self._runs / "gate")

    def _sweep(self) -> bool:
        """Remove what ended runs left behind, and say whether any run is still going."""
        busy = False
        for name in {path.stem for path in self._runs.iterdir()} - {"gate"}:
            lock_file = self._runs / f"{name}.lock"
            try:
                with FileLock(lock_file, timeout=0):
                    shutil.rmtree(self._runs / name, ignore_errors=True)
                lock_file.unlink(missing_ok=True)
            except Timeout:
                busy = True
        return busy


def _stamps(folder: Path) -> dict[str, list[int]]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != _MANIFEST)
    return {
        path.relative_to(folder).as_posix(): [path.stat().st_size, path.stat().st_mtime_ns]
        for path in files
    }


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _write_manifest(folder: Path, **content: Any) -> None:
    (folder / _MANIFEST).write_text(json.dumps(content), encoding="utf-8")
