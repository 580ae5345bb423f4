"""A model's inputs, as both models and samples know them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

Axis = int | str
Control = float | tuple[float, ...]
"""One value for a whole input, or one for each element along its last axis."""


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[Axis, ...] | None
    """A dynamic axis has a name. None where even the rank is open."""
    table_size: int | None = None
    """The rows of the smallest table that this input indexes."""
    control: Control | None = None
    """The neutral value of a float input that steers the amount of work, as a speed does."""
    indexes_state: bool = False
    """Whether it chooses among the rows of the model's state, as a decoder's `beam_idx` does."""
    aliases: tuple[str, ...] = ()
    """Other names that a user may give it, such as a pipeline's `stage.input`."""

    @property
    def control_text(self) -> str | None:
        """That value, as a scenario's `fill` is written."""
        if isinstance(self.control, tuple):
            return f"[{', '.join(f'{value:g}' for value in self.control)}]"
        return None if self.control is None else f"{self.control:g}"


def axis_name(input_name: str, axis: int) -> str:
    """Make the name that a dynamic axis goes by when the model gives it none."""
    return f"{input_name}_{axis}"
