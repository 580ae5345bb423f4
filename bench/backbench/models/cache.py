"""The cache of prepared models and reference outputs, keyed by content and shared between runs."""

import contextlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from backbench.errors import BackbenchError
from backbench.files import content_key, hash_file, remove_lock, write_json
from backbench.models import fingerprints
from backbench.models.fingerprints import Fingerprint

_MANIFEST = "entry.json"
_GATE = "gate"  # the lock under which runs are counted
_SPARE_BYTES = 16 * 2**20
_LEAST_REMEMBERED_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Entry:
    kind: str
    """What kind of thing it holds."""
    label: str
    """What it was made from."""
    size_bytes: int
    """Its size on disk."""
    path: Path
    """Its folder."""


class Cache:
    """A cache that keeps to subfolders of its own, so that `clear` is safe under any root."""

    def __init__(self, root: Path | None = None) -> None:
        default = os.environ.get("BACKBENCH_CACHE") or platformdirs.user_cache_dir("backbench")
        self.root = (root or Path(default)).expanduser().absolute()
        self._entries = self.root / "backbench-entries"
        self._runs = self.root / "backbench-runs"

    def has(self, kind: str, key: str) -> bool:
        """Say whether the entry is there, and every file has the content that was written."""
        path = self._path(kind, key)
        manifest = _manifest(path)
        try:
            if not isinstance(stored := manifest.get("contents"), dict):
                return self._adopt(path, manifest)
            if stored.keys() != _stamps(path).keys():
                return False
            known = {name: fingerprints.parse(one) for name, one in stored.items()}
            found = {name: fingerprints.take(path / name, one) for name, one in known.items()}
            if any(not one or one.sha256 != found[name].sha256 for name, one in known.items()):
                return False
            if found != known:  # touched or copied, as when CI restores a cache
                self._remember(path / _MANIFEST, manifest | _contents(path, found))
        except OSError:  # unreadable, or being replaced by another process
            return False
        return True

    def get(self, kind: str, key: str, label: str, build: Callable[[Path], object]) -> Path:
        """Return the entry's folder, building it first if need be. One process builds at a time."""
        path = self._path(kind, key)
        with FileLock(path.with_suffix(".lock")):  # which makes the folders above it
            if not self.has(kind, key):
                shutil.rmtree(path, ignore_errors=True)
                if path.exists():  # Windows removes no file that is open or mapped
                    problem = "this entry is damaged, and can't be removed"
                    raise BackbenchError(f"{path}: {problem}; end any program that uses it")
                path.mkdir()
                try:
                    build(path)
                    # Written last: an entry without it is unfinished.
                    write_json(path / _MANIFEST, {"label": label} | _contents(path, {}))
                except BaseException:
                    shutil.rmtree(path, ignore_errors=True)
                    raise
        return path

    def newest(self, kind: str, key_prefix: str) -> Path | None:
        """Return the folder of the latest whole entry whose key starts with the prefix."""
        paths = self._entries.glob(f"{kind}-{key_prefix}*")
        whole = [p for p in paths if p.is_dir() and self.has(kind, p.name.rpartition("-")[2])]
        return max(whole, key=lambda path: path.stat().st_mtime_ns, default=None)

    def folder(self, kind: str, key: str, label: str) -> Path:
        """Return the folder of an entry whose contents another library looks after."""
        path = self._path(kind, key)
        write_json(path / _MANIFEST, {"label": label})
        return path

    def digest(self, path: Path) -> str:
        """Return the SHA-256 of a user's file. A large one is hashed again only after a change."""
        # Windows' st_ctime is the time of creation, which doesn't show a change.
        if sys.platform == "win32" or path.stat().st_size < _LEAST_REMEMBERED_BYTES:
            return hash_file(path)
        note = self._path("digest", content_key(path.resolve())).with_suffix(".json")
        known = fingerprints.parse(_read_table(note).get("content"))
        if (found := fingerprints.take(path, known)) != known:
            self._remember(note, {"content": found})
        return found.sha256

    def files(self, folder: Path) -> list[Path]:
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
        with FileLock(self._runs / _GATE):
            if self._remove_ended_runs():
                raise BackbenchError(f"{self.root}: a run is using the cache; clear it afterwards")
            freed = sum(entry.size_bytes for entry in self.entries())
            if self._entries.exists():
                shutil.rmtree(self._entries)
        return freed

    @contextlib.contextmanager
    def lease(self) -> Iterator[Path]:
        """Block `clear` for the length of a run, and give the run a scratch folder."""
        scratch = self._runs / uuid.uuid4().hex[-12:]  # short, since Windows limits a path
        lock = FileLock(scratch.with_suffix(".lock"))
        with FileLock(self._runs / _GATE):
            self._remove_ended_runs()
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

    def _adopt(self, path: Path, manifest: dict[str, Any]) -> bool:
        """Hash an entry that lists only sizes and times, if no file has changed since the list."""
        if manifest.get("files") != (stamps := _stamps(path)):
            return False
        listed_ns = (path / _MANIFEST).stat().st_mtime_ns
        if any((path / name).stat().st_ctime_ns > listed_ns for name in stamps):
            return False
        self._remember(path / _MANIFEST, manifest | _contents(path, {}))
        return True

    def _remember(self, path: Path, document: dict[str, Any]) -> None:
        """Replace a file in one step. Failing costs only the time to hash again."""
        draft = self._entries / f"{uuid.uuid4().hex}.part"
        with contextlib.suppress(OSError):
            try:
                write_json(draft, document)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _remove_ended_runs(self) -> bool:
        """Remove what ended runs left behind, and say whether any run is still going."""
        busy = False
        for name in {path.stem for path in self._runs.iterdir()} - {_GATE}:
            lock_file = self._runs / f"{name}.lock"
            try:
                with FileLock(lock_file, timeout=0):
                    shutil.rmtree(self._runs / name, ignore_errors=True)
                remove_lock(lock_file)
            except Timeout:
                busy = True
        return busy


def _stamps(folder: Path) -> dict[str, list[int]]:
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / _MANIFEST)
    return {
        path.relative_to(folder).as_posix(): [path.stat().st_size, path.stat().st_mtime_ns]
        for path in files
    }


def _contents(folder: Path, taken: dict[str, Fingerprint]) -> dict[str, Any]:
    """Describe an entry's files. An older backbench that shares the cache goes by `files`."""
    stamps = _stamps(folder)
    contents = taken or {name: fingerprints.take(folder / name) for name in stamps}
    return {"files": stamps, "contents": contents}


def _manifest(folder: Path) -> dict[str, Any]:
    return _read_table(folder / _MANIFEST)


def _read_table(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
