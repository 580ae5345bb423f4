"""Describes how an IR uses each tensor, for finding the inputs that steer its work."""

import contextlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml.ElementTree import parse

from backbench.models.controls import Cut, Flow, Role
from backbench.records.inspection import dtype_name

_MOST_BYTES = 64  # of a constant that holds indices or axes
_SIZE, _TERM, _DATA, _UNREAD = Role.SIZE, Role.TERM, Role.DATA, Role.UNREAD
_LAYERS: dict[tuple[Role, ...], str] = {
    (Role.START, _SIZE): "Range",
    (_SIZE, _UNREAD): "RandomUniform",
    (_TERM, _SIZE, _UNREAD): "Broadcast Tile TopK",
    (Role.RESHAPE, _SIZE): "Reshape",
    (_TERM, Role.START, _SIZE, _SIZE, _UNREAD): "Slice StridedSlice",
    (_TERM, _SIZE, _SIZE, _TERM): "Pad",
    (_TERM, _UNREAD, _SIZE): "VariadicSplit",
    (_DATA, _SIZE): "Interpolate AdaptiveAvgPool AdaptiveMaxPool",
    (_DATA, _UNREAD, _SIZE): "DFT IDFT RDFT IRDFT",
    (_DATA, _DATA, _SIZE): "STFT",
    (_UNREAD, _SIZE, _UNREAD): "OneHot",
    (_DATA, _DATA, _SIZE, Role.SELECTION, Role.SELECTION, _DATA): "NonMaxSuppression NMSRotated",
    (Role.SELECTION,): "NonZero",
    (_UNREAD,): "ShapeOf",
    (Role.COPY, _UNREAD): "Identity ConvertLike FakeQuantize",
    (Role.RESHAPE, _UNREAD): "Squeeze",
    (_TERM, _UNREAD): """Unsqueeze Transpose Gather GatherElements GatherND Split ReduceMax
        ReduceMin ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceLogicalAnd ReduceLogicalOr""",
    (_TERM, _UNREAD, _TERM, _UNREAD): "ScatterUpdate ScatterNDUpdate ScatterElementsUpdate",
    (_TERM,): """Abs Add BitwiseAnd BitwiseNot BitwiseOr Clamp Concat Exp LogicalAnd LogicalNot
        LogicalOr LogicalXor Maximum Minimum ReLU Relu Select Sigmoid SoftMax Softmax SoftPlus Sqrt
        Tanh""",
    (Role.FACTOR,): "Multiply",
    (Role.FACTOR, Role.DIVISOR): "Divide FloorMod Mod",
    (Role.DIVISOR, Role.FACTOR): "Log Power",  # a division is often a power of -1
    (_TERM, Role.SUBTRAHEND): "Subtract",
    (Role.NEGATED,): "Negative",
    (Role.ROUNDED,): "Ceiling Floor Round",
    (Role.SUMMED, _UNREAD): "CumSum ReduceSum",
    (Role.COMPARED,): "Equal NotEqual Greater GreaterEqual Less LessEqual Sign",
}
_ROLES = {kind: roles for roles, kinds in _LAYERS.items() for kind in kinds.split()}
_BODIES = {"body": "port_map", "then_body": "then_port_map", "else_body": "else_port_map"}


def flow_of(path: Path, input_names: Mapping[str, str]) -> Flow:
    """Read an IR that is known to be whole. `input_names` has each Parameter's name by its id."""
    reader = _Reader(path.with_suffix(".bin"))
    if (net := parse(path, forbid_dtd=True).getroot()) is not None:
        parameters, results = reader.read_graph(net, "\0")
        for layer, name in input_names.items():
            reader.flow.link(name, parameters.get(layer, ""))
        reader.flow.add([_DATA], list(results.values()))
    return reader.flow


