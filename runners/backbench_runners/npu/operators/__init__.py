"""ONNX operators on integer kernels."""

from backbench_runners.npu.graph import Graph
from backbench_runners.npu.nodes import Node
from backbench_runners.npu.operators import movement, pointwise, products, reductions
from backbench_runners.npu.operators.call import Operator

OPERATORS = movement.OPERATORS | pointwise.OPERATORS | products.OPERATORS | reductions.OPERATORS


def find(graph: Graph, node: Node) -> Operator | None:
    """None for a node that has no integer kernel."""
    operator = OPERATORS.get(node.op)
    if node.op in ("Resize", "Upsample"):
        is_nearest = node.attribute("mode", "nearest") == "nearest"
        operator = movement.NEAREST if is_nearest else movement.INTERPOLATED
    extra = node.outputs[1:] if node.op != "Split" else ()  # such as a pooling's indices
    unread = not any(graph.readers[name] or name in graph.outputs for name in extra)
    if node.op == "MaxPool" and any(extra):
        return None
    return operator if operator and unread and operator.takes(graph, node) else None
