"""The ONNX operators that onnx2coreml 1.1 lacks or lowers wrongly, lowered to MIL or refused."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend._utils import build_einsum_mil
from coremltools.converters.mil.mil import types

from backbench.models.convert.coreml.resize import resize

Attributes = dict[str, Any]
"""A node's own, with its first result's `name` and the number of its `outputs`."""

# What it would ignore, silently computing something else.
IGNORED_ATTRIBUTES: dict[str, Attributes] = {
    "MaxPool": {"dilations": 1},
    "AveragePool": {"dilations": 1},
    "SpaceToDepth": {"mode": "DCR"},
    "ArgMax": {"select_last_index": 0},
    "ArgMin": {"select_last_index": 0},
    "BatchNormalization": {"training_mode": 0},
    "ConvTranspose": {"auto_pad": "NOTSET", "output_shape": None},
}
"""By operator, each with the one value that it gets right."""
CONSTANT_PARAMETERS = ("Reduce", "Squeeze", "Slice", "Split", "Pad", "Resize", "Trilu", "CumSum")
"""The starts of the names of operators whose inputs, after the first, are taken for constants."""


def _is_int(x: Any) -> bool:
    return bool(types.is_int(x.dtype))


def _like(x: Any, number: float) -> Any:
    return types.nptype_from_builtin(x.dtype)(number)


def _divide(_: Attributes, x: Any, y: Any) -> Any:
    if not _is_int(x):
        return mb.real_div(x=x, y=y)
    sign = mb.mul(x=mb.sign(x=x), y=mb.sign(x=y))  # ONNX rounds towards zero
    return mb.mul(x=mb.floor_div(x=mb.abs(x=x), y=mb.abs(x=y)), y=sign)


def _modulo(attributes: Attributes, x: Any, y: Any) -> Any:
    if attributes.get("fmod"):
        return mb.mul(x=mb.sign(x=x), y=mb.mod(x=mb.abs(x=x), y=mb.abs(x=y)))
    if not _is_int(x):
        raise ValueError("floats are supported only with fmod 1")
    return mb.sub(x=x, y=mb.mul(x=mb.floor_div(x=x, y=y), y=y))


def _log_softmax(attributes: Attributes, x: Any) -> Any:
    axes = [attributes.get("axis", -1)]
    shifted = mb.sub(x=x, y=mb.reduce_max(x=x, axes=axes, keep_dims=True))
    return mb.sub(x=shifted, y=mb.reduce_log_sum_exp(x=shifted, axes=axes, keep_dims=True))


def _gelu(attributes: Attributes, x: Any) -> Any:
    is_tanh = attributes.get("approximate") == "tanh"
    return mb.gelu(x=x, mode="TANH_APPROXIMATION" if is_tanh else "EXACT")


def _clip(_: Attributes, x: Any, low: Any = None, high: Any = None) -> Any:
    if not _is_int(x) and all(b is not None and b.val is not None for b in (low, high)):
        alpha, beta = (_like(x, np.asarray(bound.val).item()) for bound in (low, high))
        if alpha < beta:
            return mb.clip(x=x, alpha=alpha, beta=beta)
    x = x if low is None else mb.maximum(x=x, y=low)
    return mb.identity(x=x) if high is None else mb.minimum(x=x, y=high)


def _sum(_: Attributes, *terms: Any) -> Any:
    return functools.reduce(lambda x, y: mb.add(x=x, y=y), terms)


def _mean(attributes: Attributes, *terms: Any) -> Any:
    return mb.real_div(x=_sum(attributes, *terms), y=_like(terms[0], len(terms)))


def _cumulative_sum(attributes: Attributes, x: Any, axis: Any) -> Any:
    flags = {name: bool(attributes.get(name)) for name in ("exclusive", "reverse")}
    return mb.cumsum(x=x, axis=np.asarray(axis.val).item(), **flags)


def _split(attributes: Attributes, x: Any, sizes: Any = None) -> Any:
    axis, count = attributes.get("axis", 0), attributes["outputs"]
    if count == 1:
        return mb.identity(x=x)
    size = math.ceil(x.shape[axis] / count)
    even = [size] * (count - 1) + [x.shape[axis] - size * (count - 1)]
    return mb.split(x=x, split_sizes=even if sizes is None else sizes.val, axis=axis)


def _expand(_: Attributes, x: Any, shape: Any) -> Any:
    """The library multiplies by ones, which it stores at the full size."""
    if shape.val is None:
        raise ValueError("its shape depends on the data")
    full = np.broadcast_shapes(x.shape, tuple(shape.val))
    padded = (1,) * (len(full) - x.rank) + tuple(x.shape)
    repeats = [want // have for want, have in zip(full, padded, strict=True)]
    return mb.tile(x=mb.reshape(x=x, shape=padded), reps=repeats) if full else x


def _pad(attributes: Attributes, x: Any, pads: Any, fill: Any = None, axes: Any = None) -> Any:
    mode = attributes.get("mode", "constant")
    amounts = np.zeros((x.rank, 2), np.int32)
    amounts[range(x.rank) if axes is None else axes.val] = pads.val.reshape(2, -1).T
    if (amounts < 0).any():
        ends = x.shape + amounts[:, 1].clip(max=0)
        x = mb.slice_by_index(x=x, begin=-amounts[:, 0].clip(max=0), end=ends.astype(np.int32))
        amounts = amounts.clip(min=0)
    if mode == "constant":
        value = 0.0 if fill is None else float(np.asarray(fill.val).item())
        if not _is_int(x):
            return mb.pad(x=x, pad=amounts.ravel(), constant_val=_like(x, value))
        padded = mb.pad(x=mb.cast(x=x, dtype="fp32"), pad=amounts.ravel(), constant_val=value)
        return mb.cast(x=padded, dtype="int32")
    if mode != "wrap" and not _is_int(x) and not amounts[:-2].any():
        return mb.pad(x=x, pad=amounts[-2:].ravel(), mode=mode.replace("edge", "replicate"))
    for axis in np.flatnonzero(amounts.any(axis=1)):
        rows = np.pad(np.arange(x.shape[axis], dtype=np.int32), amounts[axis], mode)
        x = mb.gather(x=x, indices=rows, axis=int(axis))
    return x


def _triangle(attributes: Attributes, x: Any, k: Any = None) -> Any:
    keep = np.triu if attributes.get("upper", 1) else np.tril
    mask = keep(np.ones(x.shape[-2:], bool), 0 if k is None else np.asarray(k.val).item())
    return mb.select(cond=mask, a=x, b=_like(x, 0))


def _einsum(attributes: Attributes, *operands: Any) -> Any:
    """Core ML's own takes only two equations. coremltools spells the others out."""
    equation = attributes["equation"].replace(" ", "")
    return build_einsum_mil(list(operands), equation, attributes["name"])


MENDED: dict[str, Callable[..., Any]] = {
    "Div": _divide,
    "Mod": _modulo,
    "Reciprocal": lambda _, x: mb.real_div(x=_like(x, 1), y=x),  # the library adds 1e-4 first
    "LogSoftmax": _log_softmax,
    "Gelu": _gelu,
    "Clip": _clip,
    "Sum": _sum,
    "Mean": _mean,
    "CumSum": _cumulative_sum,
    "Split": _split,
    "Expand": _expand,
    "Pad": _pad,
    "Resize": resize,
    "Trilu": _triangle,
    "Einsum": _einsum,
}
"""Each takes the node's attributes, then its inputs."""
