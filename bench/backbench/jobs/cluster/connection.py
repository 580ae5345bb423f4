"""Sends files and tasks to one Dask worker, and notices when the worker is lost."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from distributed import Client, KilledWorker

from backbench.backends.catalog import installed
from backbench.data import datasets, samples
from backbench.errors import BackbenchError
from backbench.files import content_key, hash_files
from backbench.jobs.cluster import tasks
from backbench.models import decoder_files, sources
from backbench.models.cache import Cache
from backbench.models.model_folders import local_folder

POLL_S = 1.0
DECODER_KEY = "decoder"
"""In place of the key `model`, for one that generates: it may need the files beside it."""
_DATA_KEYS = ("data", "calibration")
_CHUNK_BYTES = 4 * 2**20  # each passes through the scheduler's memory
_T = TypeVar("_T")
_P = ParamSpec("_P")


class WorkerLostError(Exception):
    pass


@dataclass(frozen=True)
class Bundle:
    """A model with its weights, a folder of samples, or one file."""

    path: Path
    """What the scenario names."""
    root: Path
    hashes: dict[str, str]


@dataclass(frozen=True)
class Connection:
    client: Client
    address: str

    def start(self, work: Callable[_P, _T], *arguments: _P.args, **named: _P.kwargs) -> "Task[_T]":
        task = tasks.run_exclusively, partial(work, *arguments, **named)
        return Task(self, self.client.submit(*task, workers=[self.address], pure=False))

    def send(self, bundle: Bundle, activity: Callable[[str], None]) -> str:
        """Send files, unless the worker's cache has them. Return `bundle.path` as it is there."""
        digest, upload, label = content_key(bundle.hashes), uuid.uuid4().hex, bundle.path.name
        if not self.start(tasks.has_upload, digest).result():
            activity(f"sending {label} to {self.address}")
            for pieces in _chunks(bundle):
                self.start(tasks.receive, upload, pieces).result()
        folder = self.start(tasks.finish_upload, digest, upload, label, bundle.hashes).result()
        return f"{folder}/{bundle.path.relative_to(bundle.root).as_posix()}"

    @property
    def is_alive(self) -> bool:
        try:
            return self.client.status == "running" and self.address in self.client.nthreads()
        except OSError:
            return False


@dataclass(frozen=True)
class Task(Generic[_T]):
    connection: Connection
    future: Any

    @property
    def has_ended(self) -> bool:
        """Whether the task is done or its worker is gone. Dask would wait for a lost worker."""
        return bool(self.future.done()) or not self.connection.is_alive

    def result(self) -> _T:
        while True:
            try:
                with contextlib.suppress(TimeoutError):
                    found: _T = self.future.result(POLL_S)
                    return found
            except BackbenchError:
                raise
            except KilledWorker as error:
                raise WorkerLostError("the worker died") from error
            except Exception as error:  # whatever a worker or the network raises is not ours
                raise WorkerLostError(f"{type(error).__name__}: {error}") from error
            if not self.connection.is_alive:
                with contextlib.suppress(Exception):
                    self.future.cancel()
                raise WorkerLostError("the worker is gone")


def bundle_of(key: str, path: Path) -> Bundle:
    """Gather the files that go with the path of a scenario's key."""
    if key in _DATA_KEYS and not datasets.is_raw(path):
        files, root = samples.list_files(path), path  # such a folder is the same by any name
    else:
        files = [Path(os.path.normpath(file)) for file in _files_of(key, path)]
        root = Path(os.path.commonpath([path.parent, *files]))
    hashes = {file.relative_to(root).as_posix(): hash_files([file]) for file in files}
    return Bundle(path, root, hashes)


def _files_of(key: str, path: Path) -> list[Path]:
    if key in _DATA_KEYS:
        if not (files := datasets.files_of(path)):
            raise BackbenchError(f"{path}: found no samples")
        return files
    if key == "model":
        return sources.files_to_copy(path, Cache(), installed().formats)
    if key == DECODER_KEY:
        return decoder_files.files_to_copy(path, Cache(), installed().formats)
    if key == "processor":
        folder = local_folder(sources.config_folder(str(path), path.parent, Cache()))
        return [*map(folder.fetch, folder.config_files), *([path] if path.is_file() else [])]
    owners = [backend for backend in installed().backends.values() if key in backend.path_options]
    return [path, *(file for owner in owners for file in owner.included_files(key, path))]


def _chunks(bundle: Bundle) -> Iterator[list[tuple[str, bytes]]]:
    """Cut large files into chunks, and put small ones together."""
    pieces: list[tuple[str, bytes]] = []
    for name in bundle.hashes:
        pieces.append((name, b""))
        with (bundle.root / name).open("rb") as file:
            while data := file.read(_CHUNK_BYTES - sum(len(data) for _, data in pieces)):
                pieces.append((name, data))
                if sum(len(data) for _, data in pieces) == _CHUNK_BYTES:
                    yield pieces
                    pieces = []
    yield pieces
