"""Sums, averages, softmax and normalization."""

import dataclasses
import math

import numpy as np

from backbench_runners.npu.kernels import numbers, tables
from backbench_runners.npu.kernels.numbers import Tensor
from backbench_runners.npu.kernels.windows import window_sums
from backbench_runners.npu.operators import geometry
from backbench_runners.npu.operators.call import Call, Operator, rest_known


def _reduce(call: Call) -> Tensor:
    node, x = call.node, call.operand(0)
    terms, scale = x.values, x.format.scale
    axes = tuple(np.reshape(call.plain(1, node.attribute("axes", ())), -1))
    if node.op == "GlobalAveragePool":
        axes = tuple(range(2, terms.ndim))
    elif not axes and not node.attribute("noop_with_empty_axes"):
        axes = tuple(range(terms.ndim))
    if node.op in ("ReduceL2", "ReduceSumSquare"):
        terms = np.square(terms, dtype=np.int32)
    elif node.op == "ReduceL1":
        terms = np.abs(terms, dtype=np.int32)
    keeps_dims = bool(node.attribute("keepdims", 1))
    sums = call.accumulated(np.asarray(terms.sum(axes, np.int64, keepdims=keeps_dims)))
    if node.op == "ReduceL2":
        return tables.square_root(sums, scale, call.to)
    if node.op == "ReduceSumSquare":
        scale *= scale
    elif node.op in ("ReduceMean", "GlobalAveragePool"):
        scale /= max(math.prod(terms.shape[axis] for axis in axes), 1)
    return numbers.requantize(sums, scale, call.to)


def _average_pool(call: Call) -> Tensor:
    node, x = call.node, call.operand(0)
    space, kernel = x.values.shape[2:], node.attribute("kernel_shape")
    axes = geometry.window(node, space, kernel)
    sums = call.accumulated(window_sums(x.values, axes))
    counted = np.ones(space, np.int64)
    if node.attribute("count_include_pad"):
        counted = np.pad(counted, geometry.pads(node, space, kernel), constant_values=1)
        axes = [dataclasses.replace(axis, pad=0) for axis in axes]
    scales = x.format.scale / window_sums(counted, axes).clip(1).reshape(-1)
    means = numbers.requantize(sums.reshape(-1, scales.size), scales, call.to, axis=1)
    return Tensor(means.values.reshape(sums.shape), call.to)


def _softmax(call: Call) -> Tensor:
    x = call.operand(0)
    exps = call.keep("exp", x.format.key, lambda: tables.of_exp(x.format))
    shape = x.values.shape
    if call.graph.opset < 13:  # which takes all the axes from the given one together
        width = math.prod(shape[call.node.attribute("axis", 1) :])
        result = tables.softmax(Tensor(x.values.reshape(-1, width), x.format), exps, call.to)
        return Tensor(result.values.reshape(shape), call.to)
    axis = call.node.attribute("axis", -1)
    result = tables.softmax(Tensor(x.values.swapaxes(axis, -1), x.format), exps, call.to)
    return Tensor(result.values.swapaxes(axis, -1), call.to)


def _normalize(call: Call) -> Tensor:
    node, x, gain = call.node, call.operand(0), call.operand(1)
    shape = x.values.shape
    if node.op in ("LayerNormalization", "RMSNormalization"):
        row, groups = shape[node.attribute("axis", -1) :], 1
        width, extent = math.prod(row), (*[1] * (len(shape) - len(row)), *row)
    else:
        groups = node.attribute("num_groups", shape[1])
        width, extent = math.prod(shape[1:]) // groups, gain.values.shape
    gains, bias = (
        np.broadcast_to(values, extent).reshape(groups, -1)
        for values in (gain.values, call.plain(2, 0.0))
    )
    rows = Tensor(x.values.reshape(-1, width), x.format)
    epsilon, centres = node.attribute("epsilon", 1e-5), node.op != "RMSNormalization"
    result = tables.normalize(rows, Tensor(gains, gain.format), bias, epsilon, centres, call.to)
    return Tensor(result.values.reshape(shape), call.to)


_SUMS = ("GlobalAveragePool", "ReduceMean", "ReduceSum")
_NORMS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")
OPERATORS = {
    **dict.fromkeys(_SUMS, Operator(_reduce, max_bits=32)),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), Operator(_reduce)),
    **dict.fromkeys(_NORMS, Operator(_normalize, slice(2), takes=rest_known(1))),
    "AveragePool": Operator(_average_pool, max_bits=32),
    "Softmax": Operator(_softmax, max_bits=32),
}
