"""Rewrites a float graph so that its inputs switch each layer's rounding on and off.

A layer's weights become an input, which is fed either exact or rounded. Each activation that the
layer rounds passes through an If.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from backbench.grouping import group_by
from backbench.models import weights
from backbench.models.convert import editing
from backbench.models.rounding import Floats, Rounding

OBSERVES = "rounding/observes"
"""The input that makes each rounded activation report its range."""
_FUSED_INTO_CONV = ("BatchNormalization", "Relu", "Clip")
_ENDS = "ReduceMin", "ReduceMax"
_LEAST_STEP = np.float32(1e-30)


@dataclass(frozen=True)
class SwitchedLayer:
    name: str
    weights: Floats
    channel_axis: int
    """The axis of its weights that runs over its output's channels."""
    activations: list[str]
    """What it rounds. Each has an output NAME/range, and an input NAME/scales: a static one's
    grid, or a dynamic one's smoothing divisors."""
    is_by_channel: bool
    """Whether the first one's range is observed for each channel."""

    @property
    def weights_input(self) -> str:
        return f"{self.name}/fed_weights"


def switch_of(layer: str) -> str:
    """Name the input that switches a layer's rounding on."""
    return f"{layer}/is_rounded"


def add_half_switches(model: onnx.ModelProto, names: Collection[str], kind: str) -> list[str]:
    """Let these nodes round their operands and results to fp16 or bf16, and name those that do."""
    graph, typed = model.graph, onnx.shape_inference.infer_shapes(model).graph
    values = (*typed.input, *typed.value_info, *typed.output)
    floats = {one.name for one in values if one.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {one.name for one in graph.initializer if one.data_type == TensorProto.FLOAT}
    wanted, nodes = floats.intersection(names), []

    def rounded(layer: str, source: str, result: str) -> NodeProto:
        on, off = (_Branch(f"{result}/{side}", False) for side in ("on", "off"))
        on.round_to_half(source, kind)
        off.op("Identity", source)
        return _choice(switch_of(layer), on, off, result)

    for node in graph.node:
        if (name := node.output[0]) not in wanted:
            nodes.append(node)
            continue
        graph.input.append(helper.make_tensor_value_info(switch_of(name), TensorProto.BOOL, []))
        for at, source in enumerate(node.input):
            if source in floats:
                node.input[at] = f"{name}/operand {at}"
                nodes.append(rounded(name, source, node.input[at]))
        node.output[0] = f"{name}/exact"
        nodes += [node, rounded(name, node.output[0], name)]
    editing.replace(graph.node, nodes)
    return [name for name in names if name in wanted]


def add_switches(
    model: onnx.ModelProto, folder: Path, names: Collection[str], rounding: Rounding
) -> list[SwitchedLayer]:
    """Rewrite the layers whose first outputs have these names, if their weights can be read."""
    rewriter, wanted = _Rewriter(model, folder, rounding), set(names)
    nodes, found = [], []
    for node in model.graph.node:
        if node.output[0] in wanted and (values := rewriter.weights_of(node)) is not None:
            layer, before = rewriter.switched(node, values)
            found.append(layer)
            nodes += before
        nodes += [node, *rewriter.after(node)]
    editing.replace(model.graph.node, nodes)
    editing.drop_unused_weights(model.graph)
    return found


def _weights_index(node: NodeProto) -> int:
    return 0 if node.op_type == "Gather" else 1


class _Rewriter:
    def __init__(self, model: onnx.ModelProto, folder: Path, rounding: Rounding) -> None:
        self._graph, self._folder, self._rounding = model.graph, folder, rounding
        self._takes_axes_as_input = editing.opset(model) >= 18
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._producers = {name: node for node in model.graph.node for name in node.output}
        reads = ((name, node) for node in model.graph.node for name in node.input)
        self._readers = group_by(reads, lambda read: read[0])
        self._results: dict[str, tuple[str, str]] = {}
        self._read: dict[str, Floats | None] = {}
        self._add_input(OBSERVES, TensorProto.BOOL, [])

    def weights_of(self, node: NodeProto) -> Floats | None:
        values = self._constant(node.input[_weights_index(node)])
        if values is None or values.dtype != np.float32 or not values.size:
            return None
        return values if values.ndim == 2 or node.op_type == "Conv" else None

    def switched(self, node: NodeProto, values: Floats) -> tuple[SwitchedLayer, list[NodeProto]]:
        """Rewire a layer, and return it with the nodes that must come before it."""
        name, is_product = node.output[0], node.op_type in ("MatMul", "Gemm")
        flags = {attribute.name for attribute in node.attribute if attribute.i}
        axis = int(is_product and "transB" not in flags)
        channels = values.shape[1 - axis] if is_product and "transA" not in flags else 1
        layer = SwitchedLayer(name, values, axis, [], channels > 1)
        node.input[_weights_index(node)] = layer.weights_input
        self._add_input(layer.weights_input, TensorProto.FLOAT, list(values.shape))
        self._add_input(switch_of(name), TensorProto.BOOL, [])
        if self._rounding.activations == "float" or node.op_type == "Gather":
            return layer, []
        layer.activations.append(stem := f"{name}/operand")
        before = self._rounded(node.input[0], stem, stem, switch_of(name), channels)
        node.input[0] = stem
        if node.op_type == "Conv" and self._rounding.activations == "static":
            layer.activations.append(f"{name}/result")  # an integer convolution writes 8 bits
            self._results[self._fused_result(name)] = layer.activations[-1], switch_of(name)
        return layer, before

    def after(self, node: NodeProto) -> list[NodeProto]:
        """Return the nodes that round a node's output, if that is a convolution's result."""
        if (result := node.output[0]) not in self._results:
            return []
        stem, switch = self._results[result]
        node.output[0] = f"{stem}/exact"
        return self._rounded(node.output[0], result, stem, switch, channels=1)

    def _fused_result(self, name: str) -> str:
        while len(reads := self._readers.get(name, [])) == 1:
            if reads[0][1].op_type not in _FUSED_INTO_CONV:
                break
            name = reads[0][1].output[0]
        return name

    def _constant(self, name: str) -> Floats | None:
        """Read a stored tensor, through the few operators that exporters put after one."""
        if name not in self._read:
            self._read[name] = self._evaluate(name)
        return self._read[name]

    def _evaluate(self, name: str) -> Floats | None:
        if name in self._stored:
            return weights.read(self._stored[name], self._folder)
        if (node := self._producers.get(name)) is None:
            return None
        given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        if node.op_type == "Constant" and "value" in given:
            return weights.read(given["value"], self._folder)
        is_simple = node.op_type in ("Identity", "Transpose", "Cast")
        if not is_simple or (values := self._constant(node.input[0])) is None:
            return None
        if node.op_type == "Transpose":
            return np.ascontiguousarray(values.transpose(given.get("perm")))
        return values.astype(np.float32) if given.get("to") == TensorProto.FLOAT else values

    def _rounded(
        self, source: str, result: str, stem: str, switch: str, channels: int
    ) -> list[NodeProto]:
        on, off = (_Branch(f"{stem}/{side}", self._takes_axes_as_input) for side in ("on", "off"))
        off.op("Identity", source)
        self._add_input(scales := f"{stem}/scales", TensorProto.FLOAT, [None, None])
        if self._rounding.activations == "dynamic":
            divisors, group = (
                on.op("Gather", scales, on.constant(0)),
                self._rounding.activation_group,
            )
            rounded = on.round_dynamically(on.op("Div", source, divisors), channels, group)
            on.op("Mul", rounded, divisors)
        else:
            on.round_to_grid(source, scales)
        seen, unseen = (_Branch(f"{stem}/{side}", self._takes_axes_as_input) for side in "ab")
        rows = seen.op("Reshape", source, seen.constant([-1, channels]))
        ends = [seen.reduce(op, rows, 0 if channels > 1 else None) for op in _ENDS]
        seen.op("Concat", *ends, axis=0)
        unseen.constant(np.zeros((2, channels), np.float32))
        self._graph.output.append(_float_value(f"{stem}/range"))
        return [_choice(switch, on, off, result), _choice(OBSERVES, seen, unseen, f"{stem}/range")]

    def _add_input(self, name: str, element: int, shape: list[Any]) -> None:
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))


