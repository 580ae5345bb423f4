"""Holds what every tool is given, and judges outputs without any of backbench's code."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Run = Callable[[Arrays], Arrays]
Part = Literal["calibration", "searched", "held_out"]
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Example:
    inputs: Arrays
    reference: Arrays
    """The outputs of the original model in a plain ONNX Runtime session."""
    label: int | None


@dataclass(frozen=True)
class Problem:
    folder: str
    """It holds the samples as .npz files, and the peers' models."""
    model: str
    labels: dict[str, list[int | None]]
    """For each part of the samples, their classes."""
    metric: Literal["worst cosine", "accuracy", "agreement"]
    allowed_loss: float
    has_vnni: bool

    @staticmethod
    def read(path: Path) -> "Problem":
        return Problem(**json.loads(path.read_text(encoding="utf-8")))

    @property
    def gate_name(self) -> str:
        return f"{self.metric.replace(' ', '-')}-{self.allowed_loss:.6g}"

    @property
    def is_transformer(self) -> bool:
        return "input_ids" in next(self.examples("held_out")).inputs

    def files(self, part: Part, number: int) -> tuple[Path, Path]:
        """Name the files of a sample's inputs and of its reference outputs."""
        return Path(self.folder, part, f"{number}.npz"), Path(
            self.folder, part, f"{number}.out.npz"
        )

    def examples(self, part: Part) -> Iterator[Example]:
        for number, label in enumerate(self.labels[part]):
            inputs, reference = map(read_arrays, self.files(part, number))
            yield Example(inputs, reference, label)

    def score(self, example: Example, outputs: Arrays) -> float:
        """Give a sample's worst cosine over its outputs, or 1 for the right class and else 0."""
        if self.metric == "worst cosine":
            mask = example.inputs.get("attention_mask")
            return min(_cosine(one, outputs[name], mask) for name, one in example.reference.items())
        ((name, reference),) = example.reference.items()
        right = reference.argmax() if example.label is None else example.label
        return float(outputs[name].argmax() == right)

    def total(self, scores: list[float]) -> float:
        return min(scores) if self.metric == "worst cosine" else float(np.mean(scores))


@dataclass(frozen=True)
class Verdict:
    passes: bool
    text: str


def read_arrays(path: Path) -> Arrays:
    with np.load(path) as stored:
        return dict(stored)


def judge(problem: Problem, run: Run, *, stops_early: bool) -> Verdict:
    """Judge on the held-out samples. One cosine below the gate settles a miss."""
    scores, reference_scores, allowed = [], [], problem.allowed_loss + _ROUNDING
    for example in problem.examples("held_out"):
        scores.append(problem.score(example, run(example.inputs)))
        reference_scores.append(problem.score(example, example.reference))
        if stops_early and problem.metric == "worst cosine" and 1 - scores[-1] > allowed:
            break
    score, reference = problem.total(scores), problem.total(reference_scores)
    figure = f"{score:.5f}"
    if problem.metric != "worst cosine":
        figure = f"{score:.2%} against the original's {reference:.2%}"
    text = (
        f"{problem.metric} {figure} on {len(scores)} of {len(problem.labels['held_out'])} samples"
    )
    return Verdict(reference - score <= allowed, text)


def _cosine(reference: NDArray[Any], found: NDArray[Any], mask: NDArray[Any] | None) -> float:
    if mask is not None and reference.ndim > 2 and reference.shape[:2] == mask.shape:
        reference, found = reference[mask == 1], found[mask == 1]
    left, right = (values.astype(np.float64).ravel() for values in (reference, found))
    # Sums of products, since a call of BLAS would start threads beside the runtime's.
    with np.errstate(all="ignore"):
        cosine = (left * right).sum() / np.sqrt((left * left).sum() * (right * right).sum())
    return float(np.nan_to_num(cosine, nan=-1))
