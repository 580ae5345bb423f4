"""The CUDA driver: GPUs, streams, events, graphs and pinned buffers."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

_TEXT_BYTES = 256


class CudaError(RuntimeError):
    """Its message is the driver's name for the error, such as CUDA_ERROR_NO_DEVICE."""


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(result[0].name)
    return result[-1]


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode()


@dataclass(frozen=True)
class Gpu:
    handle: Any
    name: str
    pci_bus_id: str
    capability: tuple[int, int]
    integrated: bool

    def activate(self) -> None:
        """TensorRT works on the GPU of the thread's current context."""
        _checked(driver.cuCtxSetCurrent(_checked(driver.cuDevicePrimaryCtxRetain(self.handle))))


def gpus() -> list[Gpu]:
    """Raises RuntimeError where there is no driver, or it doesn't start."""
    _checked(driver.cuInit(0))
    return [_gpu(index) for index in range(_checked(driver.cuDeviceGetCount()))]


def _gpu(index: int) -> Gpu:
    handle = _checked(driver.cuDeviceGet(index))

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(driver.cuDeviceGetAttribute(key, handle)))

    return Gpu(
        handle,
        _text(_checked(driver.cuDeviceGetName(_TEXT_BYTES, handle))),
        _text(_checked(driver.cuDeviceGetPCIBusId(_TEXT_BYTES, handle))),
        (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        bool(attribute("INTEGRATED")),
    )


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    number = _checked(driver.cuDriverGetVersion())
    return number // 1000, number % 1000 // 10


class Buffer:
    """Pinned host memory, and as much on the device."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = max(size_bytes, 1)  # even an empty tensor needs an address
        self.host = int(_checked(driver.cuMemAllocHost(self.size_bytes)))
        self.device = int(_checked(driver.cuMemAlloc(self.size_bytes)))

    def view(self, shape: list[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        memory = (ctypes.c_byte * self.size_bytes).from_address(self.host)
        return np.ndarray(shape, dtype, memoryview(memory))

    def free(self) -> None:
        _checked(driver.cuMemFreeHost(self.host))
        _checked(driver.cuMemFree(self.device))


class Stream:
    def __init__(self) -> None:
        self._stream = _checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.handle = int(self._stream)

    def upload(self, buffer: Buffer, size_bytes: int) -> None:
        _checked(driver.cuMemcpyHtoDAsync(buffer.device, buffer.host, size_bytes, self._stream))

    def download(self, buffer: Buffer, size_bytes: int) -> None:
        _checked(driver.cuMemcpyDtoHAsync(buffer.host, buffer.device, size_bytes, self._stream))

    def wait(self) -> None:
        _checked(driver.cuStreamSynchronize(self._stream))

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record some work as a CUDA graph, and return what launches it."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _checked(driver.cuStreamBeginCapture(self._stream, mode))
        try:
            enqueue()
        finally:
            ended = driver.cuStreamEndCapture(self._stream)
        graph = _checked(driver.cuGraphInstantiate(_checked(ended), 0))

        def launch() -> None:
            _checked(driver.cuGraphLaunch(graph, self._stream))

        return launch

    def time_steps(self, *steps: Callable[[], None]) -> list[float]:
        """The milliseconds that each step takes on the GPU's own clock."""
        events = [_checked(driver.cuEventCreate(0)) for _ in range(len(steps) + 1)]
        _checked(driver.cuEventRecord(events[0], self._stream))
        for step, event in zip(steps, events[1:], strict=True):
            step()
            _checked(driver.cuEventRecord(event, self._stream))
        self.wait()
        times_ms = [_checked(took) for took in map(driver.cuEventElapsedTime, events, events[1:])]
        for event in events:
            _checked(driver.cuEventDestroy(event))
        return times_ms
