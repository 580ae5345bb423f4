"""Parses the XML of an OpenVINO IR of version 10 or 11 into its layers and edges."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import errors

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from backbench.errors import BackbenchError
from backbench.grouping import group_by
from backbench.parser_limits import MAX_DEPTH, LimitError, check_xml
from backbench.records.inspection import MAX_TEXT_MIB, Tensor, dtype_name
from backbench_runners.macs import count_macs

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
        self.feeds: dict[str, Layer] = {}
        """The layer that each input port reads, within the same body."""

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
        check_xml(path, "an IR's XML", MAX_TEXT_MIB)
        try:
            with path.open("rb") as file:
                self._parse(file, path)
        except DefusedXmlException as error:
            raise LimitError(f"{path}: it has a DTD or entities, which no IR has") from error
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
        # Each body numbers its layers anew, and its edges follow its layers.
        open_bodies: list[dict[str, Layer]] = [{}]
        body: dict[str, Layer] = {}
        for event, element in events:
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise LimitError(f"{path}: nested more than {MAX_DEPTH} deep")
            if element.tag == "layers" and event == "start":
                open_bodies.append({})
            elif element.tag == "layers":
                body = open_bodies.pop()
            elif event == "end" and element.tag == "layer":
                self.layers.append(layer := Layer(element, depth > 2, path))
                open_bodies[-1][layer.id] = layer
                element.clear()
            elif event == "end" and element.tag == "edge":
                source = element.get("from-layer", ""), element.get("from-port", "")
                reader, port = element.get("to-layer", ""), element.get("to-port", "")
                if reader in body and source[0] in body:
                    body[reader].feeds[port] = body[source[0]]
                if depth == 2:
                    self.sources[reader, port] = source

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
        for layer in self._gathers(port):
            table, axis = next(iter(layer.inputs.values())), self.top[self.source(layer, 2)[0]]
            if axis.type == "Const" and (shape := table.static_shape):
                dtype, offset = dtype_name(axis.data["element_type"]), int(axis.data["offset"])
                yield shape[np.fromfile(binary, dtype, 1, offset=offset).item()]

    def indexes_state(self, port: PortId) -> bool:
        """Say whether the port's values choose among the rows of a variable."""
        for layer in self._gathers(port):
            table = self.top[self.source(layer, 0)[0]]
            if table.type in _KEEPS_VALUES:
                table = self.top[self.source(table, 0)[0]]
            if table.type == "ReadValue":
                return True
        return False

    def _gathers(self, port: PortId) -> Iterator[Layer]:
        """Yield the Gather layers that take the port's values as their indices."""
        for layer in (self.top[to] for (to, _), source in self.sources.items() if source == port):
            if layer.type == "Gather" and self.source(layer, 1) == port:
                yield layer
            elif layer.type in _KEEPS_VALUES and self.source(layer, 0) == port:
                yield from self._gathers((layer.id, next(iter(layer.outputs))))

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
