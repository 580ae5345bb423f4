"""Finds the layers that stay in float, in a graph that was rewritten after they were named."""

from collections.abc import Collection, Iterator

import onnx

from backbench.grouping import group_by
from backbench.models.convert.int8_layers import MATRIX_OPS


def follow_names(
    names: Collection[str], source: onnx.GraphProto, rewritten: onnx.GraphProto
) -> set[str]:
    """Give the first outputs, in `rewritten`, of the nodes that have these ones in `source`.

    A layer that absorbs the node after it, such as a batch norm, takes over that node's output.
    """
    known = {node.output[0] for node in source.node if node.output}
    if unknown := sorted(set(names) - known):
        raise ValueError(f"can't leave {unknown[0]!r} in float: it is no node's first output")
    surviving = {name for node in rewritten.node for name in node.output}
    reads = [(name, node) for node in source.node for name in node.input]
    readers = group_by(reads, lambda read: read[0])

    def successors(name: str) -> Iterator[str]:
        if name in surviving:
            yield name
            return
        for _, reader in readers.get(name, ()):
            if reader.op_type not in MATRIX_OPS:
                yield from successors(reader.output[0])

    return {found for name in names for found in successors(name)}
