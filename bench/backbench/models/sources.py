"""Turns a scenario's `model` into a Model: a path, a hub address or a built-in workload."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.models import hub, onnx_reader, openvino_reader, weights, workloads
from backbench.models.cache import Cache, content_key
from backbench.models.model import Model

SUFFIXES = (".onnx", ".xml")
_LFS_POINTER = b"version https://git-lfs"
# The graph's bytes don't show how its weights are drawn. Raise this when that changes.
_WORKLOAD_WEIGHTS = 1


def is_builtin(source: str) -> bool:
    return source.casefold().startswith(workloads.PREFIX)


def is_on_hub(source: str) -> bool:
    return source.casefold().startswith(hub.PREFIX)


def open_model(source: str, folder: Path, cache: Cache) -> Model:
    """`folder` is what a relative path starts from."""
    if is_builtin(source):
        outline = workloads.build(source).outline()
        graph_hash = hashlib.sha256(outline.SerializeToString(deterministic=True)).hexdigest()
        size_bytes = sum(map(weights.byte_size, outline.graph.initializer))
        digest = content_key(graph_hash, _WORKLOAD_WEIGHTS)
        return onnx_reader.describe(outline, source, None, digest, size_bytes)

    on_hub = is_on_hub(source)
    path = hub.fetch(source, cache) if on_hub else (folder / Path(source).expanduser()).absolute()
    _check_file(path, "the model", 1)
    if path.suffix.casefold() == ".xml":
        binary = path.with_suffix(".bin")
        if on_hub:
            hub.fetch(source, cache, binary.name)
        files = [path, binary] if binary.exists() else [path]
        _check_file(files[-1], "the model's weights", 0)
        return openvino_reader.describe(path, source, hash_files(files), _size(files))

    if path.suffix.casefold() in (".pt", ".pth", ".pkl", ".safetensors", ".bin", ".tflite", ".h5"):
        raise BackbenchError(f"{path}: expected an ONNX model or an OpenVINO IR (.xml)")
    model = onnx_reader.parse(path)
    files = [path]
    for location, least_bytes in onnx_reader.external_files(model, path).items():
        if on_hub:
            hub.fetch(source, cache, location)
        files.append(path.parent / location)
        _check_file(files[-1], f"the external data of {path.name}", least_bytes)
    try:
        return onnx_reader.describe(model, source, path, hash_files(files), _size(files))
    except (IndexError, KeyError, ValueError) as error:
        raise BackbenchError(f"{path}: the model is corrupt ({error!r})") from error


def hash_files(paths: Iterable[Path]) -> str:
    """One file's SHA-256, or a hash of several files' hashes."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests[0] if len(digests) == 1 else content_key(*digests)


def _size(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def _check_file(path: Path, role: str, least_bytes: int) -> None:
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
