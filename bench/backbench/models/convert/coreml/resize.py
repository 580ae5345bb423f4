"""ONNX's Resize in MIL. Core ML's own operations match only a few of its many conventions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from numpy.typing import NDArray

_ROUNDING: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(
    attributes: dict[str, Any], x: Any, roi: Any = None, scales: Any = None, sizes: Any = None
) -> Any:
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
    if (native := _native(x, sources, mode)) is not None:
        return native
    for axis, at in sources.items():
        x = _interpolate(x, axis, at)
    return x


def _sources(convention: str, before: int, after: int, ratio: float) -> NDArray[np.float64]:
    """Where in the input each output element lies."""
    index = np.arange(after, dtype=np.float64)
    half_pixel = (index + 0.5) / ratio - 0.5
    known = {
        "half_pixel": half_pixel,
        "half_pixel_symmetric": half_pixel + before / 2 * (1 - after / (before * ratio)),
        "pytorch_half_pixel": half_pixel * (after > 1),
        "align_corners": index * (before - 1) / max(after - 1, 1),
        "asymmetric": index / ratio,
    }
    if convention not in known:
        raise ValueError(f"{convention} is not supported")
    return known[convention].clip(0, before - 1)


def _native(x: Any, sources: dict[int, NDArray[np.float64]], mode: str) -> Any:
    """Core ML's upsampling, which stays on the Neural Engine, where it samples the same points."""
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
