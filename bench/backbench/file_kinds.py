"""Names the kind of a file that was given in place of another, and says what to do with it.

Only a few bytes at its ends are looked at. No archive is unpacked, and no pickle is loaded.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from backbench.wording import shell_word

_HEAD_BYTES = 4096
_ZIP_TAIL_BYTES = 2**16  # a zip archive lists its members at its end
_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_FLATBUFFER = rb"..\x00\x00"  # the root's offset, which the format's identifier follows
_TEXT = rb"(\xef\xbb\xbf)?\s*"
_FORMAT_KEY = _TEXT + rb'\{\s*("format":\s*\d+,\s*)?'
_EXPORT = "export the model to ONNX"
_UNPACK = "unpack it, and name the file in it"


@dataclass(frozen=True)
class FileKind:
    noun: str
    advice: str
    """What to do next. `FILE` stands for the file's path."""
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None
    """A regular expression for the file's first bytes."""
    members: bytes | None = None
    """A regular expression for a name in the zip archives of this kind."""

    def advise(self, path: Path) -> str:
        return self.advice.replace("FILE", shell_word(str(path)))


# Its signature is only the IR version and the next field's tag, which other protobufs can share.
ONNX = FileKind(
    "an ONNX model",
    "`backbench run FILE` measures it",
    (".onnx",),
    rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
)
LFS_POINTER = FileKind("a Git LFS pointer", "run `git lfs pull`", (), rb"version https://git-lfs")
HTML = FileKind(
    "an HTML page",
    "download the file itself, not its page or a sign-in form (on Hugging Face, the address has "
    "/resolve/ in place of /blob/)",
    (".html", ".htm"),
    _TEXT + rb"(<\?xml[^>]*>\s*)?(?i:<!doctype html|<html[\s>]|<head>)",
)
SERVER_ERROR = FileKind(
    "a server's error message",
    "download the file again, with the right address and access",
    (),
    _TEXT + rb"((<\?xml[^>]*>\s*)?<Error>|(404: )?Not Found|(Entry|Repository) not found"
    rb"|Invalid (username|credentials)|Access to model )",
)
NEVER_MODELS = (LFS_POINTER, HTML, SERVER_ERROR)
RUN_RECORD = FileKind(
    "a run record of backbench's",
    "`backbench report FILE` shows it",
    (),
    _TEXT + rb'\{\s*"kind":\s*"run"',
)
_SAVED_MODEL = FileKind(
    "a TensorFlow SavedModel",
    "convert its folder with `python -m tf2onnx.convert --saved-model`",
    (),
    rb"\x08\x01\x12" + _VARINT + rb"\n",
)
# The first match counts, so the short signatures come after those that could start like them.
_KINDS = (
    ONNX,
    *NEVER_MODELS,
    FileKind(
        "a model in ONNX Runtime's ORT format",
        "name the .onnx model that it was converted from",
        (".ort",),
        _FLATBUFFER + b"ORTM",
    ),
    FileKind(
        "a TFLite model",
        "install the plug-in in examples/backbench-litert, or convert it with "
        "`python -m tf2onnx.convert --tflite FILE --output model.onnx`",
        (".tflite", ".lite"),
        _FLATBUFFER + b"TFL3",
    ),
    FileKind("an ExecuTorch program", _EXPORT, (".pte",), _FLATBUFFER + rb"ET\d\d"),
    FileKind(
        "a safetensors file, which holds weights and no graph",
        "name the checkpoint's folder or repository, which has a config.json; or else "
        f"{_EXPORT}, with `torch.onnx.export`",
        (".safetensors",),
        rb'.{4}\x00{4}\{\s*"',
    ),
    FileKind(
        "a GGUF model",
        "export the model that it was made from to ONNX",
        (".gguf",),
        rb"GGUF[\x00-\x09]",
    ),
    FileKind(
        "a Keras or HDF5 file",
        f'{_EXPORT}, with `model.export("model.onnx", format="onnx")`',
        (".h5", ".hdf5", ".keras"),
        rb"\x89HDF\r\n",
        rb"model\.weights\.h5",
    ),
    _SAVED_MODEL,
    FileKind(
        "a TensorFlow graph",
        "convert it with `python -m tf2onnx.convert --graphdef`",
        (".pb",),
        rb"\n" + _VARINT + rb"\n.{2,200}?\x12.(Placeholder|Const|NoOp|Var)",
    ),
    FileKind(
        "a Paddle model",
        "convert it with `paddle2onnx`",
        (".pdmodel", ".pdiparams", ".pdparams"),
        rb"\n" + _VARINT + rb'\x08\x00\x10\xff{9}\x01|\{\s*"base_code"',
    ),
    FileKind(
        "a PyTorch file, which is never opened because loading it can run code",
        f"{_EXPORT}, with `torch.onnx.export`, or name a transformers checkpoint's folder",
        (".pt", ".pth", ".pt2", ".ptl", ".ckpt", ".torchscript"),
        rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46",
        rb"/(data\.pkl|constants\.pkl|archive_format)|serialized_exported_program",
    ),
    FileKind(
        "a Python pickle, which is never opened because loading it can run code",
        _EXPORT,
        (".pkl", ".pickle", ".joblib"),
        rb"\x80([\x02\x03][c(\]}]|[\x04\x05]\x95)",
    ),
    FileKind(
        "a file of NumPy arrays",
        "a scenario's `data` names a folder of such samples, saved with `numpy.savez`",
        (".npz", ".npy"),
        rb"\x93NUMPY",
        rb"\.npy",
    ),
    FileKind("an ncnn model", _EXPORT, (".param",), rb"7767517\s"),
    FileKind("a Caffe model", _EXPORT, (".caffemodel",)),
    FileKind(
        "a model that was compiled for another runtime",
        "name the ONNX model that it was made from",
        (".rknn", ".hbm", ".hef", ".dlc", ".mnn", ".om", ".blob", ".nb"),
    ),
    FileKind("a TensorRT engine", "`backbench run FILE` measures it", (".engine",), b"[fp]trt"),
    FileKind(
        "an OpenVINO IR",
        "`backbench run FILE` measures it",
        (".xml",),
        _TEXT + rb"(<\?xml[^>]*>\s*)?<net\s",
    ),
    FileKind(
        "an ONNX model as text",
        "save it in the binary form, with `onnx.save`",
        (".onnxtxt", ".onnxtext", ".onnxjson"),
        _TEXT + rb'(<\s*|\{\s*")?ir_?[vV]ersion"?\s*:',
    ),
    FileKind("a zip archive", _UNPACK, (".zip",), rb"PK(\x03\x04|\x05\x06)"),
    FileKind("a tar archive", _UNPACK, (".tar",), rb".{257}ustar[\x00 ]"),
    FileKind(
        "a compressed file",
        _UNPACK,
        (".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
        rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
    ),
    FileKind("a Parquet table", "read it with pandas", (".parquet",), rb"PAR1\x15"),
    RUN_RECORD,
    FileKind(
        "an operator profile of backbench's",
        "`backbench profile FILE` shows it",
        (),
        _FORMAT_KEY + rb'"(ops|profiles)":\s*\[',
    ),
    FileKind(
        "a comparison of backbench's",
        "`backbench comment FILE` posts it",
        (),
        _FORMAT_KEY + rb'"method":\s*"(ab|compare)"',
    ),
    FileKind(
        "the list of artifacts that `backbench build` wrote",
        "give its folder to `backbench run --artifacts`",
        (),
        _FORMAT_KEY + rb'"artifacts":\s*\[',
    ),
    FileKind(
        "pytest-benchmark's results",
        "`backbench import FILE` reads them",
        (),
        _TEXT + rb'\{\s*"(machine_info|commit_info|benchmarks)"',
    ),
    FileKind(
        "trtexec's times",
        "`backbench import FILE` reads them",
        (),
        _TEXT + rb'\[\s*\{[^}]*"(latencyMs|computeMs)"',
    ),
    FileKind(
        "trtexec's layer profile",
        "`backbench import FILE` reads it",
        (),
        _TEXT + rb'\[\s*\{[^}]*"(count|averageMs)"',
    ),
)
_WEIGHTS_SUFFIXES = (".bin", ".data", ".onnx_data", ".weight", ".weights")


def by_content(path: Path) -> FileKind | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if head.startswith(b"PK\x03\x04"):
            file.seek(max(os.fstat(file.fileno()).st_size - _ZIP_TAIL_BYTES, 0))
            names = head + file.read()
            for kind in _KINDS:
                if kind.members and re.search(kind.members, names):
                    return kind
    return next((k for k in _KINDS if k.signature and re.match(k.signature, head, re.S)), None)


def by_name(path: Path) -> FileKind | None:
    if (suffix := path.suffix.casefold()) in _WEIGHTS_SUFFIXES:
        return _weights_of_neighbour(path) or FileKind(
            "a file of weights", "name the model that they belong to, such as an IR's .xml"
        )
    if path.name.casefold() == "saved_model.pb":
        return _SAVED_MODEL
    return next((kind for kind in _KINDS if suffix in kind.suffixes), None)


def identify(path: Path) -> FileKind | None:
    """Tell a file's kind by its content, or else by its name or by the model beside it."""
    return by_content(path) or by_name(path)


def _weights_of_neighbour(path: Path) -> FileKind | None:
    if not path.parent.is_dir():
        return None
    stems = {path.stem.casefold(), Path(path.stem).stem.casefold()}  # as in model.onnx.data
    nouns = {".onnx": "the external data of an ONNX model"}
    if path.suffix.casefold() == ".bin":
        nouns = {".xml": "the weights of an OpenVINO IR"} | nouns
    beside = [other for other in path.parent.iterdir() if other.stem.casefold() in stems]
    for suffix, noun in nouns.items():
        for other in beside:
            if other.suffix.casefold() == suffix:
                return FileKind(noun, f"name {shell_word(str(other))} instead")
    return None


def explain(path: Path, expected: str, otherwise: str) -> str:
    """Word the refusal of a file that could not be read, and name its kind if that is known."""
    if kind := by_content(path):
        return f"{path}: not {expected}, but {kind.noun}; {kind.advise(path)}"
    return f"{path}: {otherwise}"


def advise_on_folder(folder: Path, model_suffixes: list[str]) -> str | None:
    """Say what to do with a folder that was named in place of a model in it."""
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    for path in paths:
        if path.suffix.casefold() in model_suffixes:
            return f"name a model in it, such as {shell_word(str(path))}"
    for path in paths:
        if (kind := by_name(path)) and kind.suffixes != HTML.suffixes:
            return f"{path.name} in it is {kind.noun}; {kind.advise(path)}"
    return None
