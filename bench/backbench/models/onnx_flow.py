"""Describes how an ONNX model uses each tensor, for finding the inputs that steer its work."""

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from functools import partial

import onnx
from onnx import AttributeProto, NodeProto, TensorProto, numpy_helper

from backbench.models import weights
from backbench.models.controls import Cut, Flow, Role

_MAX_NODES = 500_000  # a function is read once for each call, and calls can multiply
_MAX_DEPTH = 64
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_SIZE, _TERM, _DATA, _UNREAD = Role.SIZE, Role.TERM, Role.DATA, Role.UNREAD
_OPERATORS: dict[tuple[Role, ...], str] = {
    (_SIZE,): "ConstantOfShape BlackmanWindow HammingWindow HannWindow",
    (Role.START, _SIZE): "Range",
    (_TERM, _SIZE, _UNREAD): "Expand Tile TopK Pad Split SplitToSequence CenterCropPad",
    (Role.RESHAPE, _SIZE): "Reshape",
    (_TERM, Role.START, _SIZE, _UNREAD, _SIZE): "Slice",
    (_DATA, _SIZE, _UNREAD): "AffineGrid Col2Im DFT Upsample",
    (_DATA, _UNREAD, _SIZE): "Resize MaxUnpool",
    (_DATA, _SIZE, _DATA, _SIZE): "STFT",
    (_UNREAD, _SIZE, _UNREAD): "OneHot",
    (_DATA, _DATA, _DATA, _DATA, _SIZE, _DATA): "GRU LSTM RNN",
    (_DATA, _DATA, _SIZE, Role.SELECTION): "NonMaxSuppression",
    (Role.SELECTION,): "NonZero",
    (_TERM, Role.SELECTION): "Compress",
    (_UNREAD,): "Shape Size EyeLike RandomNormalLike RandomUniformLike",
    (Role.COPY, _UNREAD): "Identity CastLike Dropout QuantizeLinear DequantizeLinear",
    (Role.RESHAPE, _UNREAD): "Squeeze Flatten",
    (_TERM, _UNREAD): """Unsqueeze Transpose Gather GatherElements GatherND ReduceMax ReduceMin
        ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare SequenceAt Trilu""",
    (_TERM, _UNREAD, _TERM): "ScatterND ScatterElements",
    (_TERM,): """Abs Add And Clip Concat ConcatFromSequence Exp Max Mean Min Not Or Relu Sigmoid
        SequenceConstruct SequenceInsert Softmax Softplus Sqrt Sum Tanh Where Xor""",
    (Role.FACTOR,): "Mul Pow",
    (Role.FACTOR, Role.DIVISOR): "Div Mod",
    (Role.DIVISOR,): "Reciprocal Log",
    (_TERM, Role.SUBTRAHEND): "Sub",
    (Role.NEGATED,): "Neg",
    (Role.ROUNDED,): "Ceil Floor Round",
    (Role.SUMMED, _UNREAD): "CumSum ReduceSum",
    (Role.COMPARED,): "Equal Greater GreaterOrEqual Less LessOrEqual Sign",
}
_ROLES = {op: roles for roles, ops in _OPERATORS.items() for op in ops.split()}

_Scope = ChainMap[str, str]
"""The flow's name for each tensor of a subgraph or a call. The main graph's keep their own."""


def flow_of(model: onnx.ModelProto) -> Flow:
    reader = _Reader(model)
    reader.read_graph(model.graph, ChainMap())
    reader.flow.add([_DATA], [value.name for value in model.graph.output])
    return reader.flow


