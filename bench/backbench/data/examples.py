"""A user's raw data, before any tokenizer or processor has turned it into tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from backbench_runners.protocol import Shapes, Tensors

Medium = Literal["text", "image", "sound"]


@dataclass(frozen=True, slots=True)
class Example:
    """One row of a table, one line of text, or one image or sound file."""

    place: str
    """Where the user finds it, such as `reviews.csv, row 12` or `cats/1.jpg`. It has no root."""
    texts: tuple[str, ...] = ()
    """One text, or the two of a pair."""
    file: Path | None = None
    label: str | None = None
    """Its label as the user wrote it."""
    class_index: int | None = None
    """The class that the label names, if the task is classification."""


@dataclass(frozen=True)
class Dataset:
    medium: Medium
    examples: Callable[[], Iterator[Example]]
    """Reads the data from its start, in memory that doesn't grow with it. A bad row raises."""


class Processor(Protocol):
    """A model's own tokenizer, or its processor of images or sounds.

    Shapes and tensors go by the model's input names, and have a first axis of 1.
    """

    @property
    def identity(self) -> str:
        """A hash of all that decides the tensors, besides the example and the shapes."""

    def fitting_shapes(self, examples: Sequence[Example]) -> Shapes:
        """Choose one shape for each input that it feeds, which the model allows.

        As far as the model allows, no text or sound is cut. An unreadable example raises.
        """

    def is_cut(self, example: Example, shapes: Shapes) -> bool:
        """Say whether some of the example is lost in these shapes."""

    def encode(self, example: Example, shapes: Shapes) -> Tensors:
        """Give the tensors in the model's types, padded or cut to the shapes."""
