"""Reads an .mlpackage, .mlmodel or .mlmodelc without coremltools, which not every OS has."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from backbench.backends.coreml import ONNX_TENSORS, mil_text
from backbench.backends.coreml.mil_program import CoreMlModel, Feature, Operation, Program, Value
from backbench.errors import BackbenchError
from backbench.models.protos import message_class
from backbench.parser_limits import check_json
from backbench.records.inspection import MAX_TEXT_MIB, dtype_name
from backbench.validation import read_json, read_text

_MAX_BYTES = 2**31  # protobuf's limit
_ARRAY_TYPES = {
    65552: "float16",
    65568: "float32",
    65600: "float64",
    131080: "int8",
    131104: "int32",
}
_MIL_TYPES = (
    {1: "bool", 2: "string", 10: "float16", 11: "float32", 12: "float64", 13: "bfloat16"}
    | {21 + index: f"int{bits}" for index, bits in enumerate((8, 16, 32, 64, 4))}
    | {31 + index: f"uint{bits}" for index, bits in enumerate((8, 16, 32, 64, 4, 2, 1, 6, 3))}
)
_OTHER_TYPES = {"int64": 1, "double": 2, "string": 3, "dictionary": 6, "sequence": 7, "state": 8}
_COLOUR = (20, 30)
_log = logging.getLogger(__name__)
# The fields that are read, from coremltools' Model.proto, FeatureTypes.proto and MIL.proto.
_Model = message_class(
    {
        "Model": {"description": (2, "Description"), "program": (502, "Program")},
        "Description": {
            "input": (1, "Feature*"),
            "output": (10, "Feature*"),
            "state": (13, "Feature*"),
            "functions": (20, "Signature*"),
            "default_function": (21, "str"),
            "metadata": (100, "Metadata"),
        },
        "Metadata": {"user_defined": (100, "Entry*")},
        "Entry": {"key": (1, "str"), "text": (2, "str")},
        "Signature": {
            "name": (1, "str"),
            "input": (2, "Feature*"),
            "output": (3, "Feature*"),
            "state": (6, "Feature*"),
        },
        "Feature": {"name": (1, "str"), "type": (3, "FeatureType")},
        "FeatureType": {"image": (4, "Image"), "array": (5, "Array"), "optional": (1000, "bool")}
        | {name: (number, "Unread") for name, number in _OTHER_TYPES.items()},
        "Unread": {},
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


def read(path: Path, to_run: bool = False) -> CoreMlModel:
    """Read a model. `to_run` asks no more of a compiled one than a run needs."""
    if path.suffix.casefold() == ".mlmodelc":
        return _read_compiled(path, to_run)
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
    signature = next((function for function in whole.functions if function.name == name), whole)
    if not signature.output:
        raise BackbenchError(f"{files[0]}: not a Core ML model: it has no outputs")
    metadata = {entry.key: entry.text for entry in whole.metadata.user_defined}
    try:
        onnx_tensors = _embedded_json(metadata.get(ONNX_TENSORS, "{}"), files[0])
    except ValueError as error:
        raise BackbenchError(f"{files[0]}: its {ONNX_TENSORS} is not valid JSON") from error
    return CoreMlModel(
        inputs=list(map(_feature, signature.input)),
        outputs=list(map(_feature, signature.output)),
        program=_program(model.program, name),
        function=name,
        has_state=bool(signature.state),
        onnx_tensors=onnx_tensors,
    )


def _embedded_json(text: str, path: Path) -> Any:
    check_json(text, path)
    return json.loads(text)


def _program(program: Any, name: str) -> Program | None:
    functions = {entry.name: entry.function for entry in program.functions}
    if not (function := functions.get(name)):
        return None
    blocks = [entry.block for entry in function.blocks if entry.opset == function.opset]
    return Program(
        functions=list(dict.fromkeys([name, *functions])),
        opset=function.opset,
        inputs=[Feature(value=_value(named.name, named.type)) for named in function.inputs],
        outputs=[name for block in blocks for name in block.outputs],
        operations=[op for block in blocks for op in _operations(block)],
    )


def _feature(feature: Any) -> Feature:
    kind, image, array = feature.type, feature.type.image, feature.type.array
    if kind.HasField("image"):
        found = _image(feature.name, image.height, image.width, image.colour_space in _COLOUR)
    else:
        ranges = [(sizes.low, sizes.high) for sizes in array.ranged.ranges]
        choices = [list(shape.sizes) for shape in array.enumerated.shapes]
        found = _array(feature.name, _ARRAY_TYPES.get(array.type), array.shape, ranges, choices)
    other_type = next(filter(kind.HasField, _OTHER_TYPES), None)
    return found.replace(is_optional=kind.optional, other_type=other_type)


def _image(name: str, height: int, width: int, is_colour: bool) -> Feature:
    return Feature(value=Value(name, "image", (height, width, 3) if is_colour else (height, width)))


def _array(name: str, dtype: str | None, shape: Any, ranges: Any, choices: Any) -> Feature:
    value = Value(name, dtype, tuple(shape) or None)
    default = value.shape if ranges or choices else None
    return Feature(value=value, ranges=ranges, choices=choices, default=default)


def _value(name: str, kind: Any) -> Value:
    tensor = kind.tensor
    sizes = (dim.constant.size if dim.HasField("constant") else None for dim in tensor.dimensions)
    known = kind.HasField("tensor") and tensor.rank >= 0
    return Value(name, _MIL_TYPES.get(tensor.type), tuple(sizes) if known else None)


def _operations(block: Any) -> Iterator[Operation]:
    for op in block.operations:
        for inner in op.blocks:
            yield from _operations(inner)
        bound = {arg.name: arg.argument.bindings[0] for arg in op.inputs if arg.argument.bindings}
        written = [arg.value for arg in (*op.attributes, *bound.values()) if arg.HasField("value")]
        yield Operation(
            op.type,
            [_value(result.name, result.type) for result in op.outputs],
            {parameter: arg.name for parameter, arg in bound.items() if arg.name},
            [_value("", value.type) for value in written],
            bool(op.blocks),
        )


def _read_compiled(path: Path, to_run: bool) -> CoreMlModel:
    """Read the metadata.json that Xcode leaves in an .mlmodelc, and an ML program's text."""
    text, metadata = path / "model.mil", path / "metadata.json"
    if not (text.is_file() or metadata.is_file()):
        advice = "; name its .mlmodel instead" if to_run else ""
        raise BackbenchError(f"{path}: it has no model.mil and no metadata.json{advice}")
    try:
        (facts,) = read_json(metadata, "Core ML's metadata", 16) if metadata.is_file() else [{}]
        function = facts.get("defaultFunctionName", "main")
        needs_text = not (to_run and "inputSchema" in facts)
        program = _read_text(text, function, to_run, needs_text) if text.is_file() else None
        if program and needs_text:
            return CoreMlModel.of(program)
        inputs = [one for one in facts["inputSchema"] if not to_run or one.get("isOptional") != "1"]
        return CoreMlModel(
            inputs=list(map(_described, inputs)),
            outputs=list(map(_named if to_run else _described, facts["outputSchema"])),
            program=program,
            function=function,
            has_state=bool(facts.get("stateSchema")),
            layer_counts=dict(facts.get("neuralNetworkLayerTypeHistogram", {})),
        )
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise BackbenchError(f"{metadata}: not Core ML's metadata ({error!r})") from error


