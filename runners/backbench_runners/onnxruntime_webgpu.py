"""ONNX Runtime's WebGPU plugin, and the guard against an adapter that is really the CPU."""

import functools
import os
import sys
from typing import Any

import onnxruntime as ort

from backbench_runners import vulkan
from backbench_runners.protocol import UnsupportedError

PROVIDER = "WebGpuExecutionProvider"
_ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"  # the plugin's own switch
_SOFTWARE_DRIVERS = "*lvp*,*swiftshader*"
_PREFERENCES = {
    "high-performance": ["discrete", "integrated", None, "software"],
    "low-power": ["integrated", "discrete", None, "software"],
}


def _allows_software() -> bool:
    return os.environ.get(_ALLOW_SOFTWARE) == "1"


def device() -> Any:
    """What a session's options take. Raises UnsupportedError, with the fix, where there is none."""
    _register()
    found = [one for one in ort.get_ep_devices() if one.ep_name == PROVIDER]
    if not found:
        raise _no_gpu()
    return found[0]


@functools.cache
def _register() -> None:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError as error:
        raise UnsupportedError("WebGPU needs `pip install onnxruntime-ep-webgpu`") from error
    if not _allows_software():
        # The plugin lists what the system calls a GPU, but runs on any adapter that starts.
        disabled = filter(None, (os.environ.get("VK_LOADER_DRIVERS_DISABLE"), _SOFTWARE_DRIVERS))
        os.environ["VK_LOADER_DRIVERS_DISABLE"] = ",".join(disabled)
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())


def adapter(preference: str = "high-performance") -> vulkan.Adapter:
    hardware = device().device
    if sys.platform == "linux":
        order = _PREFERENCES.get(preference, _PREFERENCES["high-performance"])
        found = min(vulkan.adapters(), key=lambda one: order.index(one.kind), default=None)
    elif hardware.type == ort.OrtHardwareDeviceType.CPU:
        found = vulkan.Adapter("a software adapter", "software")
    else:  # with several GPUs, nothing says which one it is
        found = vulkan.Adapter("the system's preferred GPU", None)
    if not found or (found.kind == "software" and not _allows_software()):
        raise _no_gpu()
    return found


def _no_gpu() -> UnsupportedError:
    return UnsupportedError(
        "WebGPU finds no GPU; it needs one with a Vulkan, Metal or Direct3D 12 driver. "
        f"A software adapter, which runs on the CPU, is used only with {_ALLOW_SOFTWARE}=1"
    )
