"""Allocates pinned host memory through NVIDIA's driver, which ONNX Runtime's GPU package needs."""

import contextlib
import ctypes
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PORTABLE = 1  # CU_MEMHOSTALLOC_PORTABLE: every context sees the memory as pinned


def driver() -> Any:
    """Load the driver's library, or raise OSError."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def copy_of(values: NDArray[Any], gpu: int) -> NDArray[Any]:
    """Copy an array to pinned memory, which is freed with the copy and its views."""
    if not values.nbytes:
        return values
    address = ctypes.c_void_p()
    with _in_context(gpu) as library:
        size = ctypes.c_size_t(values.nbytes)
        _check(library.cuMemHostAlloc(ctypes.byref(address), size, _PORTABLE), "pin host memory")
    memory = (ctypes.c_byte * values.nbytes).from_address(address.value or 0)
    # At exit the driver may already be gone, and it frees everything by itself.
    weakref.finalize(memory, _free, address, gpu).atexit = False
    copy: NDArray[Any] = np.ctypeslib.as_array(memory).view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def _free(address: ctypes.c_void_p, gpu: int) -> None:
    with _in_context(gpu) as library:
        library.cuMemFreeHost(address)


@contextlib.contextmanager
def _in_context(gpu: int) -> Iterator[Any]:
    library, context = _primary_context(gpu)
    _check(library.cuCtxPushCurrent_v2(context), "use the GPU's context")
    try:
        yield library
    finally:
        library.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


@functools.cache
def _primary_context(gpu: int) -> tuple[Any, ctypes.c_void_p]:
    """Return the driver with the context that ONNX Runtime uses, so that no second one is made."""
    library, device, context = driver(), ctypes.c_int(), ctypes.c_void_p()
    _check(library.cuInit(0), "start")
    _check(library.cuDeviceGet(ctypes.byref(device), gpu), f"find GPU {gpu}")
    _check(library.cuDevicePrimaryCtxRetain(ctypes.byref(context), device), "open the GPU")
    return library, context


def _check(code: int, action: str) -> None:
    if code:
        raise RuntimeError(f"NVIDIA's driver could not {action} (CUDA error {code})")