def _read_text(path: Path, function: str, to_run: bool, is_needed: bool) -> Program | None:
    """Parse model.mil. A run can do without it, if metadata.json has the inputs and outputs."""
    try:
        program = mil_text.parse(read_text(path, "a MIL program", MAX_TEXT_MIB), path, function)
    except BackbenchError as error:
        if is_needed:
            raise
        _log.warning("%s; the model's precision is therefore not known", error)
        return None
    if to_run and not program.outputs:
        raise BackbenchError(f"its {path.name} is cut off")
    return program


def _named(feature: dict[str, str]) -> Feature:
    return Feature(value=Value(feature["name"], None, None))


def _described(feature: dict[str, str]) -> Feature:
    """Read a feature of metadata.json, in which every value is a string, lists too."""
    name, kind = feature["name"], feature["type"]
    if kind == "Image":
        size = int(feature["height"]), int(feature["width"])
        found = _image(name, *size, feature["isColor"] == "1")
    else:
        keys = "shape", "shapeRange", "enumeratedShapes"
        dtype = dtype_name(feature.get("dataType", "")) or None
        found = _array(name, dtype, *(json.loads(feature.get(key, "[]")) for key in keys))
    other_type = None if kind in ("Image", "MultiArray") else kind
    return found.replace(other_type=other_type)
