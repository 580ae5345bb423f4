"""Adapts a QDQ graph with uint8 activations to OpenVINO's convolutions on Arm.

Those run in int8 only if the input has no zero point, and if the result is rounded at once to the
input's own type. With a zero point, OpenVINO falls back to a reference kernel in fp16. So each
convolution whose input can be negative is put between two round trips through symmetric int8.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from backbench.models.convert import editing, int8_layers


def sign_convolutions(graph: onnx.GraphProto) -> None:
    _Signer(graph).apply()


@dataclass
class _Signer:
    graph: onnx.GraphProto
    _nodes: list[onnx.NodeProto] = field(default_factory=list)
    _signed: set[str] = field(default_factory=set)

    def apply(self) -> None:
        self._stored = {tensor.name: tensor for tensor in self.graph.initializer}
        self._writers = {name: node for node in self.graph.node for name in node.output}
        self._readers = int8_layers.sole_readers(self.graph)
        for node in self.graph.node:
            if not (roundings := self._roundings(node)):
                self._nodes.append(node)
                continue
            (before, after), source, result = roundings, node.input[0], node.output[0]
            node.input[0], node.output[0] = f"{source}/signed", f"{result}/sums"
            if source not in self._signed:
                self._signed.add(source)
                self._round_trip(source, node.input[0], before)
            self._nodes.append(node)
            self._round_trip(node.output[0], result, after)
        editing.replace(self.graph.node, self._nodes)

    def _roundings(self, node: onnx.NodeProto) -> tuple[onnx.NodeProto, onnx.NodeProto] | None:
        """Give the nodes that hold the scales around a convolution, if it needs signed values."""
        is_grouped = any(one.name == "group" and one.i > 1 for one in node.attribute)
        if node.op_type != "Conv" or is_grouped:  # a grouped one runs in float in any case
            return None
        before, weight = (self._writers.get(name) for name in node.input[:2])
        after = self._readers.get(node.output[0])
        if after and after.op_type in ("Relu", "Clip"):
            after = self._readers.get(after.output[0])
        if not (before and weight and after and after.op_type == "QuantizeLinear"):
            return None
        is_quantized = before.op_type == weight.op_type == "DequantizeLinear"
        return (before, after) if is_quantized and self._parameters(before)[1] else None

    def _parameters(self, rounding: onnx.NodeProto) -> tuple[float, int]:
        scale, zero = (numpy_helper.to_array(self._stored[name]) for name in rounding.input[1:])
        return float(scale), int(zero)

    def _round_trip(self, source: str, result: str, unsigned: onnx.NodeProto) -> None:
        """Round a tensor to int8, over all the range that a uint8 rounding covers."""
        scale, zero = self._parameters(unsigned)
        stem = f"{result}/int8"
        parameters = [
            self._store(f"{stem}/scale", np.float32(scale * max(zero, 255 - zero) / 127)),
            self._store(f"{stem}/zero", np.int8(0)),
        ]
        for op, reads, writes in (
            ("QuantizeLinear", source, stem),
            ("DequantizeLinear", stem, result),
        ):
            self._nodes.append(helper.make_node(op, [reads, *parameters], [writes], f"{stem}/{op}"))

    def _store(self, name: str, value: Any) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name
