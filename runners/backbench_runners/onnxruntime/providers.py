"""Finds the providers that really work here, since a wheel lists all that it was built with."""

import ctypes
import functools
import importlib
import os
import re
import sys
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort
from onnxruntime.datasets import get_example

from backbench_runners.onnxruntime import pinned, precision_options
from backbench_runners.onnxruntime.kernels import device_of
from backbench_runners.protocol import DeviceKind, UnsupportedError

NVIDIA = ("cuda", "tensorrt")
_REMOTE = "AzureExecutionProvider"  # in every wheel, but it computes nothing here
_GPU_PACKAGE = "onnxruntime-gpu[cuda,cudnn]"
_PACKAGES = dict.fromkeys(NVIDIA, _GPU_PACKAGE) | {
    "dml": "onnxruntime-directml",
    "openvino": "onnxruntime-openvino",
}
PLUGINS = {
    "webgpu": {"provider": "WebGpuExecutionProvider", "module": "onnxruntime_ep_webgpu"},
    "qnn": {"provider": "QNNExecutionProvider", "module": "onnxruntime_qnn"},
}
"""The providers that are installed beside ONNX Runtime, unless its build has them."""
_ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"  # the plugin's own switch
_SOFTWARE_DRIVERS = "*lvp*,*swiftshader*"
_NO_GPU = (
    "WebGPU finds no GPU; it needs one with a Vulkan, Metal or Direct3D 12 driver. "
    f"A software adapter, which runs on the CPU, is used only with {_ALLOW_SOFTWARE}=1"
)
_ADAPTER_ORDER = {
    "high-performance": ["discrete", "integrated", None, "software"],
    "low-power": ["integrated", "discrete", None, "software"],
}
_VULKAN_KINDS: dict[int, DeviceKind] = {1: "integrated", 2: "discrete", 4: "software"}
_MOST_ADAPTERS = 64


@functools.cache
def built_in() -> dict[str, str]:
    return {device_of(name): name for name in ort.get_available_providers() if name != _REMOTE}


def plugin_of(device: str) -> dict[str, str] | None:
    return None if device in built_in() else PLUGINS.get(device)


def adapter_of(device: str, options: dict[str, str]) -> "Adapter | None":
    """Describe what a provider runs on, where it has a choice."""
    if device == "openvino":
        return Adapter(f"OpenVINO's {options.get('device_type', 'CPU')}", None)
    if device == "webgpu":
        return webgpu_adapter(options.get("powerPreference", ""))
    if device != "qnn" or not plugin_of(device):
        return None
    if _plugin_device(device).device.type == ort.OrtHardwareDeviceType.CPU:
        return Adapter("QNN's simulator", "software")
    return Adapter(f"Qualcomm {options.get('backend_type', 'htp').upper()}", "integrated")


def open_session(
    model: str, options: Any, device: str, settings: dict[str, str], disabled: list[str]
) -> Any:
    """Open a session. Raise UnsupportedError if ONNX Runtime would go on with the CPU alone."""
    provider, providers = built_in().get(device), None
    os.environ.update(precision_options.environment(device))
    if plugin := plugin_of(device):
        provider = plugin["provider"]
        options.add_provider_for_devices([_plugin_device(device)], settings)
    elif provider:
        providers = [(provider, settings)]
    else:
        raise UnsupportedError(_explain_absence(device))
    if device in NVIDIA:
        ort.preload_dlls()
    try:
        session = ort.InferenceSession(
            model, options, providers, enable_fallback=False, disabled_optimizers=disabled
        )
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise UnsupportedError(str(error).partition("NOT_IMPLEMENTED : ")[2]) from error
    except ort.capi.onnxruntime_pybind11_state.Fail as error:
        # What a GPU provider says in place of the above.
        if not (unplaced := re.search(r"Provider type for (\w+ node) .* is not set", str(error))):
            raise
        raise UnsupportedError(f"no provider has a kernel for a {unplaced[1]}'s types") from error
    if provider not in session.get_providers():
        fix = f"; `pip install '{_GPU_PACKAGE}'` brings CUDA and cuDNN" if device == "cuda" else ""
        raise UnsupportedError(f"{provider} did not load its libraries{fix}")
    return session


def try_device(device: str) -> str:
    """Load a one-node model on a device and return its name, or raise UnsupportedError."""
    name = built_in().get(device, device)
    if device == "cpu":
        return name
    if adapter := adapter_of(device, {}):
        name = adapter.name + (" (a software adapter)" if adapter.kind == "software" else "")
    if device in NVIDIA and device in built_in():
        _require_nvidia_driver()
    try:
        options, settings = ort.SessionOptions(), {}
        options.log_severity_level = 3
        if device in ("qnn", "openvino"):  # their options choose the hardware
            settings = precision_options.provider_options(device, "fp32", {})
        open_session(get_example("sigmoid.onnx"), options, device, settings, [])
    except UnsupportedError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common base
        cause = " ".join(str(error).split())[-300:]
        raise UnsupportedError(f"{name} did not start; check its driver ({cause})") from error
    return name


