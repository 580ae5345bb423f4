"""A file of a known kind is named, whatever it is called and whichever command gets it."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest

import small_models
from backbench import file_kinds
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.exchange import importing
from backbench.models.cache import Cache
from backbench.models.sources import open_model
from backbench.scenario import loading
from inspected import read


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, bytes(100_000))
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return buffer.getvalue()


class MakesAFile:
    def __reduce__(self):
        return open, ("unpickled", "w")


def opened(name):
    return open_model(str(name), Path(), Cache(), installed().formats)


SIGNED = {
    "ORT format": b"\x14\0\0\0ORTM\0\0\x0a\0",
    "TFLite": b"\x1c\0\0\0TFL3\x14\0",
    "ExecuTorch": b"\x1c\0\0\0ET12eh00",
    "safetensors": struct.pack("<Q", 0x280) + b'{"__metadata__":{}}',
    "GGUF": b"GGUF\x03\0\0\0",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "Keras": zipped("metadata.json", "config.json", "model.weights.h5"),
    "SavedModel": b"\x08\x01\x12\x9a\x02\x0a\x10",
    "TensorFlow graph": b"\n\x30\n\x05input\x12\x0bPlaceholder",
    "Paddle": b"\n\xd2\x09\x08\x00\x10" + b"\xff" * 9 + b"\x01\x1a",
    "PyTorch file, which is never opened": zipped("m/data/0", "m/data.pkl", "m/version"),
    "PyTorch": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "Python pickle": pickle.dumps(MakesAFile()),
    "NumPy": zipped("x.npy"),
    "zip archive; unpack": zipped("model.onnx"),
    "tar archive": tarred(),
    "compressed file": gzip.compress(b"model"),
    "HTML page; download": b"\n<!DOCTYPE html>\n<html><title>Sign in</title>",
    "server's error": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("said", SIGNED)
def test_a_signature_names_the_format_under_any_name(said):
    for name in "model.ONNX", "model", "pytorch_model.bin", "m.mlmodel":
        Path(name).write_bytes(SIGNED[said])
        for command in opened, read:
            if name != "m.mlmodel" or command is read:
                with pytest.raises(BackbenchError, match=f"{name}: .*{said}"):
                    command(name)
    Path("m.json").write_bytes(SIGNED[said])
    with pytest.raises(BackbenchError, match=said):
        importing.load(Path("m.json"))
    Path("m.toml").write_bytes(SIGNED[said])
    with pytest.raises(BackbenchError, match=said):
        loading.read(Path("m.toml"), installed())
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("name", "beside", "said"),
    [
        ("m.with_runtime_opt.ORT", None, "ORT format; name the .onnx model"),
        ("m.pdiparams", None, "paddle2onnx"),
        ("m.rknn", None, "compiled for another runtime"),
        ("m.bin", "m.XML", r"weights of an OpenVINO IR; name \S*m.XML instead"),
        ("m.onnx.data", "m.onnx", r"external data of an ONNX model; name \S*m.onnx instead"),
        ("m.onnx_data", "m.onnx", "external data"),
        ("m.bin", None, "a file of weights"),
    ],
)
def test_a_format_without_a_signature_is_named_by_its_suffix(name, beside, said):
    for file in filter(None, (name, beside)):
        Path(file).write_bytes(b"\xff\xfe\x01" * 9)
    for command in opened, read:
        with pytest.raises(BackbenchError, match=said):
            command(name)


def test_onnx_is_read_under_another_suffix_and_from_a_producer_that_looks_like_a_signature():
    import onnx

    model = onnx.load(small_models.mlp())
    model.producer_name = "ORTModule"
    Path("model.pb").write_bytes(model.SerializeToString())
    assert Path("model.pb").read_bytes()[4:8] == b"ORTM"
    assert opened("model.pb").format == read("model.pb").format == "onnx"


def test_a_format_that_a_backend_reads_needs_only_its_suffix(install_plugin):
    install_plugin("[backbench.backends]\nown = own_format:OwnBackend\n")
    with pytest.raises(BackbenchError, match=r"TFLite model; rename it to end in \.tflite"):
        read("m.onnx", SIGNED["TFLite"])
    with pytest.raises(BackbenchError, match="a model of its own, which only its runtime reads"):
        read("m.tflite", SIGNED["PyTorch"])


def test_a_file_on_the_hub_is_refused_before_it_is_downloaded(monkeypatch):
    monkeypatch.setattr("backbench.models.hub.Repository.download", pytest.fail)
    for command in opened, read:
        with pytest.raises(BackbenchError, match="safetensors file"):
            command("hf://owner/repo/model.safetensors")


def test_a_folder_is_told_by_what_it_holds():
    Path("saved").mkdir()
    Path("saved/saved_model.pb").write_bytes(SIGNED["SavedModel"])
    with pytest.raises(BackbenchError, match="SavedModel"):
        loading.resolve("saved", Path(), installed())
    Path("saved/model.xml").touch()
    with pytest.raises(BackbenchError, match=r"name a model in it, such as \S*model.xml"):
        read("saved")


@pytest.mark.parametrize(
    ("document", "command"),
    [
        ({"machine_info": {}, "benchmarks": []}, "import"),
        ([{"startEnqMs": 1.0, "latencyMs": 2.0}], "import"),
        ([{"count": 3}, {"name": "a", "averageMs": 1}], "import"),
        ({"format": 1, "ops": [], "profiles": []}, "profile"),
        ({"format": 1, "method": "ab"}, "comment"),
        ({"kind": "run", "format": 1}, "report"),
    ],
)
def test_results_are_sent_to_the_command_that_reads_them(document, command):
    with pytest.raises(BackbenchError, match=f"`backbench {command} 'my file.json'`"):
        read("my file.json", json.dumps(document, indent=1))


def test_a_stored_record_is_recognised():
    record = next((Path(__file__).parents[1] / "results/example").glob("*.jsonl"))
    assert file_kinds.by_content(record) is file_kinds.RUN_RECORD
    with pytest.raises(BackbenchError, match="but a run record"):
        importing.load(record)
