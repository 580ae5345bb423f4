"""Tells a file's kind, and hands it to its reader. Each is imported late, for a quick start."""

import re
from pathlib import Path

from backbench.errors import BackbenchError, suggest
from backbench.inspection.records import MAX_TEXT_MIB, Inspection
from backbench.scenario.selection import Selection
from backbench.validation import read_text

_EXPECTED = (
    "ONNX, an OpenVINO IR, a Core ML model or its MIL text, a Paddle shape-range file, "
    "trtexec's shape flags, or a quant_config"
)
_OPAQUE = (".engine", ".plan", ".trt", ".bin", ".pt", ".pth", ".pkl", ".safetensors", ".npz", ".h5")
_FLAGS = re.compile(r"--(min|opt|max)?shapes[= ]", re.I)


def read(source: str, inputs: list[str], selection: Selection) -> Inspection:
    """`inputs` picks some, or names them where the file doesn't mark them."""
    path = Path(source).expanduser()
    suffix = path.suffix.casefold()
    if _FLAGS.search(source):
        from backbench.inspection import shape_flags

        found = shape_flags.read(source, "the flags")
    elif suffix == ".onnx" or source.casefold().startswith(("builtin:", "hf://")):
        from backbench.inspection import onnx_file

        return _picked(onnx_file.read(source, selection), inputs, source)
    else:
        found = _read_path(path, suffix, inputs)
    if selection.dims or selection.shapes:
        raise BackbenchError(f"{source}: --dim and --shape count the GMAC of ONNX models alone")
    return _picked(found, inputs, source)


def _read_path(path: Path, suffix: str, inputs: list[str]) -> Inspection:
    if not path.exists():
        raise BackbenchError(f"{path}: no such file")
    if suffix in (".mlpackage", ".mlmodelc", ".mlmodel"):
        from backbench.inspection import core_ml

        return core_ml.read(path)
    if suffix in _OPAQUE or not path.is_file():
        raise BackbenchError(f"{path}: expected {_EXPECTED}")
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise BackbenchError(f"{path}: a Git LFS pointer; run `git lfs pull`")
    if suffix == ".xml":
        from backbench.inspection import openvino_ir

        return openvino_ir.read(path)
    if suffix in (".json", ".jsonc", ".yaml", ".yml"):
        from backbench.inspection import quant_config

        return quant_config.read(path)
    text = read_text(path, "a text file", MAX_TEXT_MIB)
    if re.match(r"\s*program\s*\(", text):
        from backbench.inspection import mil_program, mil_text

        return mil_program.inspect(mil_text.parse(text, path), "mil")
    if re.search(r"^\s*shape_range_info\b", text[:10_000], re.M):
        from backbench.inspection import shape_ranges

        return shape_ranges.read(text, path, inputs)
    if _FLAGS.search(text):
        from backbench.inspection import shape_flags

        return shape_flags.read(text, str(path))
    found = "an empty file" if not text.strip() else "another kind of text"
    raise BackbenchError(f"{path}: found {found}; expected {_EXPECTED}")


def _picked(found: Inspection, names: list[str], source: str) -> Inspection:
    known = {one.name: one for one in found.inputs}
    for name in names:
        if name not in known:
            raise BackbenchError(f"{source}: there is no input {name!r}; {suggest(name, known)}")
    return found.model_copy(update={"inputs": [known[name] for name in names]}) if names else found
