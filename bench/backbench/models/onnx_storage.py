"""Finds the types that an ONNX model stores its weights in, and computes in."""

import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import replace

import onnx
from onnx import AttributeProto, NodeProto, TensorProto

from backbench.models import weights
from backbench.models.storage import Constant, Storage, Value, WeightTracer, is_quantized

Attributes = Mapping[str, AttributeProto]
Scope = MutableMapping[str, Value]

_NAMES = {"FLOAT": "fp32", "FLOAT16": "fp16", "BFLOAT16": "bf16", "DOUBLE": "fp64"}
_PRODUCTS = {
    *("MatMul", "Gemm", "Conv", "ConvTranspose", "DeformConv", "Einsum", "LSTM", "GRU", "RNN"),
    *("Attention", "FusedConv", "FusedGemm", "FusedMatMul", "GemmFloat8", "MoE", "NhwcConv"),
}
_INTEGER_PRODUCTS = {
    *("MatMulInteger", "MatMulInteger16", "MatMulIntegerToFloat", "ConvInteger", "QAttention"),
    *("QGemm", "QLinearConv", "QLinearConvTranspose", "QLinearMatMul", "QOrderedMatMul"),
}
_DYNAMIC_PRODUCTS = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_MOVES = {
    *("Expand", "Flatten", "Identity", "MaxPool", "Pad", "Reshape", "Slice", "Split", "Squeeze"),
    *("Tile", "Transpose", "Unsqueeze"),
}
_BITWISE = ("BitShift", "BitwiseAnd", "Mod")
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_MAX_CALL_DEPTH = 64


def find(model: onnx.ModelProto) -> Storage:
    """Describe a model whose tensors are whole, or lie in external files."""
    walk = _Walk(model)
    walk.graph(model.graph, ChainMap(), {})
    inputs = [value.type.tensor_type.elem_type for value in model.graph.input]
    return replace(
        walk.tracer.storage(map(type_name, inputs)),
        has_narrow_arithmetic=walk.is_narrow or any(kind in _HALVES for kind in inputs),
        accuracy_levels=walk.accuracy_levels,
        in_place_caches=_in_place_caches(model.graph),
    )


def _in_place_caches(graph: onnx.GraphProto) -> tuple[str, ...]:
    """Find the inputs that only a GroupQueryAttention reads, and whose next value it gives out."""
    attentions = [node for node in graph.node if node.op_type == "GroupQueryAttention"]
    if not attentions:
        return ()
    reads = Counter(name for node in weights.nodes(graph) for name in node.input)
    inputs, outputs = ({value.name for value in side} for side in (graph.input, graph.output))
    found: list[str] = []
    for node in attentions:
        pasts, presents = node.input[3:5], node.output[1:3]
        are_ports = len(pasts) == len(presents) == 2 and inputs.issuperset(pasts)
        # The operator takes the keys and the values in place together, or neither.
        if are_ports and outputs.issuperset(presents) and all(reads[one] == 1 for one in pasts):
            found += pasts
    return tuple(found)


def type_name(element: int) -> str:
    """Spell a tensor's type as `Storage` does."""
    if not element or element not in TensorProto.DataType.values():
        return "unknown"
    name = TensorProto.DataType.Name(element)
    if name.startswith(("FLOAT8", "FLOAT6", "FLOAT4")):
        return f"fp{name[5]}"
    if "INT" in name or name in ("BOOL", "STRING"):
        return name.lower().removeprefix("u")
    return _NAMES.get(name, "unknown")


def packed_weights(nodes: Iterable[NodeProto]) -> dict[str, tuple[str, int]]:
    """Give the type and the bits of each byte tensor that holds several weights in a byte."""
    found = ((node, _packing(node, {a.name: a for a in node.attribute})) for node in nodes)
    return {node.input[at]: (kind, bits) for node, packing in found for at, kind, bits in packing}


