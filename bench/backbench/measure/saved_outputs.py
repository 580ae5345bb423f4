"""Keeps a case's inputs and outputs in the folder that `--save-outputs` names."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from backbench.files import content_key, move, write_text, writing
from backbench.measure.reference import Reference
from backbench.measure.tasks.rows import examples_of
from backbench.scenario.cases import Case
from backbench_runners.protocol import Tensors
from backbench_runners.tensor_files import read_tensors, write_tensors


@dataclass(frozen=True)
class SavedOutputs:
    folder: Path
    run_id: str
    keeps_all: bool = False

    def save_first(self, case: Case, outputs: Path) -> Path:
        """Save the timed sample with its outputs."""
        path = self.folder / f"{self._name(case)}.npz"
        _save(path, case.samples[0].tensors() | read_tensors(outputs))
        return path

    def save_each(
        self, case: Case, results: Iterable[Tensors], reference: Reference | None
    ) -> Iterator[Tensors]:
        """Pass on each sample's outputs, after saving them and the reference's with the inputs."""
        name = self._name(case)
        write_text(index := self.folder / f"{name}.jsonl", "")
        for number, outputs in enumerate(results):
            inputs, file = case.samples[number].tensors(), f"{name}/{number:06}.npz"
            _save(self.folder / file, inputs | outputs)
            reference_file = None
            if reference:  # the cases that have one reference share its files
                stored = reference.outputs[number]
                key = content_key(self.run_id, stored.parent)[:8]
                reference_file = f"reference-{key}/{number:06}.npz"
                if not (self.folder / reference_file).exists():
                    _save(self.folder / reference_file, inputs | read_tensors(stored))
            for row, example in enumerate(examples_of(case, number)):
                line = {
                    "file": file,
                    "reference_file": reference_file,
                    "row": row,
                    "place": example.place,
                    "text": example.texts[0] if example.texts else None,
                    "text_pair": example.texts[1] if len(example.texts) > 1 else None,
                    "label": example.label,
                    "class_index": example.class_index,
                }
                write_text(index, json.dumps(line) + "\n", "a")
            yield outputs

    def _name(self, case: Case) -> str:
        stem = re.sub(r"[^\w=.-]+", "_", case.id).encode()[:120].decode(errors="ignore")
        return f"{stem}-{content_key(self.run_id, case.id)[:8]}"


def _save(path: Path, tensors: Tensors) -> None:
    """Write under another name first, so that a resumed run finds no half of a file."""
    path.parent.mkdir(exist_ok=True)
    with writing(path):
        write_tensors(unfinished := path.with_suffix(".part"), tensors)
        move(unfinished, path)
