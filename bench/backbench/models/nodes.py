"""A model's nodes at given shapes, the same for every format."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Node:
    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]
    macs: int | None
    scope: str | None = None
    """Its module's path, where the exporter noted one apart from the name."""


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    """Each after those that it reads."""
    inputs: frozenset[str]
    elements: dict[str, int]
    """Of each tensor whose shape is known."""
    floats: frozenset[str] = frozenset()

    def live(self) -> list[Node]:
        """Those that depend on the inputs' values. A runtime computes the others once."""
        flowing, found = set(self.inputs), []
        for node in self.nodes:
            if node.op_type not in ("Shape", "ShapeOf") and flowing.intersection(node.inputs):
                flowing.update(node.outputs)
                found.append(node)
        return found
