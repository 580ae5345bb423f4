"""ONNX's window attributes, as axes of a sliding window."""

from collections.abc import Sequence

from backbench_runners.npu.kernels.windows import Axis
from backbench_runners.npu.nodes import Node


def _each(node: Node, name: str, default: int, rank: int) -> list[int]:
    return list(node.attribute(name) or [default] * rank)


def _leading(node: Node, total: int) -> int:
    return total // 2 if node.attribute("auto_pad") == "SAME_UPPER" else total - total // 2


def pads(node: Node, space: Sequence[int], kernel: Sequence[int]) -> list[tuple[int, int]]:
    """Return the padding before and after each axis of a convolution or a pooling."""
    rank = len(space)
    if not node.attribute("auto_pad", "").startswith("SAME"):
        given = _each(node, "pads", 0, 2 * rank)
        return list(zip(given[:rank], given[rank:], strict=True))
    steps = zip(_each(node, "strides", 1, rank), _each(node, "dilations", 1, rank), strict=True)
    totals = [
        max(0, (-(-inputs // stride) - 1) * stride + (size - 1) * dilation + 1 - inputs)
        for inputs, size, (stride, dilation) in zip(space, kernel, steps, strict=True)
    ]
    return [(_leading(node, total), total - _leading(node, total)) for total in totals]


def window(node: Node, space: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    strides, dilations = (_each(node, name, 1, len(space)) for name in ("strides", "dilations"))
    axes = []
    for i, (before, after) in enumerate(pads(node, space, kernel)):
        room = space[i] + before + after - (kernel[i] - 1) * dilations[i] - 1
        outputs = room // strides[i] + 1
        starts_inside = outputs * strides[i] < space[i] + before
        if node.attribute("ceil_mode") and room % strides[i] and starts_inside:
            outputs += 1
        axes.append(Axis(kernel[i], strides[i], dilations[i], before, outputs))
    return axes


def transposed_window(node: Node, space: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    """Return the window of a flipped kernel over an input that is spread out by the strides."""
    rank = len(space)
    strides, dilations = (_each(node, name, 1, rank) for name in ("strides", "dilations"))
    given, extra = _each(node, "pads", 0, 2 * rank), _each(node, "output_padding", 0, rank)
    wanted = node.attribute("output_shape")
    if not wanted and node.attribute("auto_pad", "").startswith("SAME"):
        wanted = [size * stride for size, stride in zip(space, strides, strict=True)]
    axes = []
    for i in range(rank):
        reach = (kernel[i] - 1) * dilations[i]
        whole = (space[i] - 1) * strides[i] + reach + 1 + extra[i]
        outputs = wanted[i - rank] if wanted else whole - given[i] - given[rank + i]
        if not node.attribute("output_shape"):
            outputs = min(outputs, whole)
        before = _leading(node, max(whole - outputs, 0)) if wanted else given[i]
        axes.append(Axis(kernel[i], 1, dilations[i], reach - before, outputs))
    return axes
