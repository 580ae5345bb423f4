"""Real samples: folders of .npz files, one per sample, keyed by input name."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from backbench.errors import BackbenchError, suggest
from backbench.models.cache import content_key
from backbench.models.model import Model, ModelInput
from backbench_runners.protocol import Tensors

MAX_SAMPLE_BYTES = 8 * 2**30
_MAX_FILES = 100_000


@dataclass(frozen=True)
class SampleFile:
    path: Path
    shapes: dict[str, tuple[int, ...]]
    checksum: str
    """Of the arrays alone, so that a copy under another name is known for one."""


def scan(folder: Path, model: Model) -> list[SampleFile]:
    """Read the files' headers, and none of their data."""
    return [_scan_file(path, model) for path in files(folder)]


def files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise BackbenchError(f"{folder}: no such folder; expected one with .npz samples")
    paths = [p for p in folder.iterdir() if p.suffix.casefold() == ".npz" and p.name[0] != "."]
    if not 1 <= len(paths) <= _MAX_FILES:
        raise BackbenchError(f"{folder}: found {len(paths)} .npz files; expected 1 to {_MAX_FILES}")
    return sorted(paths)


def read(sample: SampleFile, model: Model) -> Tensors:
    with _reading(sample.path), np.load(sample.path, allow_pickle=False) as archive:
        return {
            one.name: _convert(archive[one.name], one, sample.path)
            for one in model.inputs
            if one.name in sample.shapes
        }


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise BackbenchError(f"{path}: not a readable .npz file ({error})") from error


def _scan_file(path: Path, model: Model) -> SampleFile:
    names = [one.name for one in model.inputs]
    shapes, checksums, size_bytes = {}, {}, 0
    with _reading(path), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name not in names and name in model.outputs:  # as --save-outputs writes them
                continue
            if name not in names:
                raise BackbenchError(
                    f"{path}: the model has no input {name!r}; {suggest(name, names)}"
                )
            with archive.open(member) as file:
                first = npy.read_magic(file) == (1, 0)
                read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                shapes[name], _, dtype = read_header(file)
            if dtype.kind not in "biuf":
                raise BackbenchError(f"{path}: {name!r} holds {dtype}; expected numbers")
            checksums[name] = member.CRC, member.file_size
            size_bytes += math.prod(shapes[name]) * dtype.itemsize
    if size_bytes > MAX_SAMPLE_BYTES:
        raise BackbenchError(f"{path}: a sample holds at most {MAX_SAMPLE_BYTES >> 30} GiB")
    return SampleFile(path, shapes, content_key(checksums))


def _convert(values: NDArray[Any], one: ModelInput, path: Path) -> NDArray[Any]:
    """Floats may lose bits on the way to the model's type. No other value may change."""
    where = f"{path}: {one.name!r}"
    if np.isnan(values).any():
        raise BackbenchError(f"{where} holds NaN")
    with np.errstate(all="ignore"):
        converted = values.astype(one.dtype, order="C")
    if values.dtype.kind == one.dtype.kind == "f":
        intact = np.array_equal(np.isfinite(converted), np.isfinite(values))
    else:
        intact = np.array_equal(converted, values)
    if not intact:
        raise BackbenchError(
            f"{where} has {values.dtype} values that don't fit the model's {one.dtype}"
        )
    rows = one.table_size
    if rows and converted.size and not -rows <= int(converted.min()) <= int(converted.max()) < rows:
        worst = converted.max() if converted.max() >= rows else converted.min()
        raise BackbenchError(f"{where} has the index {worst}, but its table has {rows} rows")
    return converted
