"""An ONNX graph's nodes, each with a name of its own."""

import graphlib
from dataclasses import dataclass
from typing import Any

import onnx
import onnx.inliner
from onnx import numpy_helper

from backbench_runners.npu import unrolling


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    """The operator type, after its domain unless that is ONNX's own."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    reads: tuple[str, ...]
    """Its inputs, and what its loop or branch bodies take from outside."""
    proto: onnx.NodeProto

    @property
    def has_bodies(self) -> bool:
        return any(attribute.HasField("g") for attribute in self.proto.attribute)

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def input(self, index: int) -> str:
        """Return an input's name, which is empty if the input is optional and left out."""
        return self.inputs[index] if index < len(self.inputs) else ""


def nodes_of(model: onnx.ModelProto, read: unrolling.Read = numpy_helper.to_array) -> list[Node]:
    """List the nodes in an order in which they can run. One without a name gets `Op_index`.

    Functions are inlined, and constant loops unrolled. `read` gives a stored scalar's value.
    """
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    nodes: dict[str, Node] = {}
    taken = {proto.name for proto in model.graph.node}
    for index, proto in enumerate(model.graph.node):
        name = proto.name
        if not name or name in nodes:
            name = f"{proto.op_type}_{index}"
            while name in taken:
                name += "_"
        nodes[name] = _node(name, proto)
    ordered = _in_order(list(nodes.values()))
    if not any(node.has_bodies for node in ordered):
        return ordered
    unrolled = unrolling.unroll(model, [(node.name, node.proto) for node in ordered], read)
    return [_node(name, proto) for name, proto in unrolled]


def _node(name: str, proto: onnx.NodeProto) -> Node:
    op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
    return Node(name, op, tuple(proto.input), tuple(proto.output), _reads(proto), proto)


def _reads(proto: onnx.NodeProto) -> tuple[str, ...]:
    names = list(proto.input)
    for body in (attribute.g for attribute in proto.attribute if attribute.HasField("g")):
        own = {value.name for values in (body.input, body.initializer) for value in values}
        own.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in _reads(inner)]
        names += [name for name in (*used, *(v.name for v in body.output)) if name not in own]
    return tuple(dict.fromkeys(filter(None, names)))


def _in_order(nodes: list[Node]) -> list[Node]:
    sources = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    needs = {i: [sources[n] for n in node.reads if n in sources] for i, node in enumerate(nodes)}
    if all(source < index for index, needed in needs.items() for source in needed):
        return nodes
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
