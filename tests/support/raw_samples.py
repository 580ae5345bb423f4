"""Small inputs, tokenizers, images and sounds for the tests of the processors."""

import json
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from backbench.data.examples import Example
from backbench.data.processors import open_processor
from backbench.errors import CaseError
from backbench.measure.worker import Remote
from backbench.tensors import ModelInput

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "a", "good", "film", "##s", "bad", "Good"]


def declared(name, dtype="int64", shape=("batch", "length"), **more):
    return ModelInput(name, np.dtype(dtype), shape, **more)


TEXT_INPUTS = [declared(name) for name in ("input_ids", "attention_mask", "token_type_ids")]
PIXELS = declared("pixel_values", "float32", ("batch", "channels", "height", "width"))
WAVEFORM = declared("input_values", "float32")


def without_transformers(service, install_advice=None):
    def call(method, *arguments):
        raise CaseError("runtime_missing", "No module named 'transformers'")

    return Remote(call)


def write_configs(folder="model", **files):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content), encoding="utf-8")
    return folder


def opened(medium, inputs, **files):
    return open_processor(medium, write_configs(**files), inputs, without_transformers)


def word_piece(**changes):
    """Makes the content of a tokenizer.json that knows WORDS, and lowers their case."""
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "vocab": {word: index for index, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    } | changes


def text(*texts):
    return Example("reviews.csv, row 7", texts)


def noise(height, width):
    return np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8)


def image(pixels, name="cat.png", **options):
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    picture.save(name, **options)
    return file(name)


def tone(seconds, rate_hz=16_000, pitch_hz=440):
    times = np.arange(round(seconds * rate_hz)) / rate_hz
    return (0.5 * np.sin(2 * np.pi * pitch_hz * times)).astype(np.float32)


def sound(values, rate_hz=16_000, name="bark.wav", subtype="FLOAT"):
    soundfile.write(name, values, rate_hz, subtype)
    return file(name)


def file(name):
    return Example(name, file=Path(name).absolute())


def encoded(processor, example, length=None):
    """Encodes in the example's own shapes, or at another length, and drops the first axis."""
    shapes = processor.fitting_shapes([example])
    if length:
        shapes = {name: [1, length] for name in shapes}
    tensors = processor.encode(example, shapes)
    assert {name: list(tensor.shape) for name, tensor in tensors.items()} == shapes
    return {name: tensor[0] for name, tensor in tensors.items()}
