"""Marks that the tests of several folders share."""

import importlib.util

import pytest

needs_rtx = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx") or bool(importlib.util.find_spec("tensorrt")),
    reason="only TensorRT-RTX builds without a GPU",
)
