"""Sends a scenario's local files to a worker, unless its cache has them."""

import functools
import os
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from backbench.cluster import station
from backbench.cluster.link import Link
from backbench.measure.worker import Limits
from backbench.models import native_reader, sources
from backbench.models.cache import Cache, content_key
from backbench.npu import config
from backbench.scenario import paths, samples
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.selection import Selection

_CHUNK_BYTES = 4 * 2**20  # each passes through the scheduler's memory


@dataclass(frozen=True)
class _Bundle:
    """A model with its weights, a folder of samples, or one file."""

    root: Path
    hashes: dict[str, str]
    entry: str
    """What the scenario names, within the bundle."""


class Shipper:
    def __init__(self, activity: Callable[[str], None]) -> None:
        self._activity = activity
        self._bundle = functools.cache(_bundle)

    def order(
        self, link: Link, scenarios: list[LoadedScenario], selection: Selection, limits: Limits
    ) -> station.Order:
        send = functools.cache(functools.partial(self._send, link))
        moved = [paths.moved(one, send) for one in scenarios]
        if selection.quant_config:
            there = send("quant_config", Path(selection.quant_config).absolute())
            selection = selection.model_copy(update={"quant_config": there})
        return station.Order(selection, limits, [(m.name, m.scenario, m.origin) for m in moved])

    def _send(self, link: Link, key: str, path: Path) -> str:
        bundle, upload = self._bundle(key, path), uuid.uuid4().hex
        digest = content_key(bundle.hashes)
        if not link.call(station.holds, digest):
            self._activity(f"sending {path.name} to {link.address}")
            for pieces in _chunks(bundle):
                link.call(station.receive, upload, pieces)
        folder = link.call(station.keep, digest, upload, path.name, bundle.hashes)
        return f"{folder}/{bundle.entry}"


def _bundle(key: str, path: Path) -> _Bundle:
    files = [path]
    if key in ("data", "calibration"):
        files = samples.files(path)
    elif key == "model" and path.suffix.casefold() in native_reader.FORMATS:
        files = sources.files_of(path)
    elif key == "model":
        files = list(sources.open_model(str(path), path.parent, Cache()).files)
    elif key == "quant_config" and (included := config.read(path).included):
        files.append(Path(os.path.normpath(included)))
    is_named = key not in ("data", "calibration")  # a folder of samples is the same by any name
    root = Path(os.path.commonpath([path.parent, *files])) if is_named else path
    hashes = {file.relative_to(root).as_posix(): sources.hash_files([file]) for file in files}
    return _Bundle(root, hashes, path.relative_to(root).as_posix())


def _chunks(bundle: _Bundle) -> Iterator[list[tuple[str, bytes]]]:
    """Small files travel together."""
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
