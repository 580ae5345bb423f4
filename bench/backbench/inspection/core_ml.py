"""An .mlpackage, .mlmodel or .mlmodelc, without coremltools, which not every OS has."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from backbench.errors import BackbenchError
from backbench.inspection import mil_program, mil_text
from backbench.inspection.mil_program import Operation, Program, Value
from backbench.inspection.protos import message_class
from backbench.inspection.records import MAX_TEXT_MIB, Inspection, Tensor, dtype_name
from backbench.validation import read_json, read_text

FORMAT = "coreml"
_MAX_BYTES = 2**31  # protobuf's limit
_NO_PROGRAM = "It is no ML program, but a neural network or a pipeline, whose layers are not read."
_ARRAY_TYPES = {
    65552: "float16",
    65568: "float32",
    65600: "float64",
    131080: "int8",
    131104: "int32",
}
_MIL_TYPES = {
    1: "bool",
    2: "string",
    10: "float16",
    11: "float32",
    12: "float64",
    13: "bfloat16",
    21: "int8",
    22: "int16",
    23: "int32",
    24: "int64",
    25: "int4",
    31: "uint8",
    32: "uint16",
    33: "uint32",
    34: "uint64",
    35: "uint4",
    36: "uint2",
    37: "uint1",
    38: "uint6",
    39: "uint3",
}
_COLOUR = (20, 30)
# The fields that are read, from coremltools' Model.proto, FeatureTypes.proto and MIL.proto.
_Model = message_class(
    {
        "Model": {"description": (2, "Description"), "program": (502, "Program")},
        "Description": {
            "input": (1, "Feature*"),
            "output": (10, "Feature*"),
            "functions": (20, "Signature*"),
            "default_function": (21, "str"),
        },
        "Signature": {"name": (1, "str"), "input": (2, "Feature*"), "output": (3, "Feature*")},
        "Feature": {"name": (1, "str"), "type": (3, "FeatureType")},
        "FeatureType": {"image": (4, "Image"), "array": (5, "Array")},
        "Image": {"width": (1, "int"), "height": (2, "int"), "colour_space": (3, "int")},
        "Array": {
            "shape": (1, "int*"),
            "type": (2, "int"),
            "enumerated": (21, "Shapes"),
            "ranged": (31, "Ranges"),
        },
        "Shapes": {"shapes": (1, "Shape*")},
        "Shape": {"sizes": (1, "int*")},
        "Ranges": {"ranges": (1, "Range*")},
        "Range": {"low": (1, "int"), "high": (2, "int")},
        "Program": {"functions": (2, "NamedFunction*")},
        "NamedFunction": {"name": (1, "str"), "function": (2, "Function")},
        "Function": {"inputs": (1, "Named*"), "opset": (2, "str"), "blocks": (3, "NamedBlock*")},
        "NamedBlock": {"opset": (1, "str"), "block": (2, "Block")},
        "Block": {"outputs": (2, "str*"), "operations": (3, "Operation*")},
        "Operation": {
            "type": (1, "str"),
            "inputs": (2, "NamedArgument*"),
            "outputs": (3, "Named*"),
            "blocks": (4, "Block*"),
            "attributes": (5, "NamedValue*"),
        },
        "NamedArgument": {"name": (1, "str"), "argument": (2, "Argument")},
        "Argument": {"bindings": (1, "NamedValue*")},
        "NamedValue": {"name": (1, "str"), "value": (2, "Value")},
        "Value": {"type": (2, "Type")},
        "Named": {"name": (1, "str"), "type": (2, "Type")},
        "Type": {"tensor": (1, "TensorType")},
        "TensorType": {"type": (1, "int"), "rank": (2, "int"), "dimensions": (3, "Dimension*")},
        "Dimension": {"constant": (1, "Constant")},
        "Constant": {"size": (1, "int")},
    }
)


def read(path: Path) -> Inspection:
    if path.suffix.casefold() == ".mlmodelc":
        return _read_compiled(path)
    files = sorted(path.rglob("[!.]*.mlmodel")) if path.is_dir() else [path]
    if len(files) != 1:
        raise BackbenchError(f"{path}: found {len(files)} .mlmodel files in it; expected one")
    if files[0].stat().st_size > _MAX_BYTES:
        raise BackbenchError(f"{files[0]}: an .mlmodel holds at most 2 GiB")
    try:
        model = _Model.FromString(files[0].read_bytes())
    except DecodeError as error:
        raise BackbenchError(f"{files[0]}: not a Core ML model, or a corrupt one") from error
    whole = model.description
    name = whole.default_function or "main"
    features = next((one for one in whole.functions if one.name == name), whole)
    if not features.output:
        raise BackbenchError(f"{files[0]}: not a Core ML model: it has no outputs")
    ends = {"inputs": list(map(_feature, features.input))}
    functions = {one.name: one.function for one in model.program.functions}
    if not (function := functions.get(name)):
        ends["outputs"] = list(map(_feature, features.output))
        return Inspection(format=FORMAT, complete=False, notes=[_NO_PROGRAM]).model_copy(
            update=ends
        )
    blocks = [one.block for one in function.blocks if one.opset == function.opset]
    program = Program(
        functions=list(dict.fromkeys([name, *functions])),
        opset=function.opset,
        inputs=[_value(one.name, one.type).tensor() for one in function.inputs],
        outputs=[name for block in blocks for name in block.outputs],
        operations=[op for block in blocks for op in _operations(block)],
    )
    return mil_program.inspect(program, FORMAT).model_copy(update=ends)


def _feature(feature: Any) -> Tensor:
    image, array = feature.type.image, feature.type.array
    if feature.type.HasField("image"):
        shape = [image.height, image.width, *[3] * (image.colour_space in _COLOUR)]
        return Tensor(name=feature.name, dtype="image", shape=shape)
    default = list(array.shape) or None
    tensor = Tensor(name=feature.name, dtype=_ARRAY_TYPES.get(array.type), shape=default)
    choices = [list(one.sizes) for one in array.enumerated.shapes]
    return _flexible(tensor, [[one.low, one.high] for one in array.ranged.ranges], choices, default)


def _flexible(
    tensor: Tensor, ranges: list[list[int]], choices: list[list[int]], default: list[int] | None
) -> Tensor:
    if ranges:
        highs = (high if high >= 0 else None for _, high in ranges)
        return tensor.within((low for low, _ in ranges), highs, opt=default)
    return tensor.among(choices, default) if choices else tensor


def _value(name: str, kind: Any) -> Value:
    tensor = kind.tensor
    sizes = (one.constant.size if one.HasField("constant") else None for one in tensor.dimensions)
    known = kind.HasField("tensor") and tensor.rank >= 0
    return Value(name, _MIL_TYPES.get(tensor.type), tuple(sizes) if known else None)


def _operations(block: Any) -> Iterator[Operation]:
    for op in block.operations:
        for inner in op.blocks:
            yield from _operations(inner)
        bound = {one.name: one.argument.bindings[0] for one in op.inputs if one.argument.bindings}
        written = [one.value for one in (*op.attributes, *bound.values()) if one.HasField("value")]
        yield Operation(
            op.type,
            [_value(one.name, one.type) for one in op.outputs],
            {parameter: one.name for parameter, one in bound.items() if one.name},
            [_value("", value.type) for value in written],
            bool(op.blocks),
        )


def _read_compiled(path: Path) -> Inspection:
    """Xcode leaves a metadata.json in it, and every ML program its text."""
    text, metadata = path / "model.mil", path / "metadata.json"
    if not (text.is_file() or metadata.is_file()):
        raise BackbenchError(f"{path}: it has no model.mil and no metadata.json")
    try:
        (facts,) = read_json(metadata, "Core ML's metadata", 16) if metadata.is_file() else [{}]
        if text.is_file():
            function = facts.get("defaultFunctionName", "main")
            program = mil_text.parse(read_text(text, "a MIL program", MAX_TEXT_MIB), text, function)
            return mil_program.inspect(program, FORMAT)
        return Inspection(
            format=FORMAT,
            complete=False,
            inputs=list(map(_described, facts["inputSchema"])),
            outputs=list(map(_described, facts["outputSchema"])),
            ops=facts.get("neuralNetworkLayerTypeHistogram", {}),
            notes=[_NO_PROGRAM],
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BackbenchError(f"{metadata}: not Core ML's metadata ({error!r})") from error


def _described(feature: dict[str, str]) -> Tensor:
    """Every value in metadata.json is a string, lists too."""
    if feature["type"] == "Image":
        shape = [feature["height"], feature["width"], *["3"] * (feature["isColor"] == "1")]
        return Tensor(name=feature["name"], dtype="image", shape=[int(size) for size in shape])
    default, ranges, choices = (
        json.loads(feature.get(key, "[]")) for key in ("shape", "shapeRange", "enumeratedShapes")
    )
    dtype = dtype_name(feature.get("dataType", "")) or None
    tensor = Tensor(name=feature["name"], dtype=dtype, shape=default or None)
    return _flexible(tensor, ranges, choices, default or None)
