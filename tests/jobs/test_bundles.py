"""Stored bundles are replayed, and new ones are written within their limits."""

import json
import sys
from pathlib import Path

import pytest

import bundles
from backbench.errors import BackbenchError
from backbench.jobs.devices import bundles as files
from backbench.jobs.devices.known_models import node_scopes
from backbench.jobs.devices.redaction import Redactor
from backbench.records.schema import Selection

FOLDER = Path(__file__).parents[1] / "fixtures" / "bundles"
STORED = sorted(file for file in FOLDER.iterdir() if not file.name.startswith("."))
CPU = FOLDER / "linux-x86-64-cpu.json"


def changed(old, new):
    text = CPU.read_text("utf-8")
    assert old in text
    (path := Path("changed.json")).write_text(text.replace(old, new), "utf-8")
    return path


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_todays_parsers_agree_with_each_stored_bundle(path):
    assert bundles.replies(path)
    assert bundles.differences(path) == []
    document = json.loads(path.read_bytes())
    assert Redactor([], [], node_scopes()).redact(document) == document


def test_a_parser_that_has_changed_is_caught(monkeypatch):
    from backbench_runners.onnxruntime import kernels

    monkeypatch.setitem(kernels._FLOATS, "float", "fp16")
    assert "precision was 'fp32', and is 'fp16'" in bundles.differences(CPU)[0]


def test_a_reply_that_cannot_be_parsed_is_caught():
    (found,) = set(bundles.differences(changed("Median:", "Middle:")))
    assert "benchmark_app raises" in found


def test_accepting_stores_todays_results(capsys):
    path = changed('"tool": "benchmark_app"', '"tool": "another"')
    assert bundles.differences(path)
    bundles.accept(path)
    assert path.read_text("utf-8") == CPU.read_text("utf-8")


def test_a_bundle_cannot_name_code_to_run():
    path = changed("openvino benchmark_app", "this:main")
    assert "no parser is named 'this:main'" in bundles.differences(path)[0]
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "format is 2, and this backbench reads 1"),
        ("backbench bundle", "run", "not a bundle"),
        ('"is_complete": true', '"is_complete": []', "is_complete"),
        ('"evidence": [', '"evidence": ', "not valid JSON"),
    ],
)
def test_another_file_is_refused(old, new, message):
    with pytest.raises(BackbenchError, match=message):
        files.read_bundle(changed(old, new))


def test_the_largest_replies_make_room_and_are_counted(monkeypatch):
    monkeypatch.setattr(files, "MAX_MIB", 1)
    document = json.loads(CPU.read_bytes())
    large = {"parser": "p", "raw": {"text": "x" * 2**20}}
    document["evidence"][0]["replies"].append(large)
    Path("large.json").write_text(json.dumps(document))
    with pytest.raises(BackbenchError, match="at most 1 MiB"):
        files.read_bundle(Path("large.json"))
    (path := Path("cut.json")).write_text(files.as_text(document))
    assert files.read_bundle(path).evidence[0].replies_left_out == 1
    assert bundles.replies(path) == bundles.replies(CPU)


def test_only_a_bundle_is_overwritten():
    Path("model.onnx").write_bytes(b"weights")
    Path("folder").mkdir()
    for name in ("model.onnx", "folder"):
        with pytest.raises(BackbenchError, match="is not a bundle"):
            files.BundleWriter(Path(name), Selection())
    files.BundleWriter(changed("cpu", "cpu"), Selection())
