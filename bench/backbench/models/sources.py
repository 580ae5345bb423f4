"""Turns a scenario's `model` into a Model: a path, a hub address or a built-in workload."""

import dataclasses
import hashlib
from collections.abc import Iterable
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.models import hub, native_reader, onnx_reader, openvino_reader, weights, workloads
from backbench.models.cache import Cache, content_key
from backbench.models.model import Model

SUFFIXES = (".onnx", ".xml", *native_reader.FORMATS)
_LFS_POINTER = b"version https://git-lfs"
# The graph's bytes don't show how its weights are drawn. Raise this when that changes.
_WORKLOAD_WEIGHTS = 1


def is_builtin(source: str) -> bool:
    return source.casefold().startswith(workloads.PREFIX)


def is_on_hub(source: str) -> bool:
    return source.casefold().startswith(hub.PREFIX)


def open_model(
    source: str, folder: Path, cache: Cache, describe: native_reader.Describe | None = None
) -> Model:
    """`folder` is what a relative path starts from."""
    if is_builtin(source):
        outline = workloads.build(source).outline()
        graph_hash = hashlib.sha256(outline.SerializeToString(deterministic=True)).hexdigest()
        size_bytes = sum(map(weights.byte_size, outline.graph.initializer))
        digest = content_key(graph_hash, _WORKLOAD_WEIGHTS)
        return onnx_reader.describe(outline, source, None, digest, size_bytes)

    on_hub = is_on_hub(source)
    path = hub.fetch(source, cache) if on_hub else (folder / Path(source).expanduser()).absolute()
    if path.suffix.casefold() in native_reader.FORMATS:
        files = files_of(path)
        for file in files:
            check_file(file, "the model", int(file == path))
        found = native_reader.read(path, source, hash_files(files), _size(files), describe)
        return dataclasses.replace(found, files=tuple(files))

    check_file(path, "the model", 1)
    if path.suffix.casefold() == ".xml":
        binary = path.with_suffix(".bin")
        if on_hub:
            hub.fetch(source, cache, binary.name)
        files = [path, binary] if binary.exists() else [path]
        check_file(files[-1], "the model's weights", 0)
        found = openvino_reader.describe(path, source, hash_files(files), _size(files))
        return dataclasses.replace(found, files=tuple(files))

    if path.suffix.casefold() in (".pt", ".pth", ".pkl", ".safetensors", ".bin", ".tflite", ".h5"):
        raise BackbenchError(f"{path}: expected a model that ends in {', '.join(SUFFIXES)}")
    model = onnx_reader.parse(path)
    files = [path]
    for location, least_bytes in onnx_reader.external_files(model, path).items():
        if on_hub:
            hub.fetch(source, cache, location)
        files.append(path.parent / location)
        check_file(files[-1], f"the external data of {path.name}", least_bytes)
    try:
        found = onnx_reader.describe(model, source, path, hash_files(files), _size(files))
    except (IndexError, KeyError, ValueError) as error:
        raise BackbenchError(f"{path}: the model is corrupt ({error!r})") from error
    return dataclasses.replace(found, files=tuple(files))


def files_of(path: Path) -> list[Path]:
    """A Core ML model is a folder. The files that Finder leaves in it are no part of it."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("[!.]*") if file.is_file()) or [path]


def hash_files(paths: Iterable[Path]) -> str:
    """One file's SHA-256, or a hash of several files' hashes."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests[0] if len(digests) == 1 else content_key(*digests)


def _size(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def check_file(path: Path, role: str, least_bytes: int) -> None:
    if not path.is_file():
        raise BackbenchError(
            f"{path}: {'not a file' if path.exists() else 'no such file'} ({role})"
        )
    with path.open("rb") as file:
        if _LFS_POINTER in file.read(64):
            raise BackbenchError(f"{path}: a Git LFS pointer, not {role}; run `git lfs pull`")
    size = path.stat().st_size
    if size < least_bytes:
        found = f"cut off at {size} of {least_bytes} bytes" if size else "empty"
        raise BackbenchError(f"{path}: the file is {found} ({role})")
