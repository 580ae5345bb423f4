"""Finds a model's matrix products with weights, and puts other nodes in their place."""

import dataclasses
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from backbench.models import weights
from backbench.models.convert import editing, int8

Floats = NDArray[np.float32]
_LEAST_TABLE_ELEMENTS = 2**14


@dataclass(frozen=True)
class Matrix:
    """A stored fp32 matrix, as a node reads it."""

    name: str
    is_transposed: bool = False

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.name, not self.is_transposed)

    @property
    def label(self) -> str:
        return f"{self.name}/transposed" if self.is_transposed else self.name


@dataclass(frozen=True)
class Product:
    """The product `operand @ matrix`, which is all or part of what `node` computes."""

    node: NodeProto
    operand: str
    matrix: Matrix
    result: str


class Rewriter:
    """Edits a model, including its loops and branches, with one weight in memory at a time."""

    def __init__(self, source: Path, destination: Path, least_opset: int) -> None:
        self.model = editing.inlined(editing.load(source, least_opset))
        self._folder, self._writer = source.parent, weights.ModelWriter(destination)
        self._stored: dict[str, TensorProto] = {}
        self._matrices: dict[str, Matrix] = {}
        self._in_nodes: set[str] = set()
        self._added: set[str] = set()
        self._nodes: list[NodeProto] = []
        self._emitted: set[str] = set()
        self._body = 0  # the number of the graph that is being edited, of which 0 is the outermost
        self._find_matrices()
        self._name_nodes()

    def products(self, float_layers: Collection[str] = ()) -> list[Product]:
        found = map(self._product, weights.nodes(self.model.graph))
        return [one for one in found if one and one.node.output[0] not in float_layers]

    def weight_count(self, node: NodeProto) -> int:
        """Count the fp32 values that a node reads from the model's file."""
        names = (self._matrices[n].name if n in self._matrices else n for n in node.input)
        tensors = (self._stored[name] for name in names if name in self._stored)
        return sum(math.prod(one.dims) for one in tensors if one.data_type == TensorProto.FLOAT)

    def read(self, matrix: Matrix) -> Floats:
        values = weights.read(self._stored[matrix.name], self._folder)
        if not np.isfinite(values).all():
            raise ValueError(f"the weights {matrix.name!r} hold NaN or infinity")
        return values.T if matrix.is_transposed else values

    def plain_name(self, matrix: Matrix) -> str:
        """Name an initializer that holds the matrix just as it is read."""
        if matrix.is_transposed or matrix.name in self._in_nodes:
            name = f"{matrix.label}/stored"
            return name if self.has(name) else self.store(name, self.read(matrix))
        return matrix.name

    def has(self, name: str) -> bool:
        """Say whether a tensor was stored before."""
        return name in self._added

    def store(self, name: str, values: Any) -> str:
        if name not in self._added:
            self.model.graph.initializer.append(self._writer.tensor(name, np.asarray(values)))
            self._added.add(name)
        return name

    def emit(self, op: str, inputs: list[str], output: str, name: str = "", **rest: Any) -> str:
        """Add a node, unless an earlier layer's has the same output."""
        if output not in self._emitted:
            self._nodes.append(helper.make_node(op, inputs, [output], name or output, **rest))
            self._emitted.add(output)
        return output

    def quantized(self, name: str) -> list[str]:
        """Name a tensor in uint8 over each call's own range, and its scale and zero point."""
        outputs = [f"{name}/{part}" for part in ("uint8", "step", "zero")]
        if outputs[0] not in self._emitted:
            self.emit("DynamicQuantizeLinear", [name], outputs[0])
            self._nodes[-1].output.extend(outputs[1:])
        return outputs

    def replace_products(
        self, write: Callable[[Product], None], float_layers: Collection[str] = ()
    ) -> None:
        """Have `write` emit each product. The rest of a Gemm gets nodes of its own."""

        def replace(node: NodeProto) -> bool:
            if node.output[0] in float_layers or not (product := self._product(node)):
                return False
            op = "Identity" if product.operand == node.input[0] else "Transpose"
            if self._body:  # its new tensors must not take the names of another graph's
                product = dataclasses.replace(product, operand=f"{product.operand}/in_{self._body}")
            if product.operand != node.input[0]:
                self.emit(op, [node.input[0]], product.operand)
            write(product)
            self._finish_gemm(product)
            return True

        self._replace(replace)

    def quantize_tables(self, float_layers: Collection[str]) -> None:
        """Store large embedding tables in int8, with a scale for each row."""

        def replace(node: NodeProto) -> bool:
            if node.op_type != "Gather" or _attribute(node, "axis", 0) != 0:
                return False
            table, result = self._matrices.get(node.input[0]), node.output[0]
            if not table or result in float_layers:
                return False
            if math.prod(self._stored[table.name].dims) < _LEAST_TABLE_ELEMENTS:
                return False
            rows, scales = f"{table.label}/int8_rows", f"{table.label}/row_scales"
            if not self.has(rows):
                integers, steps = int8.quantize_weight(self.read(table), 0, 8)
                self.store(rows, integers)
                self.store(scales, steps[:, None])
            picked = self.emit("Gather", [rows, node.input[1]], f"{result}/int8", node.name)
            widened = self.emit("Cast", [picked], f"{result}/unscaled", to=TensorProto.FLOAT)
            factors = self.emit("Gather", [scales, node.input[1]], f"{result}/scales")
            self.emit("Mul", [widened, factors], result, f"{node.name}/scaled")
            return True

        self._replace(replace)

    def save(self) -> None:
        self._drop_unread_constants()
        for graph in weights.graphs(self.model.graph):
            editing.drop_unused_weights(graph)
        self._writer.save(self.model, self._folder)

    def _find_matrices(self) -> None:
        """Follow weights through the copies and transpositions that exporters put before them."""
        for graph in weights.graphs(self.model.graph):
            stored = {tensor.name: tensor for tensor in graph.initializer}
            for node in graph.node:
                if node.op_type == "Constant" and (tensor := _attribute(node, "value", None)):
                    stored[node.output[0]] = tensor
                    self._in_nodes.add(node.output[0])
            for name, tensor in stored.items():
                is_repeated = name in self._stored  # two branches may use one name differently
                self._stored[name] = tensor
                self._matrices.pop(name, None)
                is_matrix = len(tensor.dims) == 2 and all(tensor.dims)
                if is_matrix and tensor.data_type == TensorProto.FLOAT and not is_repeated:
                    self._matrices[name] = Matrix(name)
            for node in (one for one in graph.node if one.op_type in ("Identity", "Transpose")):
                if matrix := self._matrices.get(node.input[0]):
                    swaps = node.op_type == "Transpose" and _attribute(node, "perm", [1])[0] == 1
                    self._matrices[node.output[0]] = matrix.transposed if swaps else matrix

    def _name_nodes(self) -> None:
        """Make the names unique, since the quantizer and the read-back find nodes by them."""
        taken = {""}
        for index, node in enumerate(weights.nodes(self.model.graph)):
            if node.name in taken:
                node.name = f"{node.name or node.op_type}#{index}"
            taken.add(node.name)

    def _product(self, node: NodeProto) -> Product | None:
        if node.op_type not in ("MatMul", "Gemm") or node.domain not in ("", "ai.onnx"):
            return None
        operand, result = node.input[0], node.output[0]
        if operand in self._matrices or not (matrix := self._matrices.get(node.input[1])):
            return None
        return Product(
            node=node,
            operand=f"{operand}/transposed" if _attribute(node, "transA", 0) else operand,
            matrix=matrix.transposed if _attribute(node, "transB", 0) else matrix,
            result=f"{result}/product" if _bias(node) or _alpha(node) != 1 else result,
        )

    def _finish_gemm(self, product: Product) -> None:
        node, value = product.node, product.result
        result, bias = node.output[0], _bias(node)
        if (alpha := _alpha(node)) != 1:
            factor = self.store(f"{node.name}/alpha", np.float32(alpha))
            scaled = f"{result}/times_alpha" if bias else result
            value = self.emit("Mul", [value, factor], scaled, f"{node.name}/times_alpha")
        if bias and (beta := _attribute(node, "beta", 1.0)) != 1:
            factor = self.store(f"{node.name}/beta", np.float32(beta))
            bias = self.emit("Mul", [bias, factor], f"{result}/times_beta")
        if bias:
            self.emit("Add", [value, bias], result, f"{node.name}/bias")

    def _replace(self, replace: Callable[[NodeProto], bool]) -> None:
        # Bodies come first, since setting a graph's nodes copies the bodies in them.
        for index, graph in reversed(list(enumerate(weights.graphs(self.model.graph)))):
            self._nodes, self._emitted, self._body = [], set(), index
            for node in graph.node:
                if not (node.output and replace(node)):
                    self._nodes.append(node)
            editing.replace(graph.node, self._nodes)

    def _drop_unread_constants(self) -> None:
        """Remove the nodes that only led fp32 weights to a layer that has its own now."""
        while True:
            graphs = list(weights.graphs(self.model.graph))
            read = {name for node in weights.nodes(self.model.graph) for name in node.input}
            unread = self._matrices.keys() - read - {v.name for g in graphs for v in g.output}
            places = [
                (graph, index)
                for graph in graphs
                for index, node in enumerate(graph.node)
                if unread.intersection(node.output)
            ]
            if not places:
                return
            for graph, index in reversed(places):
                del graph.node[index]


def _attribute(node: NodeProto, name: str, default: Any) -> Any:
    found = (onnx.helper.get_attribute_value(one) for one in node.attribute if one.name == name)
    return next(found, default)


def _alpha(node: NodeProto) -> float:
    return float(_attribute(node, "alpha", 1.0))


def _bias(node: NodeProto) -> str:
    return str(node.input[2]) if len(node.input) > 2 else ""
