from pathlib import Path

import pytest

import hub_server
import small_models
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.models.hub import Repository
from backbench.models.hub_address import HubAddress

CONFIG = '{"model_type": "bert"}'


@pytest.fixture
def hub(tmp_path):
    with hub_server.serving(tmp_path) as server:
        yield server


@pytest.fixture
def onnx():
    return small_models.mlp().read_bytes()


def opened(source):
    return sources.open_model(source, Path(), Cache(), installed().formats)


def test_a_repository_gives_its_plain_model_and_nothing_else_is_downloaded(hub):
    model, data = small_models.mlp_with_external_data()
    small = {"config.json": CONFIG, "tokenizer.json": "{}", "1_Pooling/config.json": "{}"}
    needed = {"onnx/model.onnx": model.read_bytes(), "onnx/split.data": data.read_bytes()}
    others = dict.fromkeys(["onnx/model_q4.onnx", "model.safetensors", "modeling.py"], "x")
    hub.publish("a/b", small | needed | others)
    found = opened("hf://a/b")
    assert found.digest == opened(str(model)).digest
    assert hub.downloads == list(needed)
    assert (found.config_folder() / "config.json").read_text() == CONFIG
    assert sorted(hub.downloads) == sorted(small | needed)


@pytest.mark.parametrize(
    ("repo", "revision", "file", "source"),
    [
        ("a/b", "refs/pr/1", "only.onnx", "hf://models/a/b@refs/pr/1"),
        ("a/b", "topic/new", "sub/model.onnx", "hf://a/b@topic%2Fnew/sub"),
        ("a/b", "main", "network", "hf://a/b/network"),
        ("datasets/a/b", "main", "m.onnx", "hf://datasets/a/b/m.onnx"),
    ],
)
def test_revisions_subfolders_and_kinds_of_repository(hub, onnx, repo, revision, file, source):
    hub.publish(repo, {file: onnx}, revision)
    found = opened(source)
    assert found.path.read_bytes() == onnx and found.config_folder() is None


@pytest.mark.parametrize("names_errors", [True, False])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf://a/b/model.onnx", "has no file 'model.onnx'; its models are q4.onnx, q8.onnx, x.mlp"),
        ("hf://a/b/sub", "has no file 'sub'"),
        ("hf://a/b", "none is model.onnx: q4.onnx, q8.onnx; name one, such as hf://a/b/q4.onnx"),
        ("hf://a/b@v9", "has no revision 'v9'"),
        ("hf://a/b@v9/q4.onnx", "has no revision 'v9'"),
        ("hf://a/c", "no repository 'a/c', or it is private"),
        ("hf://a/c@v1/q4.onnx", "no repository 'a/c', or it is private"),
    ],
)
def test_what_is_missing_is_named(hub, names_errors, source, message):
    hub.publish("a/b", dict.fromkeys(["q4.onnx", "q8.onnx", "x.mlpackage/Manifest.json"], "x"))
    hub.names_errors = names_errors
    with pytest.raises(BackbenchError, match=message):
        opened(source)


def test_a_gated_repository_says_how_to_get_access(hub, onnx):
    hub.publish("a/b", {"model.onnx": onnx})
    hub.gated.add("a/b")
    with pytest.raises(BackbenchError, match=r"is gated.*HF_TOKEN"):
        opened("hf://a/b")


def test_the_cache_serves_when_the_hub_is_down(hub, onnx, caplog):
    for repo in "a/b", "a/file":
        hub.publish(repo, {"model.onnx": onnx, "config.json": CONFIG})
    folder = opened("hf://a/b").config_folder()
    opened("hf://a/file/model.onnx")
    hub.stop()
    assert opened("hf://a/b").config_folder() == folder
    assert "the cached copy is used" in caplog.text
    assert opened("hf://a/file/model.onnx").config_folder() is None
    assert "without its config and tokenizer" in caplog.text
    for source in "hf://a/c", "hf://a/b/other.onnx":
        with pytest.raises(BackbenchError, match="can't be reached, and the cache has no copy"):
            opened(source)


def test_a_pinned_model_asks_the_hub_only_once(hub, onnx):
    commit = hub.publish("a/b", {"model.onnx": onnx, "config.json": CONFIG})
    first = opened(f"hf://a/b@{commit}").config_folder()
    hub.requests = 0
    assert opened(f"hf://a/b@{commit}").config_folder() == first and hub.requests == 0


def test_a_branch_is_followed_and_a_dropped_file_goes(hub, onnx):
    hub.publish("a/b", {"model.onnx": onnx, "config.json": CONFIG, "tokenizer.json": "{}"})
    assert (opened("hf://a/b").config_folder() / "tokenizer.json").exists()
    hub.publish(
        "a/b", {"model.onnx": (new := small_models.cnn().read_bytes()), "config.json": "{}"}
    )
    found = opened("hf://a/b")
    assert found.path.read_bytes() == new
    assert not (found.config_folder() / "tokenizer.json").exists()


def test_a_model_that_is_a_folder_comes_whole(hub):
    files = {"m.mlpackage/Manifest.json": "{}", "m.mlpackage/Data/weights/w.bin": "w"}
    hub.publish("a/b", files | {"m.mlpackage.zip": "x"})
    folder = Repository(HubAddress("a/b"), Cache(), ()).download_folder("m.mlpackage")
    assert (folder / "Data/weights/w.bin").read_text() == "w"
    assert sorted(hub.downloads) == sorted(files)


def test_a_processor_comes_without_the_weights(hub):
    hub.publish("a/b", dict.fromkeys(["t/tokenizer.json", "t/model.safetensors"], "{}"))
    for source in "hf://a/b/t", "hf://a/b/t/tokenizer.json":
        assert (sources.config_folder(source, Path(), Cache()) / "tokenizer.json").exists()
    assert hub.downloads == ["t/tokenizer.json"]
    with pytest.raises(BackbenchError, match="no tokenizer or processor"):
        sources.config_folder("hf://a/b", Path(), Cache())


@pytest.mark.parametrize(
    ("weights", "message"),
    [("pytorch_model.bin", "pickle is never opened"), ("model.safetensors", "pip install optimum")],
)
def test_weights_that_could_not_be_exported_are_not_downloaded(hub, monkeypatch, weights, message):
    monkeypatch.setattr("backbench.models.checkpoints._LIBRARIES", ["not-installed"])
    hub.publish("a/b", {"config.json": CONFIG, weights: "x"})
    with pytest.raises(BackbenchError, match=message):
        opened("hf://a/b")
    assert hub.downloads == ["config.json"]
