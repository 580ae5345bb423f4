"""A decoder's files are found in the folders and repositories that its exporters write."""

import json
import shutil
from pathlib import Path

import pytest

import decoders
import hub_server
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.models import decoder_files, decoder_names
from backbench.models.cache import Cache

ENCODER, FIRST = "encoder_model.onnx", "decoder_model.onnx"
LATER, MERGED = "decoder_with_past_model.onnx", "decoder_model_merged.onnx"
SUFFIXES = "", "_fp16", "_quantized"


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    return {form: decoders.write(root / form, form) for form in (*decoders.FORMS, "no_cache")}


@pytest.fixture
def hub(tmp_path, forms):
    """Serve a repository with every form in three precisions, as those of transformers.js are."""
    files = [*forms["encoder_split"].glob("*.onnx"), forms["encoder_merged"] / MERGED]
    published = {f"onnx/{f.stem}{end}.onnx": f.read_bytes() for f in files for end in SUFFIXES}
    published["config.json"] = json.dumps({"vocab_size": 50, "decoder_start_token_id": 1})
    published["generation_config.json"] = json.dumps({"decoder_start_token_id": 3})
    with hub_server.serving(tmp_path) as server:
        server.publish("own/t5", published)
        yield server


def opened(source):
    parts = decoder_files.open_decoder(str(source), Path(), Cache(), installed().formats)
    return [(part, model.path.name) for part, model in parts.items()]


def config(source):
    return decoder_files.decoder_config(str(source), Path(), Cache(), installed().formats)


def copied(path):
    files = decoder_files.files_to_copy(Path(path).absolute(), Cache(), installed().formats)
    return sorted(file.name for file in files)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("plain", {"decoder": "model.onnx"}),
        ("no_cache", {"decoder": "model.onnx"}),
        ("merged", {"decoder": MERGED}),
        ("split", {"decoder": FIRST, "decoder_with_past": LATER}),
        ("encoder_merged", {"encoder": ENCODER, "decoder": MERGED}),
        ("encoder_split", {"encoder": ENCODER, "decoder": FIRST, "decoder_with_past": LATER}),
    ],
)
def test_a_folder_and_each_of_its_files_stand_for_the_whole_export(forms, form, expected):
    for source in forms[form], *forms[form].glob("*.onnx"):
        assert opened(source) == list(expected.items())
        assert copied(source) == sorted(["config.json", *expected.values()])
        assert config(source)["max_position_embeddings"] == decoders.CONTEXT


def test_a_plain_export_without_a_cache_gives_way_to_one_with_it(forms):
    for form in "no_cache", "merged":
        shutil.copytree(forms[form], "m", dirs_exist_ok=True)
    assert opened("m") == [("decoder", MERGED)]
    assert MERGED in copied("m")


def test_a_checkpoint_is_copied_and_its_config_read_without_an_export():
    Path("c").mkdir()
    Path("c/config.json").write_text('{"model_type": "t5", "is_encoder_decoder": true}')
    Path("c/model.safetensors").write_text("weights")
    assert copied("c") == ["config.json", "model.safetensors"]
    assert config("c")["model_type"] == "t5"


def test_a_classifier_is_refused_before_any_export():
    Path("c").mkdir()
    stated = {"model_type": "bart", "architectures": ["BartForSequenceClassification"]}
    Path("c/config.json").write_text(json.dumps(stated))
    Path("c/model.safetensors").write_text("weights")
    with pytest.raises(BackbenchError, match="generates no text"):
        opened("c")


def test_a_genai_config_names_the_decoder_and_the_context(forms):
    shutil.copytree(forms["plain"], "m")
    shutil.copy("m/model.onnx", "m/int4.onnx")
    stated = {"context_length": 32, "decoder": {"filename": "int4.onnx"}}
    Path("m/genai_config.json").write_text(json.dumps({"model": stated}))
    assert opened("m") == [("decoder", "int4.onnx")]
    assert config("m")["max_position_embeddings"] == 32
    assert copied("m") == ["config.json", "genai_config.json", "int4.onnx"]
    Path("m/int4.onnx").unlink()
    with pytest.raises(BackbenchError, match=r"names 'int4\.onnx', which is not in its folder"):
        opened("m")


@pytest.mark.runtime
def test_an_ir_folder_is_opened_without_its_tokenizer(forms):
    import openvino

    model = openvino.Core().read_model(forms["plain"] / "model.onnx")
    for name in "encoder_model", "decoder_model", "tokenizer", "detokenizer":
        openvino.save_model(model, f"m/openvino/openvino_{name}.xml")
    stems = {part: f"openvino_{part}_model" for part in ("encoder", "decoder")}
    assert opened("m") == [(part, f"{stem}.xml") for part, stem in stems.items()]
    assert copied("m") == sorted(stem + end for stem in stems.values() for end in (".bin", ".xml"))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", [ENCODER, FIRST, LATER]),
        ("/onnx", [ENCODER, FIRST, LATER]),
        (
            "/onnx/decoder_model_merged_fp16.onnx",
            ["encoder_model_fp16.onnx", "decoder_model_merged_fp16.onnx"],
        ),
    ],
)
def test_only_the_chosen_files_are_downloaded(hub, path, expected):
    assert config(f"hf://own/t5{path}") == {"vocab_size": 50, "decoder_start_token_id": 3}
    assert sorted(hub.downloads) == ["config.json", "generation_config.json"]
    assert [name for _, name in opened(f"hf://own/t5{path}")] == expected
    assert hub.downloads[2:] == [f"onnx/{name}" for name in expected]


def test_the_only_export_serves_whatever_its_suffix():
    assert decoder_names.forms_in(["model_q4.onnx"], "m") == [{"decoder": "model_q4.onnx"}]


def test_several_exports_without_a_plain_one_are_listed():
    with pytest.raises(BackbenchError, match=r"2 decoders.*name one, such as m/model_q4\.onnx"):
        decoder_names.forms_in(["model_q4.onnx", "model_int8.onnx"], "m")


@pytest.mark.parametrize(
    ("name", "beside", "message"),
    [
        ("decoder_model_merged_q4.onnx", [ENCODER], r"no encoder_model_q4\.onnx"),
        (LATER, [], r"expected decoder_model\.onnx beside it"),
        (ENCODER, ["decoder_model_q4.onnx"], r"expected decoder_model\.onnx beside it"),
    ],
)
def test_a_file_whose_partner_is_missing_is_refused(name, beside, message):
    with pytest.raises(BackbenchError, match=message):
        decoder_names.form_with(name, beside, "m")


def test_an_empty_folder_and_a_missing_file_get_a_message():
    Path("m").mkdir()
    with pytest.raises(BackbenchError, match="expected a decoder's ONNX file"):
        opened("m")
    with pytest.raises(BackbenchError, match="no such file"):
        opened(f"m/{FIRST}")
