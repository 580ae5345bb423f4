"""Reads an IR of version 10 or 11, to run it or to inspect it. OpenVINO only infers its shapes."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import errors

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from backbench.errors import BackbenchError
from backbench.files import check_file
from backbench.grouping import group_by
from backbench.models.model import Graph, Model, ModelFile, Node, unusable_input
from backbench.records import inspection
from backbench.records.inspection import Inspection, Tensor, dtype_name, giga
from backbench.tensors import ModelInput
from backbench.wording import tally
from backbench_runners.macs import count_macs, total_macs
from backbench_runners.protocol import Shapes

_NOT_WEIGHTS = ("int32", "int64", "uint32", "uint64", "bool")  # shapes, axes and masks
_TRACE_LINES = ("Exception from", "Check ")  # where in its own code OpenVINO failed
_KEEPS_VALUES = ("Convert", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "StridedSlice", "Slice")
_AT_THE_END = {
    errors.codes[errors.XML_ERROR_NO_ELEMENTS],
    errors.codes[errors.XML_ERROR_UNCLOSED_TOKEN],
    errors.codes[errors.XML_ERROR_PARTIAL_CHAR],
}
PortId = tuple[str, str]
"""A layer's id, and the id of one of its ports."""


class Layer:
    def __init__(self, element: Element, is_nested: bool, path: Path) -> None:
        self.id, self.name = element.get("id", ""), element.get("name", "")
        self.type, self._path = element.get("type", ""), path
        if not self.type:
            raise BackbenchError(f"{path}: layer {self.name!r} has no type")
        self.is_nested = is_nested
        """Whether it is in the body of a loop or a branch."""
        self.data = {key: value for data in element.findall("data") for key, value in data.items()}
        inputs, outputs = element.findall("input/port"), element.findall("output/port")
        self.inputs = {port.get("id", ""): self._tensor(port) for port in inputs}
        self.outputs = {port.get("id", ""): self._tensor(port) for port in outputs}
        self.names = {port.get("id", ""): _names(port, "names") for port in outputs}
        """All the names of each output port's tensor."""
        self.output_names = _names(element, "output_names")
        """The names that a Result gives to the model's output."""

    def _tensor(self, port: Element) -> Tensor:
        sizes = [(dim.text or "").strip() for dim in port.findall("dim")]
        if bad := [size for size in sizes if not re.fullmatch(r"-1|[0-9]{1,18}", size)]:
            raise BackbenchError(f"{self._path}: layer {self.name!r} has the size {bad[0]!r}")
        return Tensor(
            name=next(iter(_names(port, "names")), self.name),
            dtype=dtype_name(port.get("precision", "")) or None,
            shape=[None if size == "-1" else int(size) for size in sizes],
        )

    def parameter(self) -> Tensor:
        """Describe the input that a Parameter layer declares, with the bounds of its shape."""
        tensor = next(iter(self.outputs.values()), Tensor(name=self.name))
        dtype = dtype_name(self.data.get("element_type", "")) or tensor.dtype
        text = self.data.get("shape", "").replace(" ", "")
        tensor = tensor.replace(dtype=dtype, shape=None if text == "..." else tensor.shape)
        if not re.search(r"\d\.\.|\.\.\d", text):
            return tensor
        low, high = [], []
        for axis in text.split(","):
            if not (ends := re.fullmatch(r"\?|-1|([0-9]{0,18})(\.\.([0-9]{0,18}))?", axis)):
                raise BackbenchError(f"{self._path}: input {self.name!r} has the shape {text!r}")
            least, most = ends[1], ends[3] if ends[2] else ends[1]
            low.append(int(least) if least else None)
            high.append(int(most) if most else None)
        return tensor.within(low, high)

    def macs(self) -> int | None:
        output = next((tensor.static_shape for tensor in self.outputs.values()), None)
        macs = count_macs(self.type, [t.static_shape for t in self.inputs.values()], output)
        return None if macs and self.is_nested else macs  # a body may run any number of times


