"""A model's inputs, as both models and samples know them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

Axis = int | str


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[Axis, ...] | None
    """A dynamic axis has a name. None where even the rank is open."""
    table_size: int | None = None
    """The rows of the smallest table that this input indexes."""


def axis_name(input_name: str, axis: int) -> str:
    """Make the name that a dynamic axis goes by when the model gives it none."""
    return f"{input_name}_{axis}"
