"""The multiply-accumulates of an ONNX node, or of the nodes in a body or a function."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from onnx import NodeProto

from backbench.models import weights
from backbench_runners.macs import Shape, count_macs, may_multiply, times, total_macs


@dataclass(frozen=True)
class Work:
    """Multiply-accumulates in one call of the model. None is unknown."""

    macs: int | None
    by_node: dict[str, int | None] = field(default_factory=dict)
    """The part of each node that has matrix work of its own, by the node's name."""

    @staticmethod
    def sum(parts: "Iterable[Work]") -> "Work":
        every = list(parts)
        by_node: dict[str, int | None] = {}
        for name, macs in (item for part in every for item in part.by_node.items()):
            by_node[name] = total_macs([by_node.get(name, 0), macs])
        return Work(total_macs(part.macs for part in every), by_node)

    def times(self, runs: int | None) -> "Work":
        by_node = {name: times(macs, runs) for name, macs in self.by_node.items()}
        return Work(times(self.macs, runs), by_node)

    def either(self, other: "Work") -> "Work":
        """Give the work of two branches, of which it is unknown which one runs."""
        macs = self.macs if self.macs == other.macs else None
        return Work(macs, dict.fromkeys([*self.by_node, *other.by_node]))


UNKNOWN = Work(None)


def plain_work(node: NodeProto, shape_of: Callable[[str], Shape | None]) -> Work:
    """Count a node without bodies. One from outside ONNX's own domain may do anything."""
    macs = node_macs(node, shape_of) if node.domain in ("", "ai.onnx") else None
    return Work(macs, {} if macs == 0 else {node_name(node): macs})


def work_of_unknown_runs(node: NodeProto) -> Work:
    """Count a node whose bodies can't be followed: it has either no matrix work, or unknown."""
    nested = (inner for body in weights.bodies(node) for inner in weights.nodes(body))
    return Work.sum(plain_work(part, lambda _: None) for part in (node, *nested)).times(None)


def node_macs(node: NodeProto, shape_of: Callable[[str], Shape | None]) -> int | None:
    """Count a node's own multiply-accumulates, going by its operator's name."""
    if not may_multiply(node.op_type):
        return 0
    equations = (a.s.decode(errors="replace") for a in node.attribute if a.name == "equation")
    operands = [shape_of(name) if name else () for name in node.input]
    output = shape_of(next(iter(node.output), ""))
    return count_macs(node.op_type, operands, output, next(equations, ""))


def node_name(node: NodeProto) -> str:
    """Name a node. One without a name is called as TensorRT calls it."""
    return node.name or f"node_of_{next(iter(node.output), '')}"
