"""Finds the installed backends: those that backbench ships, and those of other packages."""

import functools
import logging
from importlib.metadata import entry_points

from backbench.backends.base import Backend
from backbench.backends.coreml.backend import CoreMlBackend
from backbench.backends.npu.backend import NpuBackend
from backbench.backends.onnxruntime.backend import OnnxRuntimeBackend
from backbench.backends.openvino.backend import OpenVinoBackend
from backbench.backends.tensorrt.backend import TensorRtBackend
from backbench.scenario.backend import Catalog

_SHIPPED = (OnnxRuntimeBackend, OpenVinoBackend, CoreMlBackend, TensorRtBackend, NpuBackend)
_log = logging.getLogger(__name__)


class RunnerOnly(Backend):
    """The backend of a plug-in that has nothing but a `Runner`."""

    devices = ()

    def __init__(self, name: str, runner: str) -> None:
        self.name, self.runner = name, runner


@functools.cache
def installed() -> Catalog[Backend]:
    backends: dict[str, Backend] = {kind.name: kind() for kind in _SHIPPED}
    for point in entry_points(group="backbench.backends"):
        try:
            backend = point.load()()
            backends[backend.name] = backend
        except Exception as error:
            _log.warning("the backend %s is left out: %s: %r", point.name, point.value, error)
    for point in entry_points(group="backbench.runners"):
        name = point.name.lower()
        backends.setdefault(name, RunnerOnly(name, point.value)).runner = point.value
    return Catalog(backends.values(), unknown=RunnerOnly("", ""))
