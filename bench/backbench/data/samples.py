"""Reads a folder of .npz files, each of which holds one sample's arrays by input name."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from backbench import file_kinds
from backbench.data.input_aliases import by_own_name
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.tensors import ModelInput
from backbench.validation import check_names
from backbench_runners.output_parts import owner
from backbench_runners.protocol import Tensors

MAX_SAMPLE_BYTES = 8 * 2**30
_MAX_FILES = 100_000
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it checks only after unpacking the header
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_BAD_HEADER = (ValueError, SyntaxError, tokenize.TokenError)


@dataclass(frozen=True)
class SampleFile:
    path: Path
    shapes: dict[str, tuple[int, ...]]
    checksum: str
    """The checksum of the arrays alone, so that a copy under another name has the same."""


def scan(folder: Path, inputs: Sequence[ModelInput], outputs: Sequence[str]) -> list[SampleFile]:
    """Read the files' headers, and none of their data."""
    return [_scan_file(path, inputs, outputs) for path in list_files(folder)]


def list_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise BackbenchError(f"{folder}: no such folder; expected one with .npz samples")
    paths = [p for p in folder.iterdir() if p.suffix.casefold() == ".npz" and p.name[0] != "."]
    if not 1 <= len(paths) <= _MAX_FILES:
        raise BackbenchError(f"{folder}: found {len(paths)} .npz files; expected 1 to {_MAX_FILES}")
    return sorted(paths)


def read(sample: SampleFile, inputs: Sequence[ModelInput]) -> Tensors:
    with _reading(sample.path), np.load(sample.path, allow_pickle=False) as archive:
        stored = by_own_name({name: name for name in archive}, inputs, str(sample.path))
        return {
            wanted.name: _convert(archive[stored[wanted.name]], wanted, sample.path)
            for wanted in inputs
            if wanted.name in sample.shapes
        }


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_BAD_ARCHIVE, *_BAD_HEADER) as error:
        problem = f"not a readable .npz file ({str(error)[:200]})"
        kind = file_kinds.by_content(path)
        if kind and ".npz" not in kind.suffixes and ".zip" not in kind.suffixes:
            problem = f"not an .npz file, but {kind.noun}; {kind.advise(path)}"
        raise BackbenchError(f"{path}: {problem}") from error


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    is_first_version = npy.read_magic(file) == (1, 0)
    if int.from_bytes(file.read(2 if is_first_version else 4), "little") > _MAX_HEADER_BYTES:
        raise ValueError(f"an array's header holds at most {_MAX_HEADER_BYTES:,} bytes")
    file.seek(npy.MAGIC_LEN)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        shape, _, dtype = read_header(file)
    except MemoryError as error:  # how Python's parser reports its own limit
        raise ValueError("an array's header is nested too deeply") from error
    if min(shape, default=0) < 0:
        raise ValueError(f"an array has the shape {shape}")
    return shape, dtype


def _scan_file(path: Path, inputs: Sequence[ModelInput], outputs: Sequence[str]) -> SampleFile:
    names = [name for wanted in inputs for name in (wanted.name, *wanted.aliases)]
    shapes, checksums, size_bytes = {}, {}, 0
    with _reading(path), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name not in names and owner(name, outputs):  # as --save-outputs writes them
                continue
            check_names([name], names, f"{path}: the model has no input")
            with archive.open(member) as file:
                shapes[name], dtype = _read_header(file)
            if dtype.kind not in "biuf":
                raise BackbenchError(f"{path}: {name!r} holds {dtype}; expected numbers")
            checksums[name] = member.CRC, member.file_size
            size_bytes += math.prod(shapes[name]) * dtype.itemsize
    if size_bytes > MAX_SAMPLE_BYTES:
        raise BackbenchError(f"{path}: a sample holds at most {MAX_SAMPLE_BYTES >> 30} GiB")
    checksum = content_key(by_own_name(checksums, inputs, str(path)))
    return SampleFile(path, by_own_name(shapes, inputs, str(path)), checksum)


def _convert(values: NDArray[Any], wanted: ModelInput, path: Path) -> NDArray[Any]:
    """Convert values to the model's type. Floats may lose bits, but no other value may change."""
    where = f"{path}: {wanted.name!r}"
    if np.isnan(values).any():
        raise BackbenchError(f"{where} holds NaN")
    with np.errstate(all="ignore"):
        converted = values.astype(wanted.dtype, order="C")
    if values.dtype.kind == wanted.dtype.kind == "f":
        intact = np.array_equal(np.isfinite(converted), np.isfinite(values))
    else:
        intact = np.array_equal(converted, values)
    if not intact:
        problem = f"has {values.dtype} values that don't fit the model's {wanted.dtype}"
        raise BackbenchError(f"{where} {problem}")
    rows = wanted.table_size
    if rows and converted.size and not -rows <= int(converted.min()) <= int(converted.max()) < rows:
        worst = converted.max() if converted.max() >= rows else converted.min()
        raise BackbenchError(f"{where} has the index {worst}, but its table has {rows} rows")
    return converted
