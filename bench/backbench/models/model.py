"""What the rest of backbench knows about a model, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from backbench.errors import CaseError
from backbench.models.nodes import Graph
from backbench_runners.protocol import Shapes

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
    """The name that a dynamic axis goes by when the model gives it none."""
    return f"{input_name}_{axis}"


@dataclass(frozen=True)
class Analysis:
    """A model at given input shapes."""

    macs: int | None
    fixed_outputs: frozenset[str]
    """Outputs whose size is known to follow from the input shapes alone."""
    node_macs: dict[str, int] = field(default_factory=dict)
    """Of the ONNX nodes that have any, by name."""


@dataclass(frozen=True, kw_only=True)
class Model:
    source: str
    format: str
    path: Path | None
    """None for a built-in workload, which is written to the cache when it is needed."""
    digest: str
    size_bytes: int
    parameters: int | None
    stored_precision: str
    inputs: tuple[ModelInput, ...]
    outputs: tuple[str, ...]
    random_outputs: frozenset[str]
    has_unnamed_dims: bool = False
    outline: onnx.ModelProto | None = None
    """An ONNX model's graph, without its large tensors."""
    analyse: Callable[[Shapes], Analysis]
    graph: Callable[[Shapes], Graph | None] = lambda _: None
    files: tuple[Path, ...] = ()
    """`path` and its weights, or all that is in it."""
    default_shapes: Shapes = field(default_factory=dict)
    """Those that a vendor's model was made for."""
    unread: CaseError | None = None
    """Why a vendor's model can't be read here. It then has no inputs and no outputs."""

    @property
    def is_native(self) -> bool:
        """Whether it is in the format of a runtime that runs it just as it is."""
        return self.format in ("tensorrt", "coreml")