class _Branch:
    """One side of an If. Its last node makes its result."""

    def __init__(self, name: str, takes_axes_as_input: bool) -> None:
        self._name, self._takes_axes_as_input = name, takes_axes_as_input
        self._nodes: list[NodeProto] = []

    def graph(self) -> onnx.GraphProto:
        result = _float_value(self._nodes[-1].output[0])
        return helper.make_graph(self._nodes, self._name, [], [result])

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self._name}/{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def constant(self, values: Any) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def reduce(self, op_type: str, source: str, axis: int | None) -> str:
        if axis is None:
            return self.op(op_type, source)
        if self._takes_axes_as_input:
            return self.op(op_type, source, self.constant([axis]))
        return self.op(op_type, source, axes=[axis])

    def round_to_half(self, source: str, kind: str) -> None:
        """Round to 16 bits. fp16 saturates, as its converter makes a mask's constant do."""
        if kind == "fp16":
            most = np.float32(np.finfo(np.float16).max)
            source = self.op("Clip", source, self.constant(-most), self.constant(most))
        element = TensorProto.FLOAT16 if kind == "fp16" else TensorProto.BFLOAT16
        self.op("Cast", self.op("Cast", source, to=element), to=TensorProto.FLOAT)

    def round_to_grid(self, source: str, grid: str) -> None:
        step, low, high = (self.op("Gather", grid, self.constant(row)) for row in range(3))
        self._round(self.op("Min", self.op("Max", source, low), high), step)

    def round_dynamically(self, source: str, channels: int, group: int | None) -> str:
        """Round a whole tensor with a zero point, or each group of a row without one."""
        if group is None or channels == 1:
            zero = self.constant(np.float32(0))
            low, high = (self.op(op, source, keepdims=0) for op in _ENDS)
            width = self.op("Sub", self.op("Max", high, zero), self.op("Min", low, zero))
            return self._round(source, self._step(width, 255))
        size = group if channels % group == 0 else channels
        rows = self.op("Reshape", source, self.constant([-1, size]))
        peaks = self.reduce("ReduceMax", self.op("Abs", rows), 1)
        rounded = self._round(rows, self._step(peaks, 127))
        return self.op("Reshape", rounded, self.op("Shape", source))

    def _step(self, width: str, steps: int) -> str:
        step = self.op("Div", width, self.constant(np.float32(steps)))
        return self.op("Max", step, self.constant(_LEAST_STEP))

    def _round(self, source: str, step: str) -> str:
        return self.op("Mul", self.op("Round", self.op("Div", source, step)), step)


def _choice(condition: str, then: _Branch, otherwise: _Branch, result: str) -> NodeProto:
    branches: dict[str, Any] = {"then_branch": then.graph(), "else_branch": otherwise.graph()}
    return helper.make_node("If", [condition], [result], **branches)


def _float_value(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
