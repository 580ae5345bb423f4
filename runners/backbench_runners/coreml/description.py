"""What a Core ML model holds, and how an .mlpackage or .mlmodel says it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coremltools.models.utils import load_spec
from coremltools.proto import FeatureTypes_pb2, MIL_pb2

from backbench_runners.compiling import UNBOUNDED, Port
from backbench_runners.protocol import UnsupportedError

ONNX_TENSORS = "backbench.onnx_tensors"
"""In a converted package's metadata: each ONNX input's and output's name there, and its rank."""
_FLOATS = {"FLOAT16": "fp16", "FLOAT32": "fp32"}


@dataclass(frozen=True)
class Step:
    """An operation of an ML program."""

    op_type: str
    dtype: str
    """Its first result's: fp16, int32 and so on."""
    operands: dict[str, str]
    """The names of the results that it reads, by parameter."""
    stored_types: frozenset[str] = frozenset()
    """Of the constants that are written within it."""


@dataclass(frozen=True, kw_only=True)
class Description:
    inputs: list[Port]
    outputs: list[str]
    steps: dict[str, Step]
    """By their first result's name. Empty for the older neural networks, and for pipelines."""
    function: str = "main"
    images: frozenset[str] = frozenset()
    has_state: bool = False
    onnx_tensors: dict[str, tuple[str, int]] = field(default_factory=dict)


def fixed_port(name: str, dtype: str, shape: list[int]) -> Port:
    return Port(name=name, dtype=dtype, shape=shape, low=shape, high=shape)


def flexible_port(
    name: str, dtype: str, shape: list[int], ranges: list[list[int]], choices: list[list[int]]
) -> Port:
    ranges = ranges or [[min(sizes), max(sizes)] for sizes in zip(shape, *choices, strict=False)]
    low, high = [a for a, _ in ranges], [b if b >= 0 else UNBOUNDED for _, b in ranges]
    default = shape or (choices[0] if choices else low)
    return Port(name=name, dtype=dtype, shape=default, low=low, high=high, choices=choices)


def image_port(name: str, height: int, width: int, is_colour: bool) -> Port:
    return fixed_port(name, "uint8", [height, width, 3] if is_colour else [height, width])


def not_a_tensor(name: str, kind: str) -> UnsupportedError:
    return UnsupportedError(f"input {name!r} is of type {kind}; expected an array or an image")


def default_function(spec: Any) -> Any:
    """What lists the inputs and outputs: a model with several functions has one for each."""
    whole = spec.description
    return next((f for f in whole.functions if f.name == whole.defaultFunctionName), whole)


def read_package(path: Path) -> Description:
    spec = load_spec(str(path))
    features, name = default_function(spec), spec.description.defaultFunctionName or "main"
    if not features.output:
        raise ValueError("it is not a Core ML model: it has no outputs")
    steps = {}
    if spec.HasField("mlProgram"):
        function = spec.mlProgram.functions[name]
        steps = dict(_steps(function.block_specializations[function.opset]))
    return Description(
        inputs=[_port(one) for one in features.input if not one.type.isOptional],
        outputs=[one.name for one in features.output],
        steps=steps,
        function=name,
        images=frozenset(one.name for one in features.input if one.type.HasField("imageType")),
        has_state=bool(features.state),
        onnx_tensors=json.loads(spec.description.metadata.userDefined.get(ONNX_TENSORS, "{}")),
    )


def _port(feature: Any) -> Port:
    kind = feature.type.WhichOneof("Type")
    if kind == "imageType":
        image = feature.type.imageType
        is_colour = image.colorSpace in (image.RGB, image.BGR)
        return image_port(feature.name, image.height, image.width, is_colour)
    if kind != "multiArrayType":
        raise not_a_tensor(feature.name, kind.removesuffix("Type"))
    array = feature.type.multiArrayType
    return flexible_port(
        feature.name,
        FeatureTypes_pb2.ArrayFeatureType.ArrayDataType.Name(array.dataType).lower(),
        list(array.shape),
        [[sizes.lowerBound, sizes.upperBound] for sizes in array.shapeRange.sizeRanges],
        [list(choice.shape) for choice in array.enumeratedShapes.shapes],
    )


def _steps(block: Any) -> Iterator[tuple[str, Step]]:
    for op in block.operations:
        for inner in op.blocks:
            yield from _steps(inner)
        if op.outputs:
            bound = {key: one.arguments[0] for key, one in op.inputs.items() if one.arguments}
            constants = [*op.attributes.values(), *(one.value for one in bound.values())]
            step = Step(
                op.type,
                _dtype(op.outputs[0].type),
                {key: one.name for key, one in bound.items() if one.name},
                frozenset(_dtype(value.type) for value in constants),
            )
            yield op.outputs[0].name, step


def _dtype(value_type: Any) -> str:
    name = MIL_pb2.DataType.Name(value_type.tensorType.dataType)
    return _FLOATS.get(name, str(name).lower())
