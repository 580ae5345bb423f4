import os
from pathlib import Path

import pytest

import small_models
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.files import write_text
from backbench.jobs import init
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.scenario import loading


def fill(*names):
    for name in names:
        write_text(Path(name), "{}")
        if name.endswith(".onnx"):
            small_models.mlp(name)


def opened(source):
    return sources.open_model(source, Path(), Cache(), installed().formats)


@pytest.mark.parametrize(
    ("plain", "others"),
    [
        ("m/model.onnx", ["m/a.onnx", "m/onnx/model.onnx"]),
        ("m/onnx/model.onnx", ["m/a.onnx", "m/config.json", "m/model.safetensors"]),
        ("m/net.onnx", ["m/._net.onnx", "m/old/model.onnx"]),
    ],
)
def test_a_folder_stands_for_its_plain_onnx_file(plain, others):
    fill(plain, *others)
    assert opened("m").path == Path(plain).absolute()


@pytest.mark.parametrize(
    ("files", "folder"),
    [
        ([], None),
        (["m/config.json", "m/tokenizer.json"], "m"),
        (["m/config.json", "m/onnx/config.json"], "m/onnx"),
        (["m/config.json", "m/vocab.txt", "m/onnx/tokenizer.json"], "m/onnx"),
        (["m/modules.json", "m/tokenizer.json", "m/onnx/tokenizer.json"], "m"),
    ],
)
def test_the_configuration_is_beside_the_model_or_above_its_onnx_folder(files, folder):
    fill("m/onnx/model.onnx", "m/other/model.onnx", *files)
    assert opened("m/onnx/model.onnx").config_folder() == (folder and Path(folder).absolute())
    assert opened("m/other/model.onnx").config_folder() is None


def test_a_processor_is_named_by_its_folder_or_its_file():
    fill("t/tokenizer.json")
    for source in "t", "t/tokenizer.json":
        assert sources.config_folder(source, Path(), Cache()) == Path("t").absolute()
    with pytest.raises(BackbenchError, match="no such folder"):
        sources.config_folder("u", Path(), Cache())


def test_a_folder_names_its_scenario_unless_it_holds_scenarios(monkeypatch):
    fill("bert-v1.5/model.onnx")
    monkeypatch.chdir("bert-v1.5")
    assert [one.name for one in loading.resolve(".", Path(), installed())] == ["bert-v1.5"]
    Path("own.toml").write_text('model = "."')
    assert [one.name for one in loading.resolve(".", Path(), installed())] == ["own"]


def test_init_drafts_a_scenario_for_a_folder(plan):
    fill("m/model.onnx")
    text = init.draft_scenario("m", [], None, None)
    assert 'model = "m"' in text
    assert {case.model.path for case in plan(text).cases} == {Path("m/model.onnx").absolute()}


@pytest.mark.parametrize(("older_by_s", "warns"), [(0, False), (3600, True)])
def test_an_onnx_file_that_is_older_than_the_checkpoint_gets_a_warning(caplog, older_by_s, warns):
    fill("m/onnx/model.onnx", "m/config.json", "m/model.safetensors")
    written = Path("m/model.safetensors").stat().st_mtime - older_by_s
    os.utime("m/onnx/model.onnx", (written, written))
    opened("m/onnx/model.onnx")
    assert not caplog.text
    opened("m")
    assert ("onnx/model.onnx is older than model.safetensors" in caplog.text) == warns
