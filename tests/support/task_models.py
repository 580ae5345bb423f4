"""A tiny model of each kind of task, with its config, its tokenizer or processor, and data."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

import small_models as models

WORDS = ["[PAD]", "[UNK]", *(f"w{number}" for number in range(38))]
TABLE = models.normal(len(WORDS), 16, seed=1)
CLASSES = ("Low", "Middle", "High")
_INPUTS = "int64[batch, seq] input_ids, int64[batch, seq] attention_mask"


def weights(columns, noise=0.0):
    """Give the last layer. With `noise`, it is that of a worse form of the model."""
    return models.normal(16, columns, seed=2) + models.normal(16, columns, seed=3, scale=noise)


def write_config(folder, architecture, **config):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps({"architectures": [architecture], **config}))


def write_tokenizer(folder, words=WORDS):
    vocabulary = {word: at for at, word in enumerate(words)}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config))


def summing_model(path, table, head, batch="batch"):
    """Save a model whose logits are the sum of its real tokens' rows, times `head`."""
    inputs = _INPUTS.replace("batch", batch)
    text = f"""m ({inputs}) => (float[{batch}, {head.shape[1]}] logits) {{
        rows = Gather(table, input_ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, last)
        masked = Mul(rows, column)
        summed = ReduceSum<keepdims = 0>(masked, middle)
        logits = MatMul(summed, w)
    }}"""
    axes = {"last": np.array([2]), "middle": np.array([1])}
    return models.save(path, text, table=table, w=head, **axes)


def classifier(name, noise=0.0):
    write_config("model", "BertForSequenceClassification", id2label=dict(enumerate(CLASSES)))
    write_tokenizer("model")
    return summing_model(f"model/{name}.onnx", TABLE, weights(3, noise))


def per_token(name, architecture, output, noise=0.0, inputs=_INPUTS):
    """Save a model that gives each token's row times `weights(40)`, at padded positions too."""
    write_config("model", architecture)
    write_tokenizer("model")
    text = f"""m ({inputs}) => (float[batch, seq, 40] {output}) {{
        rows = Gather(table, input_ids)
        {output} = MatMul(rows, w)
    }}"""
    return models.save(f"model/{name}.onnx", text, table=TABLE, w=weights(40, noise))


def image_filter(name, gain=1.0):
    """Save a model that scales an image whose values are from 0 to 1."""
    write_config("model", "Swin2SRForImageSuperResolution")
    processor = {"image_processor_type": "ViTImageProcessor", "size": 16, "do_normalize": False}
    Path("model/preprocessor_config.json").write_text(json.dumps(processor))
    text = "m (float[batch, 3, 16, 16] pixel_values) => (float[batch, 3, 16, 16] y) {"
    text += "y = Mul(pixel_values, gain) }"
    return models.save(f"model/{name}.onnx", text, gain=np.array(gain, np.float32))


def sentences(count):
    """Make up distinct sentences of 2 to 9 words."""
    random, found = np.random.default_rng(0), {}
    while len(found) < count:
        words = random.choice(WORDS[2:], random.integers(2, 10))
        found[frozenset(words)] = " ".join(words)
    return list(found.values())


def ids_of(sentence):
    return np.array([WORDS.index(word) for word in sentence.split()])


def images(folder, count):
    """Save noisy images, and return each as (height, width, channels) from 0 to 1, by its name."""
    Path(folder).mkdir()
    pixels = np.random.default_rng(0).integers(256, size=(count, 16, 16, 3), dtype=np.uint8)
    for number, one in enumerate(pixels):
        Image.fromarray(one).save(Path(folder, f"{number}.png"))
    return {f"{number}.png": one / 255 for number, one in enumerate(pixels)}
