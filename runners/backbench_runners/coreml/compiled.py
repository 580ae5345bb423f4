"""Describes an .mlmodelc. Xcode leaves a metadata.json in it, and every ML program its text."""

import json
import re
from pathlib import Path
from typing import Any

from backbench_runners.compiling import Port
from backbench_runners.coreml.description import (
    Description,
    Step,
    flexible_port,
    image_port,
    not_a_tensor,
)

# The compiler prints one statement to a line.
_FUNCTION = re.compile(r"^\s*func (\w+)<\w+>\((.*?)\) (.*)\{$", re.M)
_PARAMETER = re.compile(r"(?<!state<)tensor<(\w+), \[([^\]]*)\]> (\w+)")
_STATEMENT = re.compile(r"^\s*tensor<(\w+), \[[^\]]*\]> (\w+)[^=\n]* = (\w+)\((.*)$", re.M)
_RESULTS = re.compile(r"\} -> \((.*)\);")
_SHAPE = re.compile(r'\{"(\w+)", (\[[-\d, \[\]]*\])\}')
_NUMPY_NAMES = {"fp16": "float16", "fp32": "float32"}


def read_compiled(path: Path) -> Description:
    metadata, program = path / "metadata.json", path / "model.mil"
    if not metadata.is_file():
        if not program.is_file():
            raise ValueError("it has no metadata.json and no model.mil; name its .mlmodel instead")
        return _read_program(program, "main")
    (facts,) = json.loads(metadata.read_bytes())
    function = facts.get("defaultFunctionName", "main")
    return Description(
        inputs=[_port(one) for one in facts["inputSchema"] if one.get("isOptional") != "1"],
        outputs=[one["name"] for one in facts["outputSchema"]],
        steps=_read_program(program, function).steps if program.is_file() else {},
        function=function,
        images=frozenset(one["name"] for one in facts["inputSchema"] if one["type"] == "Image"),
        has_state=bool(facts.get("stateSchema")),
    )


def _port(feature: dict[str, Any]) -> Port:
    """Every value in metadata.json is a string, lists too."""
    name = feature["name"]
    if feature["type"] == "Image":
        size = int(feature["height"]), int(feature["width"])
        return image_port(name, *size, feature["isColor"] == "1")
    if feature["type"] != "MultiArray":
        raise not_a_tensor(name, feature["type"])
    shapes = (json.loads(feature.get(k, "[]")) for k in ("shape", "shapeRange", "enumeratedShapes"))
    return flexible_port(name, feature["dataType"].lower(), *shapes)


def _read_program(path: Path, wanted: str) -> Description:
    _, *parts = _FUNCTION.split(path.read_text(encoding="utf-8"))
    functions = {parts[at]: parts[at + 1 : at + 4] for at in range(0, len(parts), 4)}
    if not functions:
        raise ValueError(f"its {path.name} has no function")
    name = wanted if wanted in functions else next(iter(functions))
    parameters, attributes, body = functions[name]
    if not (results := _RESULTS.findall(body)):
        raise ValueError(f"its {path.name} is cut off")
    return Description(
        inputs=[_parameter(attributes, *found) for found in _PARAMETER.findall(parameters)],
        outputs=results[-1].split(", "),
        steps={
            result: Step(
                op_type,
                dtype,
                dict(re.findall(r"(\w+) = (\w+)[,)]", rest)),
                frozenset(re.findall(r"tensor<(\w+),", rest)),
            )
            for dtype, result, op_type, rest in _STATEMENT.findall(body)
        },
        function=name,
        has_state="state<" in parameters,
    )


def _parameter(attributes: str, dtype: str, sizes: str, name: str) -> Port:
    def shapes_in(section: str) -> list[Any]:
        text = attributes.partition(f'("{section}", ')[2].partition(")")[0]
        return [json.loads(shape) for owner, shape in _SHAPE.findall(text) if owner == name]

    default = next(iter(shapes_in("DefaultShapes")), None) or json.loads(f"[{sizes}]")
    ranges: list[list[int]] = next(iter(shapes_in("RangeDims")), [])
    dtype = _NUMPY_NAMES.get(dtype, dtype)
    return flexible_port(name, dtype, default, ranges, shapes_in("EnumeratedShapes"))