class _Reader:
    def __init__(self, binary: Path) -> None:
        self.flow, self._binary = Flow(), binary
        self._constants: dict[str, dict[str, str]] = {}

    def read_graph(self, graph: Element, scope: str) -> tuple[dict[str, str], dict[str, str]]:
        """Add a graph's layers, and return its Parameters' and its Results' tensors by layer id."""
        sources = {
            (edge.get("to-layer"), edge.get("to-port")): (
                f"{scope}{edge.get('from-layer')}:{edge.get('from-port')}"
            )
            for edge in graph.iterfind("edges/edge")
        }
        parameters, results = {}, {}
        for layer in graph.iterfind("layers/layer"):
            key, kind = layer.get("id", ""), layer.get("type", "")
            reads = [port.get("id", "") for port in layer.iterfind("input/port")]
            writes = [port.get("id", "") for port in layer.iterfind("output/port")]
            inputs = [sources.get((key, port), "") for port in reads]
            outputs = [f"{scope}{key}:{port}" for port in writes]
            if kind == "Parameter":
                parameters[key] = "".join(outputs)
            elif kind == "Result":
                results[key] = "".join(inputs)
            elif kind in ("If", "Loop", "TensorIterator"):
                steering = {"If": [Role.BRANCH], "Loop": [_SIZE, Role.BRANCH]}.get(kind, [])
                self.flow.add([*steering, _UNREAD], inputs)
                given = dict(zip(reads, inputs, strict=True))
                # Port maps give an output either by its port's id or by its place.
                taken = {str(at): name for at, name in enumerate(outputs) if kind == "If"}
                taken = dict(zip(writes, outputs, strict=True)) | taken
                self._read_bodies(layer, f"{scope}{key}/", given, taken)
            elif outputs:
                data = {k: v for element in layer.iterfind("data") for k, v in element.items()}
                self._read_layer(kind, data, inputs, outputs)
        return parameters, results

    def _read_bodies(
        self, layer: Element, scope: str, given: dict[str, str], taken: dict[str, str]
    ) -> None:
        for tag, port_map in _BODIES.items():
            if (body := layer.find(tag)) is None:
                continue
            parameters, results = self.read_graph(body, f"{scope}{tag}/")
            for entry in layer.iterfind(f"{port_map}/*"):
                outer, inner = entry.get("external_port_id", ""), entry.get("internal_layer_id", "")
                if entry.get("purpose") == "execution_condition" and inner in results:
                    self.flow.add([Role.BRANCH], [results[inner]])
                elif outer in given and inner in parameters:
                    self.flow.link(given[outer], parameters[inner])
                elif outer in taken and inner in results:
                    self.flow.link(results[inner], taken[outer])
            for edge in layer.iterfind("back_edges/edge"):
                source, result = edge.get("from-layer", ""), edge.get("to-layer", "")
                if source in results and result in parameters:
                    self.flow.link(results[source], parameters[result])

    def _read_layer(
        self, kind: str, data: dict[str, str], inputs: list[str], outputs: list[str]
    ) -> None:
        roles = _ROLES.get(kind, (_DATA,))
        if kind == "Const":
            self._constants[outputs[0]] = data
            if set(data.get("shape", "").replace(" ", "").split(",")) <= {"", "1"}:
                self.flow.scalar_constants.add(outputs[0])
        elif kind == "Convert":
            dtype = dtype_name(data.get("destination_type", ""))
            roles = (Role.COMPARED if dtype == "bool" else Role.ROUNDED,)
            roles = (Role.COPY,) if "float" in dtype else roles
            if self.flow.scalar_constants.intersection(inputs):  # weights compressed to fp16
                self.flow.scalar_constants.add(outputs[0])
        if kind in ("Split", "VariadicSplit"):
            for index, name in enumerate(outputs):
                self.flow.add(roles, inputs, [name], partial(self._part, inputs, index, outputs))
        elif kind in ("Gather", "Slice", "StridedSlice"):
            self.flow.add(roles, inputs, outputs, partial(self._cut, kind, data, inputs))
        else:
            self.flow.add(roles, inputs, outputs[:1])  # which leaves out a TopK's indices

    def _values(self, name: str) -> list[int]:
        """Return a small constant's values, or none if they are not known."""
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
            data = self._constants[name]
            dtype, size = np.dtype(dtype_name(data["element_type"])), int(data["size"])
            if 0 < size <= _MOST_BYTES:
                count, offset = size // dtype.itemsize, int(data["offset"])
                return list(map(int, np.fromfile(self._binary, dtype, count, offset=offset)))
        return []

    def _part(self, inputs: list[str], index: int, outputs: list[str]) -> Cut | None:
        axes = self._values(inputs[1]) if inputs[1:] else []
        return Cut(axes[0], index, parts=len(outputs)) if axes else None

    def _cut(self, kind: str, data: dict[str, str], inputs: list[str]) -> Cut | None:
        first, second, _, axes = map(self._values, [*inputs, "", "", "", ""][1:5])
        if not first or not second:
            return None
        if kind == "Gather":
            return Cut(second[0], first[0]) if len(first) == 1 else None
        axis = axes[-1] if axes else len(first) - 1

        def is_set(mask: str) -> bool:
            return data.get(mask, "").replace(" ", "").split(",")[axis:][:1] == ["1"]

        if is_set("shrink_axis_mask"):
            return Cut(axis, first[-1])
        start = 0 if is_set("begin_mask") else first[-1]
        return Cut(axis, start, 2**31 if is_set("end_mask") else second[-1])
