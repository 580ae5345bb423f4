"""An OpenVINO IR's XML, of version 10 or 11. The .bin is not opened."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import errors

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from backbench.errors import BackbenchError
from backbench.inspection.records import (
    MAX_DEPTH,
    MAX_TEXT_MIB,
    Inspection,
    Tensor,
    dtype_name,
    tally,
    total_gmacs,
)

_AT_THE_END = {
    errors.codes[message]
    for message in (
        errors.XML_ERROR_NO_ELEMENTS,
        errors.XML_ERROR_UNCLOSED_TOKEN,
        errors.XML_ERROR_PARTIAL_CHAR,
    )
}
_NOT_WEIGHTS = ("int32", "int64", "uint32", "uint64", "bool")  # shapes, axes and masks
_UNCOUNTED = ("LSTM", "GRU", "RNN", "Einsum", "Deformable", "Binary")


@dataclass(frozen=True)
class _Layer:
    id: str
    name: str
    type: str
    data: dict[str, str]
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    is_nested: bool


def read(path: Path) -> Inspection:
    if path.stat().st_size > MAX_TEXT_MIB * 2**20:
        raise BackbenchError(f"{path}: an IR's XML holds at most {MAX_TEXT_MIB} MiB")
    net: dict[str, str] = {}
    layers, edges, notes = [], {}, []
    try:
        for element, depth in _elements(path, net):
            if element.tag == "layer":
                layers.append(_layer(element, depth > 2, path))
                element.clear()
            elif element.tag == "edge" and depth == 2:
                edges[element.get("to-layer")] = element.get("from-layer"), element.get("from-port")
    except DefusedXmlException as error:
        raise BackbenchError(f"{path}: it has a DTD or entities, which no IR has") from error
    except (LookupError, ValueError) as error:  # an encoding that expat lacks
        raise BackbenchError(f"{path}: not valid XML: {error}") from error
    except ParseError as error:
        if error.code not in _AT_THE_END or not layers:
            raise BackbenchError(f"{path}: not valid XML: {error}") from error
        notes.append(
            f"It is cut off at line {error.position[0]}, after {len(layers)} whole layers."
        )
    complete, stored = not notes, Counter[str]()
    if not layers:
        raise BackbenchError(f"{path}: the IR has no layers")
    for layer in (one for one in layers if one.type == "Const"):
        if (dtype := dtype_name(layer.data.get("element_type", "unknown"))) not in _NOT_WEIGHTS:
            stored[dtype] += sum(math.prod(_static(t) or ()) for t in layer.outputs.values())
    top = {one.id: one for one in layers if not one.is_nested}
    if not (has_weights := path.with_suffix(".bin").is_file()):
        notes.append(f"Its weights, {path.with_suffix('.bin').name}, are not beside it.")
    return Inspection(
        format="openvino",
        complete=complete,
        inputs=[_parameter(one, path) for one in top.values() if one.type == "Parameter"],
        outputs=[
            _result(one, top, edges.get(one.id)) for one in top.values() if one.type == "Result"
        ],
        ops=tally(one.type for one in layers),
        parameters=stored.total() if complete else None,
        weight_precisions=dict(stored.most_common()),
        gmacs=total_gmacs(map(_macs, layers)) if complete else None,
        details={"name": net.get("name"), "version": int(net["version"]), "has_bin": has_weights},
        notes=notes,
    )


def _elements(path: Path, net: dict[str, str]) -> Iterator[tuple[Element, int]]:
    """Each as it ends, with its depth. `net` gets the root's attributes."""
    depth = 0
    with path.open("rb") as file:
        for event, element in iterparse(file, ("start", "end"), forbid_dtd=True):
            depth += 1 if event == "start" else -1
            if event == "end":
                yield element, depth
            elif depth > MAX_DEPTH:
                raise BackbenchError(f"{path}: nested more than {MAX_DEPTH} deep")
            elif depth == 1:
                net |= element.attrib
                if element.tag != "net":
                    raise BackbenchError(f"{path}: found <{element.tag}>; expected an IR's <net>")
                if (version := net.get("version")) not in ("10", "11"):
                    raise BackbenchError(f"{path}: found IR version {version}; expected 10 or 11")


