"""Compares backbench's tensors with those of transformers' own tokenizers and processors."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel
from transformers.image_utils import load_image

import raw_samples as raw
from backbench.backends.workspace import Limits
from backbench.data.processors import open_processor
from backbench.errors import BackbenchError
from backbench.measure.helpers import HelperPool

pytestmark = pytest.mark.runtime

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA, GPT2 = "FacebookAI/roberta-base", "distilbert/distilgpt2"
ROBERTAS_TOKENS = {
    **dict.fromkeys(("bos_token", "cls_token"), "<s>"),
    **dict.fromkeys(("eos_token", "sep_token"), "</s>"),
    **{f"{role}_token": f"<{role}>" for role in ("unk", "pad", "mask")},
}
TEXTS = [
    ("Héllo, WORLD! naïve café",),
    ("  spaces\taround\r\nand  between ",),
    ("東京タワー 한국어 ไทย مرحبا 👩‍👩‍👧 ﬁ ① İ ß e\u0301",),
    ("a [MASK] b <mask> c [SEP] </s> <|endoftext|> [cls] <extra_id_0>",),
    ("null\x00 zero\u200bwidth \ufffd\xa0" + "x" * 150,),
    ("word " * 700,),
    ("A short question?", "And a passage that is a good deal longer. " * 9),
    ("A question that is a good deal longer? " * 9, "Short."),
    ("one two three " * 7, "four five six " * 7),
    ("No second text", ""),
]


def downloaded(name, **changes):
    """Copies a repository's small files, and changes some keys of its tokenizer's config."""
    patterns = ["*.json", "*.txt", "*.model"]
    snapshot = Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    folder = raw.write_configs()
    for path in (path for pattern in patterns for path in snapshot.glob(pattern)):
        shutil.copyfile(path, folder / path.name)
    if changes:
        config = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
        raw.write_configs(tokenizer_config=config | changes)
    return folder


@pytest.fixture(scope="module")
def helpers():
    pool = HelperPool(Limits())
    yield pool
    pool.stop()


def assert_same_tokens(folder, start_service):
    processor = open_processor("text", folder, raw.TEXT_INPUTS, start_service)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    pad_id = transformers.AutoConfig.from_pretrained(folder).pad_token_id or 0
    theirs.pad_token = theirs.pad_token or theirs.convert_ids_to_tokens(pad_id)
    options = {"truncation": True, "padding": "max_length", "return_token_type_ids": True}
    for texts in TEXTS:
        for length in (11, 12, 200):
            shapes = {one.name: [1, length] for one in raw.TEXT_INPUTS}
            ours = processor.encode(raw.text(*texts), shapes)
            expected = theirs(*texts, max_length=length, **options)
            assert {name: row[0].tolist() for name, row in ours.items()} == dict(expected), texts
            is_cut = len(theirs(*texts)["input_ids"]) > length
            assert processor.is_cut(raw.text(*texts), shapes) == is_cut


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (SST2, {}),
        (SST2, {"do_lower_case": False}),
        (MINILM, {}),
        (MINILM, {"strip_accents": False, "tokenize_chinese_chars": False}),
        (MINILM, {"padding_side": "left", "truncation_side": "left"}),
        (MINILM, {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False}),
        *(
            (MINILM, {"tokenizer_class": f"{name}Tokenizer", "do_lower_case": False})
            for name in ("Electra", "MobileBert", "SqueezeBert", "ConvBert")
        ),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", {}),
        ("sentence-transformers/all-mpnet-base-v2", {}),
        (ROBERTA, {}),
        (ROBERTA, {"add_prefix_space": True}),
        *(
            (ROBERTA, {"tokenizer_class": f"{name}TokenizerFast", **ROBERTAS_TOKENS})
            for name in ("Albert", "Camembert", "Deberta", "DebertaV2")
        ),
        ("FacebookAI/xlm-roberta-base", {}),
        ("facebook/bart-large-mnli", {}),
        ("google-t5/t5-small", {}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {}),
        (GPT2, {}),
        (GPT2, {"add_bos_token": True, "pad_token": "<|endoftext|>"}),
        (GPT2, {"tokenizer_class": "Qwen2Tokenizer", "pad_token": "<|endoftext|>"}),
        (GPT2, {"tokenizer_class": "GPTNeoXTokenizer", "add_eos_token": True}),
        (ROBERTA, {"tokenizer_class": "LlamaTokenizerFast", "pad_token": "<pad>"}),
        (ROBERTA, {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": False}),
        (ROBERTA, {"tokenizer_class": "GemmaTokenizerFast", "bos_token": "<s>"}),
    ],
)
def test_tokens_without_transformers(name, changes):
    assert_same_tokens(downloaded(name, **changes), raw.without_transformers)


def test_tokens_of_a_small_clip_tokenizer():
    pieces = [letter + end for letter in ByteLevel.alphabet() for end in ("", "</w>")]
    tokens = [*sorted(pieces), "wo", "<|startoftext|>", "<|endoftext|>"]
    source = raw.write_configs("source", vocab={token: at for at, token in enumerate(tokens)})
    (source / "merges.txt").write_text("#version: 0.2\nw o\n")
    folder = raw.write_configs(config={"model_type": "clip"})
    transformers.CLIPTokenizerFast.from_pretrained(source).save_pretrained(folder)
    assert_same_tokens(folder, raw.without_transformers)


def test_another_tokenizer_survives_the_end_of_its_process(helpers):
    folder = downloaded(SST2, split_special_tokens=True)
    assert_same_tokens(folder, helpers.converter)
    processor = open_processor("text", folder, raw.TEXT_INPUTS, helpers.converter)
    helpers.stop()
    assert raw.encoded(processor, raw.text("good"), 3)["input_ids"].tolist() == [101, 2204, 102]


def test_a_tokenizers_own_code_is_not_run(helpers):
    marker = Path("ran").absolute()
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    folder = raw.write_configs(tokenizer=raw.word_piece(), tokenizer_config=config)
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w')")
    with pytest.raises(BackbenchError, match=r"'Own' was left to transformers.*custom code"):
        open_processor("text", folder, raw.TEXT_INPUTS, helpers.converter)
    assert not marker.exists()


def awkward_images():
    rotated = Image.Exif()
    rotated[0x0112] = 6
    photo = Image.fromarray(raw.noise(301, 433))
    return [
        raw.image(photo, "rotated.jpg", exif=rotated),
        raw.image(photo.convert("CMYK"), "print.jpg"),
        raw.image(photo.convert("P"), "palette.png", transparency=3),
        raw.image(photo.convert("L"), "grey.png"),
        raw.image(np.dstack([raw.noise(97, 50), raw.noise(97, 50)[..., 0]]), "alpha.png"),
        raw.image(raw.noise(5, 31), "tiny.png"),
    ]


def assert_same_pixels(folder, start_service, inputs=(raw.PIXELS,)):
    processor = open_processor("image", folder, inputs, start_service)
    theirs = transformers.AutoImageProcessor.from_pretrained(folder, use_fast=False)
    for example in awkward_images():
        expected = theirs(load_image(str(example.file)), return_tensors="np")
        ours = raw.encoded(processor, example)
        for one in inputs:
            np.testing.assert_array_equal(ours[one.name], expected[one.name][0], example.place)


@pytest.mark.parametrize(
    "name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_pixels_of_a_checkpoint(name):
    assert_same_pixels(downloaded(name), raw.without_transformers)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("ViT", "DeiT", "Beit", "ConvNext", "CLIP", "Bit", "Siglip")),
        *((name, {}) for name in ("MobileNetV1", "MobileNetV2", "Swin2SR")),
        *(
            (name, {"size": 45, "crop_size": 32})
            for name in ("ViT", "DeiT", "Beit", "ConvNext", "CLIP", "Bit", "MobileNetV2")
        ),
        ("ViT", {"size": [40, 56], "image_mean": 0.2, "image_std": 0.3, "do_center_crop": True}),
        ("ViT", {"do_rescale": False, "resample": 0, "size": None, "image_mean": None}),
        ("ViT", {"do_resize": False, "do_normalize": False, "rescale_factor": 0.5}),
        ("ConvNext", {"size": {"shortest_edge": 100}, "crop_pct": 0.95, "resample": 1}),
        ("CLIP", {"size": {"shortest_edge": 30}, "crop_size": {"height": 41, "width": 36}}),
        ("CLIP", {"size": {"shortest_edge": 30}, "do_center_crop": None}),
        ("Swin2SR", {"size_divisor": 5, "pad_size": 16}),
        ("Swin2SR", {"pad_size": 16}),
        ("Swin2SR", {"do_pad": False}),
    ],
)
def test_pixels_of_a_class(name, settings):
    config = {"image_processor_type": f"{name}ImageProcessor"} | settings
    assert_same_pixels(raw.write_configs(preprocessor_config=config), raw.without_transformers)


@pytest.mark.parametrize("model_type", ["swin", "regnet", "dinov2", "data2vec-vision"])
def test_pixels_of_a_config_without_a_class(model_type):
    folder = raw.write_configs(preprocessor_config={"size": 230}, config={"model_type": model_type})
    assert_same_pixels(folder, raw.without_transformers)


@pytest.mark.parametrize("name", ["Detr", "Levit"])
def test_pixels_of_another_class(name, helpers):
    config = {"image_processor_type": f"{name}ImageProcessor"}
    mask = [raw.declared("pixel_mask", shape=("batch", "height", "width"))] * (name == "Detr")
    folder = raw.write_configs(preprocessor_config=config)
    assert_same_pixels(folder, helpers.converter, [raw.PIXELS, *mask])


@pytest.mark.parametrize("length", [3000, 8000, 9001])
def test_waveform(length):
    folder, values = downloaded("facebook/wav2vec2-base-960h"), raw.tone(0.5) + 0.1
    inputs = [raw.WAVEFORM, raw.declared("attention_mask")]
    processor = open_processor("sound", folder, inputs, raw.without_transformers)
    expected = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        values,
        sampling_rate=16_000,
        padding="max_length",
        max_length=length,
        truncation=True,
        return_attention_mask=True,
    )
    for name, row in raw.encoded(processor, raw.sound(values), length).items():
        np.testing.assert_array_equal(row, expected[name][0])


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("Whisper", "input_features"),
        ("AST", "input_values"),
        ("SeamlessM4T", "input_features"),
    ],
)
def test_features_of_another_class(name, key, helpers):
    if name == "Whisper":
        folder = downloaded("openai/whisper-tiny")
    else:
        config = {"feature_extractor_type": f"{name}FeatureExtractor"}
        folder = raw.write_configs(preprocessor_config=config)
    inputs = [raw.declared(key, "float32", ("batch", "a", "b"))]
    processor = open_processor("sound", folder, inputs, helpers.converter)
    theirs = transformers.AutoFeatureExtractor.from_pretrained(folder)
    short, long = raw.sound(values := raw.tone(0.7)), raw.sound(raw.tone(31), name="long.wav")
    expected = theirs(values, sampling_rate=16_000)[key][0]
    np.testing.assert_allclose(raw.encoded(processor, short)[key], expected, atol=1e-6)
    shapes = processor.fitting_shapes([short, long])
    assert [processor.is_cut(one, shapes) for one in (short, long)] == [False, True]
    assert list(processor.encode(short, shapes)[key].shape) == shapes[key]
