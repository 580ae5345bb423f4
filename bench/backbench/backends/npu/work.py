"""Counts the operations of a node that the emulator ran, those in its loops and branches too."""

import math
from collections.abc import Iterator, Mapping

from onnx import TensorProto

from backbench.models import weights
from backbench.models.onnx_work import node_macs
from backbench_runners.macs import Shape, times, total_macs
from backbench_runners.npu.graph import FoldedGraph, Values
from backbench_runners.npu.nodes import Node
from backbench_runners.onnxruntime.kernels import kernels

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def operations(
    graph: FoldedGraph, node: Node, values: Values, shapes: Mapping[str, Shape]
) -> int | None:
    """Count the operations in a node's matrix work or its bodies. None is unknown."""
    if not node.has_bodies:
        return times(node_macs(node.proto, shapes.get), 2)
    # Only a run tells which branches are taken and how many trips there are.
    events = graph.cpu.profile(node, {name: graph.value(name, values) for name in node.reads})
    return total_macs(
        times(kernel.elements if kernel.macs == 0 else times(kernel.macs, 2), kernel.runs)
        for kernel in kernels(events)
    )


def body_weights(node: Node) -> Iterator[tuple[str, int]]:
    """Yield the name and the number of values of each float constant in a node's bodies."""
    for graph in (part for body in weights.bodies(node.proto) for part in weights.graphs(body)):
        stored = [(tensor.name, tensor) for tensor in graph.initializer]
        stored += [(n.output[0], a.t) for n in graph.node for a in n.attribute if a.HasField("t")]
        for name, tensor in stored:
            if tensor.data_type in _FLOATS:
                yield f"{node.name}/{name}", math.prod(tensor.dims)