def _packing(node: NodeProto, attributes: Attributes) -> list[tuple[int, str, int]]:
    """List the position, the type and the bits of each operand that holds packed weights."""

    def integer(name: str, default: int) -> int:
        return attributes[name].i if name in attributes else default

    bits = max(integer("expert_weight_bits" if node.op_type == "QMoE" else "bits", 4), 1)
    if node.op_type == "MatMulBnb4":
        found = [(1, "nf4" if integer("quant_type", 1) else "fp4", 4)]
    else:
        places = {
            "MatMulNBits": [1],
            "MatMulFpQ4": [1],
            "GatherBlockQuantized": [0],
            "QMoE": [2, 5],
        }
        found = [(at, f"int{bits}", bits) for at in places.get(node.op_type, ())]
    return [one for one in found if one[0] < len(node.input)]


class _Walk:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.tracer = WeightTracer()
        self.is_narrow = False
        self.accuracy_levels: dict[str, int | None] = {}
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._results: dict[object, list[Value]] = {}
        self._depth = 0
        self._constants = 0

    def graph(self, graph: onnx.GraphProto, scope: Scope, given: Attributes) -> None:
        for tensor in graph.initializer:
            scope[tensor.name] = self._constant(tensor)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = self._constant(sparse.values)
        self._nodes(graph.node, scope, given)
        for value in graph.output:
            self.tracer.other([scope.get(value.name), None])

    def _constant(self, tensor: TensorProto) -> Constant:
        def is_mask() -> bool:
            if tensor.data_type not in (TensorProto.INT8, TensorProto.UINT8):
                return False
            if raw := tensor.raw_data:
                return not raw.translate(None, b"\0\1")
            return bool(tensor.int32_data) and set(tensor.int32_data) <= {0, 1}

        self._constants += 1
        self.is_narrow |= tensor.data_type in _HALVES
        kind, size = type_name(tensor.data_type), math.prod(tensor.dims)
        return Constant(key=self._constants, size=size, stored=kind, current=kind, is_mask=is_mask)

    def _nodes(self, nodes: Iterable[NodeProto], scope: Scope, given: Attributes) -> None:
        """Follow nodes in order. `given` holds the attributes of the function call they are in."""
        for node in nodes:
            attributes = {
                one.name: given[one.ref_attr_name] if one.ref_attr_name else one
                for one in node.attribute
                if not one.ref_attr_name or one.ref_attr_name in given
            }
            operands = [scope.get(name) for name in node.input]
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                results = self._call(function, operands, attributes)
            elif bodies := weights.bodies(node):
                for body in bodies:
                    self.graph(body, ChainMap(_passed_in(body, operands), scope), given)
                results = [None] * len(node.output)
            else:
                results = [self._operator(node, operands, attributes)] * len(node.output)
                if node.op_type == "DynamicQuantizeLinear":
                    results[1:] = [None] * len(results[1:])
            scope.update(zip(node.output, results, strict=False))

    def _call(
        self, function: onnx.FunctionProto, operands: list[Value], attributes: Attributes
    ) -> list[Value]:
        """Follow a local function, once for each set of arguments."""
        written = tuple(one.SerializeToString() for one in attributes.values())
        key = (function.domain, function.name, function.overload, tuple(operands), written)
        if key not in self._results and self._depth < _MAX_CALL_DEPTH:
            self._results[key] = []  # what a function that calls itself gets
            scope: Scope = dict(zip(function.input, operands, strict=False))
            defaults = {one.name: one for one in function.attribute_proto}
            self._depth += 1
            self._nodes(function.node, scope, {**defaults, **attributes})
            self._depth -= 1
            self._results[key] = [scope.get(name) for name in function.output]
        return self._results.get(key, [])

    def _operator(self, node: NodeProto, operands: list[Value], attributes: Attributes) -> Value:
        op, tracer = node.op_type, self.tracer
        first, second, third = [*operands, None, None, None][:3]
        present = [one for name, one in zip(node.input, operands, strict=True) if name]
        if op in ("Constant", "ConstantOfShape"):
            tensor = attributes["value"].t if "value" in attributes else TensorProto()
            constant = self._constant(tensor)
            return constant if op == "Constant" or isinstance(first, Constant) else None
        if op == "Cast" and "to" in attributes:
            self.is_narrow |= attributes["to"].i in _HALVES
            return tracer.cast(first, type_name(attributes["to"].i))
        if op == "CastLike":
            return tracer.cast(first, _current(second, "fp32"))
        if op == "QuantizeLinear":
            to = _current(third, _declared(attributes, "int8"))
            return tracer.quantize(first, to, is_dynamic=not isinstance(second, Constant))
        if op == "DynamicQuantizeLinear":
            return tracer.quantize(first, "int8", is_dynamic=True)
        if op == "DequantizeLinear":
            to = _declared(attributes, _current(second, "fp32"))
            return tracer.dequantize(first, to, _current(third, "int8"))
        if packing := _packing(node, attributes):
            self._packed(node, packing, operands, attributes)
        elif op in _PRODUCTS:
            tracer.product(present)
        elif op in _INTEGER_PRODUCTS or op in _DYNAMIC_PRODUCTS:
            self.is_narrow = True
            tracer.product(present, "int8-dynamic" if op in _DYNAMIC_PRODUCTS else "int8")
        elif op == "QEmbedLayerNormalization":
            tracer.other([None, *(tracer.dequantize(table, "fp32") for table in operands[2:5])])
        elif op.startswith("QLinear"):
            tracer.product([], "int8")
        else:
            return self._elementary(op, present)
        return None

    def _elementary(self, op: str, operands: list[Value]) -> Value:
        if not operands:
            return None
        if op in _MOVES:
            return operands[0]
        if op == "Gather" and len(operands) == 2:
            return self.tracer.gather(*operands)
        if op in ("Shape", "Size"):
            is_known = isinstance(operands[0], Constant)
            return self._constant(TensorProto()) if is_known else None
        if op in ("Mul", "Div"):
            return self.tracer.scale(operands)
        if op in ("Add", "Sub"):
            return self.tracer.shift(operands)
        return self.tracer.unpack(operands) if op in _BITWISE else self.tracer.other(operands)

    def _packed(
        self,
        node: NodeProto,
        packing: list[tuple[int, str, int]],
        operands: list[Value],
        attributes: Attributes,
    ) -> None:
        """Note an operator that unpacks and scales its weights itself."""
        scales = (one.current for one in operands if isinstance(one, Constant))
        current = next((kind for kind in scales if kind in ("fp32", "fp16", "bf16")), "fp32")
        for at, kind, bits in packing:
            if isinstance(weight := operands[at], Constant):
                if weight.stored == "int8":
                    weight = replace(weight, stored=kind, size=weight.size * 8 // bits)
                value = self.tracer.dequantize(weight, current)
                if node.op_type == "GatherBlockQuantized":
                    self.tracer.gather(value, None)
                else:
                    self.tracer.product([value])
        if node.op_type == "MatMulNBits":
            level = attributes["accuracy_level"].i if "accuracy_level" in attributes else 0
            self.is_narrow |= level > 1
            name = "" if self._depth else node.name  # inlining renames a function's nodes
            is_agreed = self.accuracy_levels.get(name, level) == level
            self.accuracy_levels[name] = level if is_agreed else None


def _current(value: Value, default: str) -> str:
    return value.current if isinstance(value, Constant) else default


def _declared(attributes: Attributes, default: str) -> str:
    element = attributes["output_dtype"].i if "output_dtype" in attributes else 0
    return type_name(element) if element else default


def _passed_in(body: onnx.GraphProto, operands: Sequence[Value]) -> dict[str, Value]:
    """Bind a body's inputs. Quantized constants stay what they are, and a state does not."""
    bound: dict[str, Value] = dict.fromkeys(value.name for value in body.input)
    for value, operand in zip(reversed(body.input), reversed(operands), strict=False):
        if isinstance(operand, Constant) and is_quantized(operand.stored):
            bound[value.name] = operand
    return bound
