"""Whichever TensorRT is installed, and the errors that it logs in place of raising them."""

import importlib.util
from importlib import metadata
from typing import Any

IS_RTX = not importlib.util.find_spec("tensorrt") and bool(importlib.util.find_spec("tensorrt_rtx"))
trt: Any = importlib.import_module("tensorrt_rtx" if IS_RTX else "tensorrt")
VERSION = f"{'RTX ' * IS_RTX}{trt.__version__}"
IS_TOO_OLD = not IS_RTX and int(trt.__version__.partition(".")[0]) < 10
_QUOTED_ERRORS = 3


class Log(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._errors: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
            self._errors.append(message)

    def failure(self, what: str) -> RuntimeError:
        causes = list(dict.fromkeys(self._errors))[:_QUOTED_ERRORS]
        self._errors.clear()
        return RuntimeError(f"{what}: {'; '.join(causes)}" if causes else what)


LOG = Log()  # TensorRT keeps the first logger that it is given, for the life of the process


def load_plugins() -> None:
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(LOG, "")


def cuda_major() -> int | None:
    """The CUDA that a wheel was built for. A system package doesn't say."""
    for major in 12, 13, 14:
        if any(metadata.distributions(name=f"{trt.__name__}-cu{major}")):
            return major
    return None
