"""Small models and brief settings, which let tests run the manual's commands cheaply."""

import re
import sys
from pathlib import Path

import numpy as np

import reviews
import small_models as models

ENCODER = """encoder (int64[batch, seq] input_ids, int64[batch, seq] attention_mask)
    => (float[batch, seq, 32] y) {
    rows = Gather(table, input_ids)
    mask = Cast<to = 1>(attention_mask)
    column = Unsqueeze(mask, last)
    masked = Mul(rows, column)
    y = MatMul(masked, w)
}"""
RANGE = """shape_range_info {{ name: "{}" min_shape: [1, 8] opt_shape: [1, 16] max_shape: [1, 32] }}
"""
SMALL = """model = "model.onnx"
dims.seq = 16
targets = "onnxruntime:cpu"
"""
SHIPPED = "stand-ins"
"""The folder of the scenarios that stand in for shipped ones."""
# Large models give way to small ones, and other environments to this one.
MODELS = {
    "minilm": f"{SHIPPED}/minilm.toml",
    "text-encoder": f"{SHIPPED}/minilm.toml",
    "embeddings": f"{SHIPPED}/task.toml",
    "smollm2": "builtin:decoder?width=256&depth=1&vocab=256",
    "hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classifier",
    "builtin:decoder": "builtin:decoder?width=256&depth=1&vocab=256",
    "builtin:text-encoder": "builtin:text-encoder?width=64&depth=1&vocab=100",
}
INTERPRETERS = r"[\w-]+/bin/python"
SHORTER = {
    "run": ["--quick", "--threads=1"],
    "ab": ["--budget=0.5", "--threshold=900%", "--threads=1", "-t", "ort:cpu", "-p", "fp32"],
    "optimize": ["--budget=0.1", "--threads=1", "-t", "ort:cpu"],
    "profile": ["--quick", "--no-roofline", "--threads=1", "-t", "ort:cpu"],
}


def cheap(words):
    """Change a backbench command's arguments so that it ends soon."""
    swapped = [
        MODELS.get(word, re.sub(INTERPRETERS, lambda _: sys.executable, word)) for word in words
    ]
    return [*swapped, *SHORTER.get(words[0], [])]


def smaller(text):
    """Swap the built-in models in a file that a guide shows, and shrink its pictures."""
    text = text.replace("side = 16", "side = 4")
    return re.sub(r'(?<=")builtin:[^"]+', lambda found: MODELS.get(found[0], found[0]), text)


def _weights():
    return {"table": models.normal(50, 32), "w": models.normal(32, 32), "last": np.array([2])}


def write_shipped():
    """Write what stands in for the shipped scenarios. One has the three inputs of MiniLM."""
    (folder := Path(SHIPPED)).mkdir()
    graph = ENCODER.replace("attention_mask)\n", "attention_mask, int64[1, seq] token_type_ids)", 1)
    models.save(folder / "model.onnx", graph.replace("batch", "1"), **_weights())
    (folder / "minilm.toml").write_text(SMALL + "inputs.token_type_ids.fill = 0")
    reviews.classifier(folder / "classifier"), reviews.table(20, folder / "reviews.csv")
    keys = 'data = "reviews.csv"', 'precisions = ["fp32", "int8"]', "task.max_drop = 0.2"
    (folder / "task.toml").write_text("\n".join(['model = "classifier"', *keys]))


def write_project():
    """Write the files that the manual supposes its reader to have."""
    write_shipped()
    Path("scenarios").mkdir()
    models.save("batched.onnx", ENCODER, **_weights())
    reviews.classifier(), reviews.table(20)
    names = "model", "model_fp16", "model_quantized", "encoder", "old", "new", "scenarios/model"
    for name in names:
        models.save(f"{name}.onnx", ENCODER.replace("batch", "1"), **_weights())
    for name in "m", "my-scenario", "scenarios/m":
        Path(f"{name}.toml").write_text(SMALL + 'precisions = "fp32"')
    ranges = "".join(map(RANGE.format, ["input_ids", "attention_mask"]))
    Path("shape_range.pbtxt").write_text(ranges)
    ids = np.random.default_rng(0).integers(50, size=(4, 1, 32))
    models.samples("samples", input_ids=ids, attention_mask=np.ones_like(ids))
