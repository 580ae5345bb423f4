"""What the parent does with a checkpoint. tests/checkpoints has the real exports."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import small_models
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.files import write_text
from backbench.models import checkpoints, sources
from backbench.models.cache import Cache
from backbench.models.convert.export import check_outputs
from backbench_runners.protocol import UnsupportedError

BERT = {"model_type": "bert"}
WEIGHTS = {"model.safetensors": "weights"}
INDEX = "model.safetensors.index.json"


def write(files, folder="c"):
    for name, content in files.items():
        write_text(Path(folder, name), json.dumps(content))


@pytest.fixture
def exports(monkeypatch):
    """Lists the weights' names for each export."""
    monkeypatch.setattr(checkpoints, "_exporter_versions", lambda: ["1"])
    return []


def opened(source, exports):
    def export(weights, folder):
        exports.append([path.name for path in weights])
        small_models.mlp(folder / "model.onnx")
        return []

    exporter = checkpoints.Exporter(lambda *_: SimpleNamespace(export=export), lambda _: None)
    cache = Cache(Path("cache"))
    return sources.open_model(source, Path(), cache, installed().formats, exporter=exporter)


def test_an_export_is_cached_by_content_and_by_the_exporters_versions(exports, monkeypatch):
    write({"config.json": BERT, "1_Pooling/config.json": {}, "pytorch_model.bin": "x", **WEIGHTS})
    first = opened("c", exports)
    files = {path.name for path in first.config_folder().iterdir()}
    assert files == {"config.json", "1_Pooling", "model.onnx", "entry.json"}
    shutil.copytree("c", "copy")
    write({"README.md": "new"}, "copy")
    assert opened("copy", exports).path == first.path and exports == [["model.safetensors"]]
    write({"model.safetensors": "trained"})
    assert opened("c", exports).path != first.path
    monkeypatch.setattr(checkpoints, "_exporter_versions", lambda: ["2"])
    assert opened("copy", exports).path != first.path and len(exports) == 3


def test_without_the_extra_only_an_earlier_export_of_the_same_content_serves(exports, monkeypatch):
    write({"config.json": BERT, **WEIGHTS})
    path = opened("c", exports).path
    monkeypatch.setattr(checkpoints, "_exporter_versions", lambda: None)
    assert opened("c", exports).path == path
    write({"model.safetensors": "trained"})
    with pytest.raises(BackbenchError, match=r"pip install optimum-onnx.*extra `export`"):
        opened("c", exports)


def test_shards_go_with_their_index(exports):
    shards = {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}
    write({"config.json": BERT, INDEX: {"weight_map": shards}, **dict.fromkeys(shards.values(), 0)})
    opened("c", exports)
    assert exports == [[INDEX, "1.safetensors", "2.safetensors"]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pytorch_model.bin": 0}, "pytorch_model.bin and no model.safetensors; a pickle"),
        ({INDEX: {"weight_map": {"a": "w.bin"}}, "w.bin": 0}, "names 'w.bin'; expected a .safe"),
        ({INDEX: {"weight_map": {"a": "../w.safetensors"}}, "../w.safetensors": 0}, "beside it"),
        ({INDEX: {"weight_map": {"a": "w.safetensors"}}}, "which is missing"),
        ({INDEX: {}}, "expected a `weight_map`"),
        ({"config.json": BERT | {"auto_map": {"AutoModel": "m.M"}}, **WEIGHTS}, "never run"),
        ({"tokenizer_config.json": {"auto_map": ["t.T"]}, **WEIGHTS}, "never run"),
        ({"preprocessor_config.json": {"auto_map": ["p.P"]}, **WEIGHTS}, "never run"),
        ({"config.json": BERT | {"is_encoder_decoder": True}, **WEIGHTS}, "several files"),
        ({"config.json": BERT | {"quantization_config": {"bits": 4}}, **WEIGHTS}, "quantized"),
        ({"config.json": {"architecture": "resnet18"}, **WEIGHTS}, "no `model_type`"),
        ({"config.json": [], **WEIGHTS}, "expected a JSON object"),
        ({"openvino_model.xml": 0}, "name one of its models: openvino_model.xml"),
        ({}, "expected an ONNX file or model.safetensors; found config.json"),
    ],
)
def test_what_cannot_be_exported_safely_is_refused_at_once(exports, files, message):
    write({"config.json": BERT} | files)
    with pytest.raises(BackbenchError, match=message):
        opened("c", exports)
    assert not exports


def test_weights_that_git_has_not_fetched_are_named(exports):
    write({"config.json": BERT})
    Path("c/model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(BackbenchError, match="git lfs pull"):
        opened("c", exports)


@pytest.mark.runtime
def test_an_export_may_differ_from_torch_by_rounding_alone():
    path = small_models.save("m.onnx", "m (float[n] x) => (float[n] y) { y = Neg(x) }")
    x = small_models.normal(5)
    check_outputs(path, {"x": x}, {"y": -x * 1.00001})
    for wrong in -x * 1.01, -x[:4]:
        with pytest.raises(UnsupportedError, match="the export is wrong: its output 'y'"):
            check_outputs(path, {"x": x}, {"y": wrong})