def _layer(element: Element, is_nested: bool, path: Path) -> _Layer:
    name = element.get("name", "")

    def port(one: Element) -> Tensor:
        sizes = [(dim.text or "").strip() for dim in one.findall("dim")]
        if bad := [size for size in sizes if not re.fullmatch(r"-1|[0-9]{1,18}", size)]:
            raise BackbenchError(f"{path}: layer {name!r} has the size {bad[0]!r}")
        names = re.split(r"(?<!\\),", one.get("names", ""))
        return Tensor(
            name=names[0].replace("\\,", ",") or name,
            dtype=dtype_name(one.get("precision", "")) or None,
            shape=[None if size == "-1" else int(size) for size in sizes],
        )

    if not element.get("type"):
        raise BackbenchError(f"{path}: layer {name!r} has no type")
    return _Layer(
        id=element.get("id", ""),
        name=name,
        type=element.attrib["type"],
        data={key: value for data in element.findall("data") for key, value in data.items()},
        inputs=[port(one) for one in element.findall("input/port")],
        outputs={one.get("id", ""): port(one) for one in element.findall("output/port")},
        is_nested=is_nested,
    )


def _parameter(layer: _Layer, path: Path) -> Tensor:
    tensor = next(iter(layer.outputs.values()), Tensor(name=layer.name))
    dtype = dtype_name(layer.data.get("element_type", "")) or tensor.dtype
    text = layer.data.get("shape", "").replace(" ", "")
    tensor = tensor.model_copy(
        update={"dtype": dtype, "shape": None if text == "..." else tensor.shape}
    )
    if not re.search(r"\d\.\.|\.\.\d", text):
        return tensor
    low, high = [], []
    for axis in text.split(","):
        if not (ends := re.fullmatch(r"\?|-1|([0-9]{0,18})(\.\.([0-9]{0,18}))?", axis)):
            raise BackbenchError(f"{path}: input {layer.name!r} has the shape {text!r}")
        least, most = ends[1], ends[3] if ends[2] else ends[1]
        low.append(int(least) if least else None)
        high.append(int(most) if most else None)
    return tensor.within(low, high)


def _result(
    layer: _Layer, layers: dict[str, _Layer], edge: tuple[str | None, str | None] | None
) -> Tensor:
    source = layers.get(edge[0] or "") if edge else None
    tensor = source.outputs.get(edge[1] or "") if source and edge else None
    return tensor or next(iter(layer.inputs), Tensor(name=layer.name))


def _static(tensor: Tensor) -> list[int] | None:
    sizes = [size for size in tensor.shape or () if isinstance(size, int)]
    return sizes if sizes == tensor.shape else None


def _macs(layer: _Layer) -> int | None:
    kind = layer.type
    if kind.startswith(_UNCOUNTED):
        return None
    if kind not in ("MatMul", "ScaledDotProductAttention") and "Convolution" not in kind:
        return 0
    shapes = [_static(one) for one in (*layer.outputs.values(), *layer.inputs[:2])]
    if layer.is_nested or len(shapes) != 3 or not all(shapes):  # a body may run any number of times
        return None
    output, data, weight = (shape or [] for shape in shapes)
    if kind == "MatMul":
        transposed = layer.data.get("transpose_a", "").casefold() in ("true", "1") and data[1:]
        return math.prod(output) * data[-2 if transposed else -1]
    if "Attention" in kind:
        return math.prod(output[:-1]) * math.prod(weight[-2:-1]) * (weight[-1] + output[-1])
    per_element = math.prod(weight[2 if kind.startswith("Group") else 1 :])
    return math.prod(data if "Backprop" in kind else output) * per_element
