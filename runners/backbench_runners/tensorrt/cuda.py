"""The CUDA driver: GPUs, streams, events, graphs and pinned buffers."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

_TEXT_BYTES = 256


class CudaError(RuntimeError):
    """A driver's error, whose message is its name, such as CUDA_ERROR_NO_DEVICE."""


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(result[0].name)
    return result[-1]


class Gpu:
    def __init__(self, index: int) -> None:
        self._handle = _checked(driver.cuDeviceGet(index))
        self.name = self._text(driver.cuDeviceGetName)
        self.pci_bus_id = self._text(driver.cuDeviceGetPCIBusId)
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        self.capability = major, self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.integrated = bool(self._attribute("INTEGRATED"))

    def activate(self) -> None:
        """Make this the thread's current GPU, which is the one that TensorRT works on."""
        _checked(driver.cuCtxSetCurrent(_checked(driver.cuDevicePrimaryCtxRetain(self._handle))))

    def _text(self, getter: Callable[[int, Any], tuple[Any, ...]]) -> str:
        return str(_checked(getter(_TEXT_BYTES, self._handle)).partition(b"\0")[0].decode())

    def _attribute(self, name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(driver.cuDeviceGetAttribute(key, self._handle)))


def gpus() -> list[Gpu]:
    """List the GPUs. Raise RuntimeError if there is no driver, or it doesn't start."""
    _checked(driver.cuInit(0))
    return [Gpu(index) for index in range(_checked(driver.cuDeviceGetCount()))]


def driver_version() -> tuple[int, int]:
    """Return the newest CUDA that the driver supports."""
    number = _checked(driver.cuDriverGetVersion())
    return number // 1000, number % 1000 // 10


class Buffer:
    """Pinned host memory, and as much on the device."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = max(size_bytes, 1)  # even an empty tensor needs an address
        self.host = int(_checked(driver.cuMemAllocHost(self.size_bytes)))
        self.device = int(_checked(driver.cuMemAlloc(self.size_bytes)))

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
        return lambda: _checked(driver.cuGraphLaunch(graph, self._stream))

    def time_steps(self, *steps: Callable[[], None]) -> list[float]:
        """Time each step in milliseconds, on the GPU's own clock."""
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
