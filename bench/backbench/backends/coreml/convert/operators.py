"""Lowers to MIL the ONNX operators that onnx2coreml 1.1 lacks or lowers wrongly."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend._utils import build_einsum_mil
from coremltools.converters.mil.mil import types
from numpy.typing import NDArray

Attributes = dict[str, Any]
"""A node's attributes, with its first result's `name` and the number of its `outputs`."""
_ROUNDING: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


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
    """Expand by tiling. onnx2coreml multiplies by ones, which it stores at the full size."""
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
    """Lower Einsum through coremltools' solver, since Core ML's own takes only two equations."""
    equation = attributes["equation"].replace(" ", "")
    return build_einsum_mil(list(operands), equation, attributes["name"])


def _resize(
    attributes: Attributes, x: Any, roi: Any = None, scales: Any = None, sizes: Any = None
) -> Any:
    """Resize by any of ONNX's many conventions, of which MIL's own operations match only a few."""
    mode = attributes.get("mode", "nearest")
    if mode == "cubic" or attributes.get("antialias"):
        raise ValueError("Core ML has no cubic or antialiased resizing")
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise ValueError("keep_aspect_ratio_policy is not supported")
    axes = [axis % x.rank for axis in attributes.get("axes", range(x.rank))]
    old = np.array(x.shape)[axes]
    by_size = sizes is not None and sizes.val.size
    ratios = sizes.val / old if by_size else scales.val.astype(np.float64)
    new = sizes.val if by_size else (old * scales.val.astype(np.float32)).astype(np.float32)
    convention = attributes.get("coordinate_transformation_mode", "half_pixel")
    sources = {
        axis: _sources(convention, int(before), int(after), ratio)
        for axis, before, after, ratio in zip(axes, old, new, ratios, strict=True)
        if ratio != 1
    }
    if mode == "nearest":
        rounding = _ROUNDING[attributes.get("nearest_mode", "round_prefer_floor")]
        sources = {axis: rounding(at) for axis, at in sources.items()}
    if (native := _upsample(x, sources, mode)) is not None:
        return native
    for axis, at in sources.items():
        x = _interpolate(x, axis, at)
    return x


def _sources(convention: str, before: int, after: int, ratio: float) -> NDArray[np.float64]:
    """Find where in the input each output element lies."""
    index = np.arange(after, dtype=np.float64)
    half_pixel = (index + 0.5) / ratio - 0.5
    known = {
        "half_pixel": half_pixel,
        "half_pixel_symmetric": half_pixel + before / 2 * (1 - after / (before * ratio)),
        "pytorch_half_pixel": half_pixel if after > 1 else np.zeros(after),
        "align_corners": index * (before - 1) / max(after - 1, 1),
        "asymmetric": index / ratio,
    }
    if convention not in known:
        raise ValueError(f"{convention} is not supported")
    return known[convention].clip(0, before - 1)


def _upsample(x: Any, sources: dict[int, NDArray[np.float64]], mode: str) -> Any:
    """Use Core ML's upsampling, which stays on the Neural Engine, if it samples the same points."""
    if x.rank != 4 or set(sources) != {2, 3}:
        return None
    factors = {axis: len(at) // x.shape[axis] for axis, at in sources.items()}
    if any(len(at) != factors[axis] * x.shape[axis] for axis, at in sources.items()):
        return None
    scale = {"scale_factor_height": factors[2], "scale_factor_width": factors[3]}

    def samples(convention: str) -> bool:
        own = {a: _sources(convention, x.shape[a], len(sources[a]), factors[a]) for a in sources}
        floor = np.floor if mode == "nearest" else np.asarray
        return all(np.allclose(floor(own[axis]), at) for axis, at in sources.items())

    if mode == "nearest":
        return mb.upsample_nearest_neighbor(x=x, **scale) if samples("asymmetric") else None
    for convention in "half_pixel", "align_corners":
        if samples(convention):
            return mb.upsample_bilinear(x=x, align_corners=convention == "align_corners", **scale)
    return None


def _interpolate(x: Any, axis: int, at: NDArray[np.float64]) -> Any:
    below = mb.gather(x=x, indices=np.floor(at).astype(np.int32), axis=axis)
    if not (fractions := at % 1).any():
        return below
    above = mb.gather(x=x, indices=np.ceil(at).astype(np.int32), axis=axis)
    shares = fractions.reshape(-1, *[1] * (x.rank - axis - 1))
    step = mb.mul(x=mb.sub(x=above, y=below), y=shares.astype(types.nptype_from_builtin(x.dtype)))
    return mb.add(x=below, y=step)


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "Div": _divide,
    "Mod": _modulo,
    "Reciprocal": lambda _, x: mb.real_div(x=_like(x, 1), y=x),  # onnx2coreml adds 1e-4 first
    "LogSoftmax": _log_softmax,
    "Gelu": _gelu,
    "Clip": _clip,
    "Sum": _sum,
    "Mean": _mean,
    "CumSum": _cumulative_sum,
    "Split": _split,
    "Expand": _expand,
    "Pad": _pad,
    "Resize": _resize,
    "Trilu": _triangle,
    "Einsum": _einsum,
}
"""Each function takes the node's attributes, then its inputs."""
