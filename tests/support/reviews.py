"""A tiny sentiment classifier with its tokenizer, and labelled sentences for it."""

from pathlib import Path

import small_models
import task_models

FILLERS = [f"w{number}" for number in range(60)]
WORDS = ["[PAD]", "[UNK]", "good", "bad", *FILLERS]


def classifier(folder="classifier", batch="batch"):
    """Save a model that sums its real tokens, and calls a text with `good` positive."""
    (folder := Path(folder)).mkdir(exist_ok=True)
    table = small_models.normal(len(WORDS), 32, scale=0.1)
    table[2, 0], table[3, 1] = 3, 3
    head = small_models.normal(32, 2, seed=1, scale=0.05)
    head[0, 1], head[1, 0] = 1, 1
    task_models.summing_model(folder / "model.onnx", table, head, batch)
    config = {"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}, "max_position_embeddings": 64}
    task_models.write_config(folder, "BertForSequenceClassification", **config)
    task_models.write_tokenizer(folder, WORDS)
    return folder / "model.onnx"


def sentence(number):
    """Make a distinct sentence of 4 to 10 words. Those with an odd number are positive."""
    fillers = [FILLERS[number // 60**place % 60] for place in range(3)]
    return " ".join(["good" if number % 2 else "bad", *fillers, *FILLERS[: number % 7]])


def table(count, path="reviews.csv", first=0):
    """Write sentences whose labels alternate."""
    numbers = range(first, first + count)
    rows = [f"{sentence(n)},{'positive' if n % 2 else 'negative'}\n" for n in numbers]
    Path(path).write_text("".join(["sentence,label\n", *rows]))
    return Path(path)
