"""Reads a TensorRT engine or a Core ML model. Only its own runtime can, so a worker is asked."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from backbench.errors import BackbenchError, CaseError
from backbench.models.model import Analysis, Model, ModelInput, axis_name
from backbench.precisions import AS_BUILT
from backbench_runners.compiling import Interface, Port

FORMATS = dict.fromkeys((".engine", ".plan", ".trt"), "tensorrt") | dict.fromkeys(
    (".mlpackage", ".mlmodelc", ".mlmodel"), "coreml"
)
COMPILED = (".engine", ".plan", ".trt", ".mlmodelc")

Describe = Callable[[str, Path], Interface]
"""Asks a backend about a file. Raises CaseError."""
Describer = Callable[[list[str]], Describe | None]
"""Chooses among the targets that may run the model."""


def read(path: Path, source: str, digest: str, size_bytes: int, describe: Describe | None) -> Model:
    backend = FORMATS[path.suffix.casefold()]
    if not describe:
        raise BackbenchError(f"{path}: found a {backend} model; expected an ONNX model")
    interface, unread = Interface(inputs=[], outputs=[], precision=None), None
    try:
        interface = describe(backend, path)
    except CaseError as error:
        reason = f"not a readable {backend} model: {error.reason}"
        unread = error if error.skips else CaseError(error.code, reason)
    return Model(
        source=source,
        format=backend,
        path=path,
        digest=digest,
        size_bytes=size_bytes,
        parameters=None,
        stored_precision=interface.precision or AS_BUILT,
        inputs=tuple(map(_input, interface.inputs)),
        outputs=tuple(interface.outputs),
        random_outputs=frozenset(),
        analyse=lambda _: Analysis(None, frozenset()),
        default_shapes={port.name: port.shape for port in interface.inputs},
        unread=unread,
    )


def _input(port: Port) -> ModelInput:
    axes = tuple(
        least if least == most and index not in port.open_axes else axis_name(port.name, index)
        for index, (least, most) in enumerate(zip(port.low, port.high, strict=True))
    )
    return ModelInput(port.name, np.dtype(port.dtype), axes)
