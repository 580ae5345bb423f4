"""Which of ONNX Runtime's providers really work here. A wheel lists all that it was built with."""

import ctypes
import functools
import re
import sys
from typing import Any

import onnxruntime as ort
from onnxruntime.datasets import get_example

from backbench_runners import onnxruntime_webgpu as webgpu
from backbench_runners.onnxruntime_kernels import device_of
from backbench_runners.protocol import UnsupportedError

CPU = "CPUExecutionProvider"
NVIDIA = ("cuda", "tensorrt")
_REMOTE = "AzureExecutionProvider"  # in every wheel, but it computes nothing here
_PACKAGES = {
    "cuda": "onnxruntime-gpu[cuda,cudnn]",
    "tensorrt": "onnxruntime-gpu[cuda,cudnn]",
    "dml": "onnxruntime-directml",
    "openvino": "onnxruntime-openvino",
    "qnn": "onnxruntime-qnn",
}


@functools.cache
def built_in() -> dict[str, str]:
    return {device_of(name): name for name in ort.get_available_providers() if name != _REMOTE}


def open_session(
    model: str, options: Any, device: str, settings: dict[str, str], disabled: list[str]
) -> Any:
    """Raises UnsupportedError where ONNX Runtime would carry on with the CPU alone."""
    provider, providers = built_in().get(device), None
    if device == "webgpu" and not provider:
        provider = webgpu.PROVIDER
        options.add_provider_for_devices([webgpu.device()], settings)
    elif provider:
        providers = [(provider, settings)]
    else:
        raise UnsupportedError(_absence(device))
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
        fix = f"; `pip install '{_PACKAGES[device]}'` brings CUDA and cuDNN" * (device == "cuda")
        raise UnsupportedError(f"{provider} did not load its libraries{fix}")
    return session


def try_device(device: str) -> str:
    """Load a one-node model on it, and return its name. UnsupportedError says what is wrong."""
    name = built_in().get(device, device)
    if device == "cpu":
        return name
    if device == "webgpu":
        adapter = webgpu.adapter()
        name = adapter.name + " (a software adapter)" * (adapter.kind == "software")
    if device in NVIDIA and device in built_in():
        _require_nvidia_driver()
    try:
        open_session(get_example("sigmoid.onnx"), ort.SessionOptions(), device, {}, [])
    except UnsupportedError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common base
        cause = " ".join(str(error).split())[-300:]
        raise UnsupportedError(f"{name} did not start; check its driver ({cause})") from error
    return name


def _absence(device: str) -> str:
    cause = f"this build of ONNX Runtime has no {device} provider"
    if device not in _PACKAGES:
        return f"{cause} (it has: {', '.join(built_in())})"
    return (
        f"{cause}; `pip install '{_PACKAGES[device]}'` in place of onnxruntime, or in another "
        "environment for --python"
    )


def _require_nvidia_driver() -> None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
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
