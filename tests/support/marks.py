"""Marks that the tests of several folders share."""

import importlib.util

import pytest

needs_rtx = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx") or bool(importlib.util.find_spec("tensorrt")),
    reason="only TensorRT-RTX builds without a GPU",
)


def variants(values, is_default):
    """Make parameters of the tuples, and leave all but the default ones to `nox -s exhaustive`."""
    return [
        pytest.param(*each, marks=() if is_default(*each) else pytest.mark.exhaustive)
        for each in values
    ]


needs_coremltools = pytest.mark.skipif(
    not importlib.util.find_spec("coremltools"),
    reason="coremltools has no wheel for Windows, or for Linux on Arm",
)
