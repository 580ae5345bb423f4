"""Finds a decoder's output projection, the product that makes its logits."""

from onnx import GraphProto

from backbench.models.model import Model

_PRODUCTS = ("MatMul", "Gemm")


def head_layers(model: Model, logits: str) -> list[str]:
    """Name it by its node's output. A merged decoder has one in each branch, and an IR none."""
    return sorted(set(_nearest_products(model.outline.graph, logits))) if model.outline else []


def _nearest_products(graph: GraphProto, tensor: str) -> list[str]:
    producers = {name: node for node in graph.node for name in node.output}
    tensors, seen = {tensor}, set[str]()
    while tensors := (tensors - seen) & producers.keys():
        seen |= tensors
        if found := [name for name in tensors if producers[name].op_type in _PRODUCTS]:
            return found
        for name in (name for name in tensors if producers[name].op_type == "If"):
            node = producers[name]
            at, branches = list(node.output).index(name), (one.g for one in node.attribute)
            return [n for one in branches for n in _nearest_products(one, one.output[at].name)]
        tensors = {source for name in tensors for source in producers[name].input}
    return []
