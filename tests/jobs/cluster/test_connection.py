"""Sending scenarios and their files to a worker."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import reviews
import small_models as models
from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.jobs.cluster import connection, tasks
from backbench.records.schema import Selection
from backbench.scenario import loading


def test_chunks_rebuild_the_files_and_damage_is_noticed(monkeypatch):
    monkeypatch.setattr(connection, "_CHUNK_BYTES", 1000)
    models.samples("data", x=[np.arange(size) for size in (0, 700, 3)])
    bundle = connection.bundle_of("data", Path("data"))
    chunks = list(connection._chunks(bundle))
    assert max(sum(len(data) for _, data in pieces) for pieces in chunks) == 1000
    for upload, sent in ("whole", chunks), ("cut", chunks[:-1]):
        for pieces in sent:
            tasks.receive(upload, pieces)
    folder = Path(tasks.finish_upload("whole", "whole", "data", bundle.hashes))
    assert all((folder / f.name).read_bytes() == f.read_bytes() for f in Path("data").iterdir())
    with pytest.raises(Exception, match="changed on its way"):
        tasks.finish_upload("cut", "cut", "data", bundle.hashes)


def test_a_scenario_arrives_as_it_was_read():
    Path("all.toml").write_text("""
        model = "m.onnx"
        targets = "ORT:cpu"
        dims = { n = 4, seq = { min = 1, max = 8 } }
        inputs.x = { shape = ["1", "n"], fill = "Normal" }
        accuracy = { required = "half", int8.min_cosine = 0.9 }
        suite.Nightly = { precisions = "int8" }
        target."openvino:cpu".options = { A = true, B = 1.5 }
        target."npu:emulated".quant_config = "q.json"
        task = { input = "text", max_drop = "1%" }
        throughput.requests = [1, 2]
    """)
    read = loading.find(["all.toml", str(loading.SHIPPED)], None, Path(), installed())
    request = tasks.Request(Selection(), Limits(), read)
    arrived = pickle.loads(pickle.dumps(request)).scenarios(installed())
    assert [loaded.scenario for loaded in arrived] == [loaded.scenario for loaded in read]


def test_a_quant_config_takes_along_the_file_that_it_includes(monkeypatch):
    Path("configs").mkdir()
    Path("configs/q.json").touch(), Path("included.json").touch()
    backend = installed().backend("npu:emulated")
    monkeypatch.setattr(
        backend, "included_files", lambda _, path: [path.parent / "../included.json"]
    )
    bundle = connection.bundle_of("quant_config", Path("configs/q.json").absolute())
    assert (list(bundle.hashes), bundle.root) == (["configs/q.json", "included.json"], Path.cwd())


@pytest.mark.parametrize(
    ("named", "model"),
    [
        ("c", "model.safetensors"),
        ("c", "onnx/model.onnx"),
        ("c/onnx/model.onnx", "onnx/model.onnx"),
    ],
)
def test_a_model_travels_with_its_configuration_and_nothing_else(named, model):
    small = ["config.json", "tokenizer.json", "1_Pooling/config.json"]
    for name in [*small, model, "optimizer.pt", "checkpoint-500/model.safetensors"]:
        Path("c", name).parent.mkdir(parents=True, exist_ok=True)
        Path("c", name).write_text('{"model_type": "bert"}')
    if model.endswith(".onnx"):
        models.mlp(f"c/{model}")
    bundle = connection.bundle_of("model", Path(named).absolute())
    sent = {bundle.root / name for name in bundle.hashes}
    assert sent == {Path("c", name).absolute() for name in [*small, model]}


def test_raw_data_and_a_processor_travel_with_their_files():
    reviews.classifier(), reviews.table(3)
    for name in "cats/1.png", "dogs/1.png", "dogs/.DS_Store":
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        Path("pets", name).touch()
    Path("pets.csv").write_text("image,label\npets/cats/1.png,0\npets/dogs/1.png,1\n")

    def sent(key, name):
        return list(connection.bundle_of(key, Path(name).absolute()).hashes)

    assert sent("data", "reviews.csv") == ["reviews.csv"]
    assert sent("data", "pets") == ["pets/cats/1.png", "pets/dogs/1.png"]
    assert sent("calibration", "pets.csv") == ["pets.csv", "pets/cats/1.png", "pets/dogs/1.png"]
    assert sent("processor", "classifier") == [
        "classifier/config.json",
        "classifier/tokenizer.json",
        "classifier/tokenizer_config.json",
    ]
