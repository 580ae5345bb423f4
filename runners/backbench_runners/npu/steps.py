"""Decides how each node runs, and in which type each tensor is kept."""

from dataclasses import dataclass
from typing import Literal

from backbench_runners.npu import operators
from backbench_runners.npu.blueprint import BITS, DUAL, Blueprint, NodeTypes, is_float
from backbench_runners.npu.graph import Graph
from backbench_runners.npu.nodes import Node
from backbench_runners.npu.operators import products
from backbench_runners.npu.operators.call import Operator

Unit = Literal["integer", "float", "fallback", "exact"]
"""`float` is what the config asked for, `fallback` is float for want of an integer kernel, and
`exact` is arithmetic on shapes and indices."""


@dataclass(frozen=True)
class Step:
    node: Node
    unit: Unit
    types: dict[int, str]
    """Of the operands, by their index among the inputs."""
    operator: Operator | None = None

    @property
    def precision(self) -> str:
        """Its operands' types, in the one word that a config would use."""
        kinds = list(self.types.values())
        if self.node.op in products.OPERATORS and kinds == ["int16", "int16"]:
            return DUAL
        return widest(kinds or ["float32"])

    def type_of(self, name: str) -> str:
        """The type in which it reads a float tensor."""
        own = [kind for index, kind in self.types.items() if self.node.inputs[index] == name]
        return widest(own or ["float32"])


def widest(kinds: list[str]) -> str:
    return max(kinds, key=list(BITS).index)


def plan_step(graph: Graph, node: Node, blueprint: Blueprint) -> Step:
    floats, asked = blueprint.ranges, blueprint.types[node.name]
    reads_floats = any(name in floats for name in node.reads) and node.outputs[0] in graph.data
    makes_floats = any(name in floats for name in node.outputs)
    if not reads_floats and (not makes_floats or node.op == "Cast"):
        return Step(node, "exact", {})
    operator = operators.find(graph, node) if node.outputs[0] in floats else None
    every = range(len(node.inputs))
    indices = (
        every[operator.operands] if operator else [i for i in every if node.inputs[i] in floats]
    )
    types = {index: _operand_type(graph, node, asked, index) for index in indices}
    if is_float(kind := widest(list(types.values()) or ["int8"])):
        return Step(node, "float", dict.fromkeys(types, kind), operator)
    if operator and BITS[kind] <= operator.max_bits:
        return Step(node, "integer", types, operator)
    return Step(node, "fallback", dict.fromkeys(types, "float32"))


def _operand_type(graph: Graph, node: Node, asked: NodeTypes, index: int) -> str:
    if index < len(asked.inputs) and (own := asked.inputs[index]):
        return own
    is_weight = node.op in products.OPERATORS and index == products.weight_index(graph, node)
    if asked.qtype == "int16" and is_weight:
        return "int8"
    return "int16" if asked.qtype == DUAL else asked.qtype


def channel_axis(graph: Graph, name: str) -> int | None:
    """The axis along which a tensor may have a scale per channel: all its readers take them up."""
    axes = {products.input_channel_axis(graph, node, name) for node in graph.readers[name]}
    maker = graph.makers.get(name)
    operator = operators.find(graph, maker) if maker else None
    # What was only moved is already on its source's grid, and gains nothing from a finer one.
    return axes.pop() if len(axes) == 1 and not (operator and operator.moves) else None
