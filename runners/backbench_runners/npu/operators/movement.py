"""Operators that pick or rearrange values, and resizing."""

import dataclasses
import functools

import numpy as np
import onnx

from backbench_runners.npu.graph import FoldedGraph
from backbench_runners.npu.kernels import numbers
from backbench_runners.npu.kernels.numbers import Array, Tensor
from backbench_runners.npu.nodes import Node
from backbench_runners.npu.operators.call import Call, Operator, rest_known

_ANY_TYPE = ("Flatten", "Gather", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_FLOAT_ONLY = (
    *("DepthToSpace", "Expand", "GatherElements", "GatherND", "GlobalMaxPool", "MaxPool"),
    *("ReduceMax", "ReduceMin", "SpaceToDepth", "Tile", "Trilu"),
)
_WEIGHT_BITS = 12


def _reshape(call: Call) -> Tensor:
    """Reshape without the copy that the runtime would make."""
    x, copies_zeros = call.operand(0), not call.node.attribute("allowzero")
    sizes = enumerate(call.plain(1).tolist())
    shape = [x.values.shape[axis] if copies_zeros and not size else size for axis, size in sizes]
    return Tensor(x.values.reshape(shape), x.format)


def _move(call: Call) -> list[Tensor]:
    x = call.operand(0)
    return [Tensor(values, x.format) for values in call.on_cpu(x.values)]


def _move_as_floats(call: Call) -> Tensor:
    """Run an operator that the runtime has only for floats. Float32 holds every 16-bit integer."""
    x, others = call.operand(0), {}
    if call.node.op == "Pad" and call.node.input(2):
        filler = numbers.quantize(call.plain(2), x.format).values
        others[call.node.inputs[2]] = filler.astype(np.float32)
    (moved,) = call.on_cpu(x.values.astype(np.float32), others)
    bounds = x.format.bounds  # the maximum of nothing is minus infinity
    return Tensor(np.asarray(moved.clip(bounds.low, bounds.high), x.values.dtype), x.format)


def _pad_takes(graph: FoldedGraph, node: Node) -> bool:
    return rest_known(2)(graph, node) and not node.attribute("value")


def _resize_takes(graph: FoldedGraph, node: Node) -> bool:
    crops = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    keeps_ratio = node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
    return not crops and not keeps_ratio and rest_known(1)(graph, node)


def _interpolate(call: Call) -> Tensor:
    """Resize each axis in turn, with 12-bit weights. The sums are rounded once, at the end."""
    node, x = call.node, call.operand(0)
    sums, scale = x.values.astype(np.int64), x.format.scale
    index = 1 if call.graph.opset < 11 else 3 if np.size(call.plain(3, ())) else 2
    amounts = call.plain(index)
    for axis, amount in zip(node.attribute("axes", range(sums.ndim)), amounts, strict=True):
        size = sums.shape[axis]
        if amount == (size if index == 3 else 1):
            continue
        taps = zip(*_taps(call, index, size, amount), strict=True)
        lines = np.moveaxis(sums, axis, -1)
        terms = (lines[..., source] * weight for source, weight in taps)
        sums = np.moveaxis(functools.reduce(np.add, terms), -1, axis)
        scale /= 2**_WEIGHT_BITS
    return numbers.requantize(sums, scale, call.to)


def _taps(call: Call, index: int, size: int, amount: np.generic) -> tuple[Array, Array]:
    """Find the inputs and weights of each output, in any mode, by resizing an identity matrix."""

    def build() -> tuple[Array, Array]:
        proto = onnx.NodeProto(op_type=call.node.op)
        proto.attribute.extend(a for a in call.node.proto.attribute if a.name != "axes")
        reads: tuple[str, ...] = ("lines", "amounts")
        inputs = ("lines", *[""] * (index - 1), "amounts")
        if call.graph.opset in (11, 12):  # where inputs that are not used are empty, not left out
            reads, inputs = (*reads, "none"), tuple(name or "none" for name in inputs)
        probe = dataclasses.replace(call.node, inputs=inputs, reads=reads, proto=proto)
        feeds = {
            "lines": np.eye(size, dtype=np.float32),
            "amounts": np.array([size if index == 3 else 1, amount], amount.dtype),
            "none": np.empty(0, np.float32),
        }
        (real,) = call.graph.cpu.run(probe, feeds)
        # Rounded as running totals, so that the weights of an output add up to exactly one.
        totals = np.rint(real.cumsum(axis=0, dtype=np.float64) * 2**_WEIGHT_BITS).astype(np.int64)
        weights = np.diff(totals, axis=0, prepend=0)
        most = np.count_nonzero(weights, axis=0).max()
        sources = np.argsort(weights == 0, axis=0, kind="stable")[:most]
        return sources, np.take_along_axis(weights, sources, axis=0)

    return call.keep(("taps", size, amount), None, build)


def _is_inference(graph: FoldedGraph, node: Node) -> bool:
    training = node.input(2)
    return not training or (graph.is_constant(training) and not graph.value(training))


_IDENTITY = Operator(lambda call: call.operand(0), max_bits=32, moves=True)
NEAREST = Operator(_move_as_floats, takes=_resize_takes, moves=True)
INTERPOLATED = Operator(
    _interpolate, takes=lambda graph, node: len(node.inputs) > 1 and _resize_takes(graph, node)
)
OPERATORS = {
    **dict.fromkeys(_ANY_TYPE, Operator(_move, max_bits=32, moves=True)),
    **dict.fromkeys(_FLOAT_ONLY, Operator(_move_as_floats, moves=True)),
    **dict.fromkeys(("Cast", "Identity"), _IDENTITY),
    "Dropout": dataclasses.replace(_IDENTITY, takes=_is_inference),
    "Reshape": Operator(_reshape, max_bits=32, moves=True),
    "Pad": Operator(_move_as_floats, takes=_pad_takes, moves=True),
}