def _explain_absence(device: str) -> str:
    cause = f"this build of ONNX Runtime has no {device} provider"
    if device not in _PACKAGES:
        return f"{cause} (it has: {', '.join(built_in())})"
    return (
        f"{cause}; `pip install '{_PACKAGES[device]}'` in place of onnxruntime, or in another "
        "environment for --python"
    )


def _require_nvidia_driver() -> None:
    try:
        driver = pinned.driver()
    except OSError:
        raise UnsupportedError(
            "there is no NVIDIA driver; it needs an NVIDIA GPU and its driver"
        ) from None
    supported = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(supported))
    needed = int(str(getattr(ort, "cuda_version", "") or 0).partition(".")[0])
    if supported.value // 1000 < needed:
        raise UnsupportedError(
            f"the NVIDIA driver is too old: it supports CUDA {supported.value // 1000}, and this "
            f"ONNX Runtime needs {needed}; update the driver"
        )


@dataclass(frozen=True)
class Adapter:
    name: str
    kind: DeviceKind | None


def _allows_software() -> bool:
    return os.environ.get(_ALLOW_SOFTWARE) == "1"


def _plugin_device(device: str) -> Any:
    """Find the device that a session's options take, or raise UnsupportedError with the fix."""
    _register(device)
    own = [one for one in ort.get_ep_devices() if one.ep_name == PLUGINS[device]["provider"]]
    if not own:
        raise UnsupportedError(_NO_GPU if device == "webgpu" else "QNN finds no Qualcomm device")
    kinds = ort.OrtHardwareDeviceType
    return min(own, key=lambda one: (one.device.type != kinds.NPU, one.device.type == kinds.CPU))


@functools.cache
def _register(device: str) -> None:
    module, provider = PLUGINS[device]["module"], PLUGINS[device]["provider"]
    try:
        plugin = importlib.import_module(module)
    except ImportError as error:
        name = "WebGPU" if device == "webgpu" else "QNN"
        raise UnsupportedError(f"{name} needs `pip install {module.replace('_', '-')}`") from error
    if device == "webgpu" and not _allows_software():
        # The plugin lists what the system calls a GPU, but runs on any adapter that starts.
        disabled = filter(None, (os.environ.get("VK_LOADER_DRIVERS_DISABLE"), _SOFTWARE_DRIVERS))
        os.environ["VK_LOADER_DRIVERS_DISABLE"] = ",".join(disabled)
    try:
        # QNN's provider takes the name under which its library is registered.
        ort.register_execution_provider_library(provider, plugin.get_library_path())
    except Exception as error:  # such as a version that is too old; the other providers still work
        raise UnsupportedError(f"this ONNX Runtime can't load {module}: {error}") from error


def webgpu_adapter(preference: str = "high-performance") -> Adapter:
    """Find the adapter that WebGPU takes, and refuse one that is really the CPU."""
    hardware = _plugin_device("webgpu").device
    if sys.platform == "linux":
        order = _ADAPTER_ORDER.get(preference, _ADAPTER_ORDER["high-performance"])
        found = min(vulkan_adapters(), key=lambda each: order.index(each.kind), default=None)
    elif hardware.type == ort.OrtHardwareDeviceType.CPU:
        found = Adapter("a software adapter", "software")
    else:  # with several GPUs, nothing says which one it is
        found = Adapter("the system's preferred GPU", None)
    if not found or (found.kind == "software" and not _allows_software()):
        raise UnsupportedError(_NO_GPU)
    return found


class _VkInstanceCreateInfo(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint32), ("rest", ctypes.c_uint64 * 7))


class _VkProperties(ctypes.Structure):
    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("type", ctypes.c_uint32),
        ("name", ctypes.c_char * 256),
        ("rest", ctypes.c_uint64 * 128),
    )


def vulkan_adapters() -> list[Adapter]:
    """List Vulkan's adapters, if it has a driver. ONNX Runtime doesn't say which one it takes."""
    try:
        library = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    instance = ctypes.c_void_p()
    if library.vkCreateInstance(
        ctypes.byref(_VkInstanceCreateInfo(1)), None, ctypes.byref(instance)
    ):
        return []
    count, handles = ctypes.c_uint32(_MOST_ADAPTERS), (ctypes.c_void_p * _MOST_ADAPTERS)()
    failed = library.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    found = []
    for handle in handles[: 0 if failed else count.value]:
        facts = _VkProperties()
        library.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(facts))
        found.append(Adapter(facts.name.decode(errors="replace"), _VULKAN_KINDS.get(facts.type)))
    library.vkDestroyInstance(instance, None)
    return found