class _Reader:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.flow = Flow()
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._constants: dict[str, TensorProto | list[int]] = {}
        self._nodes = self._scopes = self._depth = 0

    def read_graph(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        for tensor in graph.initializer:
            self._add_constant(scope.get(tensor.name, tensor.name), tensor)
        self._read_nodes(graph.node, scope)

    def _read_nodes(self, nodes: Sequence[NodeProto], scope: _Scope) -> None:
        self._nodes += len(nodes)
        if self._depth and (self._depth > _MAX_DEPTH or self._nodes > _MAX_NODES):
            return
        self._depth += 1
        for node in nodes:
            inputs, outputs = list(node.input), list(node.output)
            if self._depth > 1:
                inputs, outputs = ([scope.get(n, n) for n in names] for names in (inputs, outputs))
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                self._read_call(function, inputs, outputs)
            elif node.op_type in ("If", "Loop", "Scan", "SequenceMap"):
                for body in weights.bodies(node):
                    self._read_body(node.op_type, body, scope, inputs, outputs)
            elif outputs:
                self._read_operator(node, inputs, outputs)
        self._depth -= 1

    def _new_names(self, names: Iterable[str], nodes: Iterable[NodeProto]) -> dict[str, str]:
        self._scopes += 1
        own = (*names, *(name for node in nodes for name in node.output))
        return {name: f"{self._scopes}\0{name}" for name in own if name}

    def _link(self, sources: Sequence[str], results: Sequence[str]) -> None:
        for source, result in zip(sources, results, strict=False):
            if source and result:
                self.flow.link(source, result)

    def _read_call(self, function: onnx.FunctionProto, given: list[str], taken: list[str]) -> None:
        names = self._new_names(function.input, function.node)
        scope = ChainMap(names | dict(zip(function.input, given, strict=False)))
        self._read_nodes(function.node, scope)
        self._link([scope.get(name, "") for name in function.output], taken)

    def _read_body(
        self, op: str, body: onnx.GraphProto, outer: _Scope, given: list[str], taken: list[str]
    ) -> None:
        declared = (value.name for values in (body.input, body.initializer) for value in values)
        scope = outer.new_child(self._new_names(declared, body.node))
        self.read_graph(body, scope)
        inputs = [scope.get(value.name, "") for value in body.input]
        outputs = [scope.get(value.name, value.name) for value in body.output]
        if op == "If":
            self.flow.add([Role.BRANCH], given)
        elif op == "Loop":
            self.flow.add([_SIZE, Role.BRANCH], [*given[:2], *outputs[:1]])
            given, inputs, outputs = given[2:], inputs[2:], outputs[1:]
            self._link(outputs, inputs)
        self._link(given, inputs)
        self._link(outputs, taken)

    def _read_operator(self, node: NodeProto, inputs: list[str], outputs: list[str]) -> None:
        op = node.op_type
        roles = _ROLES.get(op, (_DATA,))
        if op == "Constant":
            self._read_constant(node, outputs[0])
        elif op == "Cast":
            kind = _integer(node, "to") or TensorProto.FLOAT  # a function's may be a reference
            roles = (Role.COMPARED if kind == TensorProto.BOOL else Role.ROUNDED,)
            roles = (Role.COPY,) if kind in _FLOATS else roles
        elif op == "Resize" and len(inputs) == 2:  # before opset 11
            roles = _ROLES["Upsample"]
        if op == "Split":
            for index, name in enumerate(outputs):
                cut = partial(Cut, _integer(node, "axis"), index, parts=len(outputs))
                self.flow.add(roles, inputs, [name], cut)
        elif op in ("Gather", "Slice"):
            self.flow.add(roles, inputs, outputs, partial(self._cut, node, inputs))
        else:
            self.flow.add(roles, inputs, outputs[:1])  # which leaves out a TopK's indices

    def _read_constant(self, node: NodeProto, name: str) -> None:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                self._add_constant(name, attribute.t)
            elif attribute.type in (AttributeProto.INT, AttributeProto.FLOAT):
                self.flow.scalar_constants.add(name)
            if attribute.HasField("i") or attribute.ints:
                self._constants[name] = list(attribute.ints) or [attribute.i]

    def _add_constant(self, name: str, tensor: TensorProto) -> None:
        self._constants[name] = tensor
        if math.prod(tensor.dims) == 1:
            self.flow.scalar_constants.add(name)

    def _values(self, name: str) -> list[int]:
        """Return a small constant's values, or none if they are not known."""
        found = self._constants.get(name, [])
        if isinstance(found, list):
            return found
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
            if not weights.is_external(found):
                return [int(value) for value in numpy_helper.to_array(found).flat]
        return []

    def _cut(self, node: NodeProto, inputs: list[str]) -> Cut | None:
        first, stops, axes, *_ = (*map(self._values, inputs[1:]), [], [], [])
        if node.op_type == "Gather":
            return Cut(_integer(node, "axis"), first[0]) if len(first) == 1 else None
        if len(inputs) == 1:  # before opset 10
            lists = {attribute.name: list(attribute.ints) for attribute in node.attribute}
            first, stops, axes = (lists.get(key, []) for key in ("starts", "ends", "axes"))
        if not first or not stops:
            return None
        return Cut(axes[-1] if axes else len(first) - 1, first[-1], stops[-1])


def _integer(node: NodeProto, name: str) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)