class Ir:
    def __init__(self, path: Path) -> None:
        self.layers: list[Layer] = []
        self.sources: dict[PortId, PortId] = {}
        """The output port that each input port reads, for the layers that are not nested."""
        self.cut_off_at: int | None = None
        """The line at which the file ends too early."""
        try:
            with path.open("rb") as file:
                self._parse(file, path)
        except DefusedXmlException as error:
            raise BackbenchError(f"{path}: it has a DTD or entities, which no IR has") from error
        except (ParseError, LookupError, ValueError) as error:  # the last two: an unknown encoding
            if not (isinstance(error, ParseError) and error.code in _AT_THE_END and self.layers):
                raise BackbenchError(f"{path}: not valid XML: {error}") from error
            self.cut_off_at = error.position[0]
        if not self.layers:
            raise BackbenchError(f"{path}: the IR has no layers")
        self.top = {layer.id: layer for layer in self.layers if not layer.is_nested}

    def _parse(self, file: BinaryIO, path: Path) -> None:
        events, depth = iterparse(file, ("start", "end"), forbid_dtd=True), 1
        _, root = next(events)
        if root.tag != "net":
            raise BackbenchError(f"{path}: found <{root.tag}>; expected an IR's <net>")
        if (version := root.get("version")) not in ("10", "11"):
            raise BackbenchError(f"{path}: found IR version {version}; expected 10 or 11")
        self.name, self.version = root.get("name"), int(root.attrib["version"])
        for event, element in events:
            depth += 1 if event == "start" else -1
            if depth > inspection.MAX_DEPTH:
                raise BackbenchError(f"{path}: nested more than {inspection.MAX_DEPTH} deep")
            if event == "end" and element.tag == "layer":
                self.layers.append(Layer(element, depth > 2, path))
                element.clear()
            elif event == "end" and element.tag == "edge" and depth == 2:
                source = element.get("from-layer", ""), element.get("from-port", "")
                self.sources[element.get("to-layer", ""), element.get("to-port", "")] = source

    def of_type(self, *types: str) -> list[Layer]:
        return [layer for layer in self.top.values() if layer.type in types]

    def source(self, layer: Layer, index: int) -> PortId:
        """Find what a layer's input reads. Raise LookupError if it reads nothing."""
        return self.sources[layer.id, list(layer.inputs)[index]]

    def result(self, layer: Layer) -> Tensor:
        """Describe the output that a Result layer declares."""
        try:
            source, port = self.source(layer, 0)
            return self.top[source].outputs[port]
        except LookupError:
            return next(iter(layer.inputs.values()), Tensor(name=layer.name))

    def tensor_name(self, port: PortId, output_names: Sequence[str] = ()) -> str:
        """Choose the name that OpenVINO's `any_name` gives to a tensor, which is the smallest."""
        layer = self.top[port[0]]
        names = list(output_names or layer.names[port[1]])
        if self.version == 10:  # OpenVINO then adds the layer's name to the tensor's
            index = list(layer.outputs).index(port[1])
            names.append(f"{layer.name}.{index}" if len(layer.outputs) > 1 else layer.name)
        return min(names, default=layer.name)

    def table_sizes(self, port: PortId, binary: Path) -> Iterator[int]:
        """Yield the number of rows in each table that the port's values index."""
        for layer in (self.top[to] for (to, _), source in self.sources.items() if source == port):
            if layer.type == "Gather" and self.source(layer, 1) == port:
                table, axis = next(iter(layer.inputs.values())), self.top[self.source(layer, 2)[0]]
                if axis.type == "Const" and (shape := table.static_shape):
                    dtype, offset = dtype_name(axis.data["element_type"]), int(axis.data["offset"])
                    yield shape[np.fromfile(binary, dtype, 1, offset=offset).item()]
            elif layer.type in _KEEPS_VALUES and self.source(layer, 0) == port:
                yield from self.table_sizes((layer.id, next(iter(layer.outputs))), binary)

    def random_layers(self) -> set[str]:
        """Return the ids of the layers that depend on a random number."""
        readers = group_by(self.sources, lambda port: self.sources[port][0])
        found = newest = {layer.id for layer in self.of_type("RandomUniform", "Multinomial")}
        while newest := {to for layer in newest for to, _ in readers.get(layer, ())} - found:
            found = found | newest
        return found


def _names(element: Element, key: str) -> list[str]:
    names = re.split(r"(?<!\\),", element.get(key, ""))
    return [name.replace("\\,", ",") for name in names if name]


def inspect(path: Path) -> Inspection:
    """Describe an IR from its XML alone, even if that is cut off."""
    if path.stat().st_size > inspection.MAX_TEXT_MIB * 2**20:
        raise BackbenchError(f"{path}: an IR's XML holds at most {inspection.MAX_TEXT_MIB} MiB")
    ir, notes, stored = Ir(path), [], Counter[str]()
    if not (complete := ir.cut_off_at is None):
        notes.append(f"It is cut off at line {ir.cut_off_at}, after {len(ir.layers)} whole layers.")
    if not (has_bin := path.with_suffix(".bin").is_file()):
        notes.append(f"Its weights, {path.with_suffix('.bin').name}, are not beside it.")
    for layer in ir.layers:
        dtype = dtype_name(layer.data.get("element_type", "unknown"))
        if layer.type == "Const" and dtype not in _NOT_WEIGHTS:
            stored[dtype] += sum(math.prod(t.static_shape or ()) for t in layer.outputs.values())
    return Inspection(
        format="openvino",
        is_model=True,
        why_not_runnable="a whole IR, with its .bin beside it" if notes else None,
        complete=complete,
        inputs=[layer.parameter() for layer in ir.of_type("Parameter")],
        outputs=[ir.result(layer) for layer in ir.of_type("Result")],
        ops=tally(layer.type for layer in ir.layers),
        parameters=stored.total() if complete else None,
        weight_precisions=dict(stored.most_common()),
        gmacs=giga(total_macs(map(Layer.macs, ir.layers))) if complete else None,
        details={"name": ir.name, "version": ir.version, "has_bin": has_bin},
        notes=notes,
    )


