"""Registers TensorRT's standard plugins, and those of the libraries that the user has named."""

import ctypes
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_ENTRY_POINTS = ("getCreators", "getPluginCreators")
_loaded: dict[str, ctypes.CDLL] = {}  # a library can be registered only once in a process


def load(trt: Any, logger: Any, libraries: Iterable[str]) -> None:
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")
    for path in libraries:
        if path not in _loaded:
            _loaded[path] = _register(trt.get_plugin_registry(), path)


def _register(registry: Any, path: str) -> ctypes.CDLL:
    """An older library registers its plugins as it is opened. A newer one hands over a list."""
    name, before = Path(path).name, len(registry.all_creators)
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise RuntimeError(f"the plugin library {name} can't be opened: {error}") from error
    if len(registry.all_creators) == before and any(hasattr(library, n) for n in _ENTRY_POINTS):
        registry.load_library(path)
    if len(registry.all_creators) == before:
        raise RuntimeError(
            f"{name} adds no plugin to TensorRT; it must be built for this version, and its "
            "plugins' names must be new"
        )
    return library
