"""Writes and reads small files of raw data."""

from pathlib import Path

from backbench.data.datasets import open_dataset
from backbench.data.tasks import Task

SENTIMENT = ("NEGATIVE", "POSITIVE")


def opened(path, *, names=SENTIMENT, kind="classification", inputs=None, label=None, labels=True):
    task = Task(kind=kind, class_names=tuple(names))
    return open_dataset(Path(path), inputs=inputs, label=label, task=task, wants_labels=labels)


def examples(content, name="t.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(opened(name, **options).examples())


def read(content, name="t.csv", **options):
    """Gives each example's texts, followed by its class."""
    return [(*each.texts, each.class_index) for each in examples(content, name, **options)]


def touch(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.touch()