def read(file: ModelFile) -> Model:
    path, binary = file.path, file.path.with_suffix(".bin")
    if file.download:
        file.download(binary.name)
    files = (path, binary) if binary.exists() else (path,)
    check_file(files[-1], "the model's weights", 0)
    try:
        ir = Ir(path)
        ends = [int(c.data["offset"]) + int(c.data["size"]) for c in ir.of_type("Const")]
        if ir.cut_off_at or max(ends, default=0) > sum(f.stat().st_size for f in files[1:]):
            raise _unreadable(path, "it or its weights are cut off")
        results = ir.of_type("Result")
        outputs = [ir.tensor_name(ir.source(result, 0), result.output_names) for result in results]
        inputs = tuple(_input(layer, ir, file) for layer in ir.of_type("Parameter"))
    except (BackbenchError, LookupError, TypeError, ValueError) as error:
        _load(path)  # If OpenVINO refuses the file too, its reason is the one to give.
        if isinstance(error, BackbenchError):
            raise
        raise _unreadable(path, repr(error)) from error
    random = ir.random_layers()
    random_outputs = (n for n, result in zip(outputs, results, strict=True) if result.id in random)
    return replace(
        file.blank_model(files),
        # Weights compressed to fp16 are the IR's default, and still run in any precision.
        stored_precision="int8" if ir.of_type("FakeQuantize") else "fp32",
        inputs=inputs,
        outputs=tuple(outputs),
        random_outputs=frozenset(random_outputs),
        graph=functools.partial(_graph, path, outputs),
    )


def _unreadable(path: Path, cause: str) -> BackbenchError:
    return BackbenchError(f"{path}: not a readable OpenVINO IR: {cause}")


def _input(layer: Layer, ir: Ir, file: ModelFile) -> ModelInput:
    (port,) = ((layer.id, output) for output in layer.outputs)
    tensor = layer.parameter().replace(name=ir.tensor_name(port))
    if (kind := layer.data.get("element_type")) in ("bf16", "string", "dynamic"):
        raise unusable_input(file.source, tensor.name, kind)
    rows = min(ir.table_sizes(port, file.path.with_suffix(".bin")), default=None)
    dtype = "float32" if (ir.version, kind) == (10, "f16") else tensor.dtype  # as OpenVINO reads it
    return ModelInput(tensor.name, np.dtype(dtype), tensor.axes, rows)


def _load(path: Path) -> Any:
    try:
        import openvino as ov
    except ImportError as error:
        raise BackbenchError(f"{path}: reading an IR needs `pip install openvino`") from error
    try:
        return ov.Core().read_model(path)
    except RuntimeError as error:
        lines = filter(str.strip, str(error).splitlines())
        cause = " ".join(line for line in lines if not line.startswith(_TRACE_LINES))
        if not path.with_suffix(".bin").exists():
            cause = f"its weights, {path.with_suffix('.bin').name}, are missing ({cause})"
        raise _unreadable(path, cause) from error


def _graph(path: Path, output_names: list[str], shapes: Shapes) -> Graph | None:
    model = _load(path)
    from backbench_runners.openvino.kernels import macs, reshape

    def tensor(port: Any) -> str:
        return f"{port.get_node().get_name()}:{port.get_index()}"

    try:
        reshape(model, shapes, shapes)
    except RuntimeError:  # the case itself will fail, with OpenVINO's reason
        return None
    ops = model.get_ordered_ops()
    nodes = [
        Node(
            name=op.get_friendly_name(),
            op_type=op.get_type_name(),
            inputs=list(map(tensor, op.input_values())),
            outputs=list(map(tensor, op.outputs())),
            macs=macs(op),
        )
        for op in ops
        if op.get_type_name() not in ("Constant", "Parameter", "Result")
    ]
    static = (port for op in ops for port in op.outputs() if port.get_partial_shape().is_static)
    elements = {tensor(port): math.prod(port.get_shape()) for port in static}
    outputs = zip(output_names, model.outputs, strict=True)
    fixed = frozenset(name for name, port in outputs if tensor(port) in elements)
    return Graph(nodes, frozenset(map(tensor, model.inputs)), elements, fixed_outputs=fixed)
