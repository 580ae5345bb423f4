"""Runs an engine on one sample: uploads it from pinned memory, computes, and downloads."""

import ctypes
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench_runners.compiling import as_type
from backbench_runners.protocol import Tensors, UnsupportedError
from backbench_runners.tensorrt.cuda import Buffer, Stream
from backbench_runners.tensorrt.engine import LOG, Engine, trt


@dataclass
class _Tensor:
    dtype: np.dtype[Any]
    on_host: bool
    buffer: Buffer
    shape: list[int]
    size_bytes: int

    @property
    def address(self) -> int:
        return self.buffer.host if self.on_host else self.buffer.device

    def view(self) -> NDArray[Any]:
        memory = (ctypes.c_byte * self.buffer.size_bytes).from_address(self.buffer.host)
        return np.ndarray(self.shape, self.dtype, memoryview(memory))


class _OutputAllocator(trt.IOutputAllocator):  # type: ignore[misc]
    """The allocator of an output whose size depends on the data."""

    def __init__(self, tensor: _Tensor) -> None:
        trt.IOutputAllocator.__init__(self)
        self._tensor = tensor

    def reallocate_output(self, name: str, memory: int, size_bytes: int, alignment: int) -> int:
        if size_bytes > self._tensor.buffer.size_bytes:
            small, self._tensor.buffer = self._tensor.buffer, Buffer(size_bytes)
            small.free()
        return self._tensor.address

    def reallocate_output_async(
        self, name: str, memory: int, size_bytes: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(name, memory, size_bytes, alignment)

    def notify_shape(self, name: str, shape: Any) -> None:
        self._tensor.shape = list(shape)
        self._tensor.size_bytes = math.prod(self._tensor.shape) * self._tensor.dtype.itemsize


class Execution:
    def __init__(
        self, engine: Engine, context: Any, stream: Stream, inputs: Tensors, as_graph: bool
    ) -> None:
        self._engine, self._context, self._stream = engine, context, stream
        self._inputs = {name: self._bind_input(name, inputs[name]) for name in engine.inputs}
        self._allocators: list[_OutputAllocator] = []
        self._outputs = {name: self._bind_output(name) for name in engine.outputs}
        if as_graph and self._allocators:
            raise UnsupportedError("a CUDA graph can't hold an output whose size varies")
        self._compute = self._enqueue_and_capture if as_graph else self._enqueue

    def __call__(self) -> None:
        self._upload()
        self._compute()
        self._download()
        self._stream.wait()

    def stages_ms(self) -> list[float]:
        """Time one call's upload, compute and download."""
        return self._stream.time_steps(self._upload, self._compute, self._download)

    def input_views(self) -> Tensors:
        """Give the pinned memory that each call uploads."""
        return {name: tensor.view() for name, tensor in self._inputs.items()}

    def outputs(self) -> Tensors:
        return {name: tensor.view().copy() for name, tensor in self._outputs.items()}

    def close(self) -> None:
        for tensor in (*self._inputs.values(), *self._outputs.values()):
            tensor.buffer.free()

    def _allocate(self, name: str, shape: list[int]) -> _Tensor:
        dtype = self._engine.dtype(name)
        on_host = self._engine.trt.get_tensor_location(name) == trt.TensorLocation.HOST
        size_bytes = math.prod(shape) * dtype.itemsize
        tensor = _Tensor(dtype, on_host, Buffer(size_bytes), shape, size_bytes)
        if not self._context.set_tensor_address(name, tensor.address):
            raise LOG.failure(f"TensorRT refuses the buffer of {name!r}")
        return tensor

    def _bind_input(self, name: str, values: NDArray[Any]) -> _Tensor:
        if not self._context.set_input_shape(name, list(values.shape)):
            raise LOG.failure(f"TensorRT refuses {list(values.shape)} for input {name!r}")
        tensor = self._allocate(name, list(values.shape))
        tensor.view()[...] = as_type(name, values, tensor.dtype)
        return tensor

    def _bind_output(self, name: str) -> _Tensor:
        try:
            shape = list(self._context.get_tensor_shape(name))
        except ValueError:  # the length of an invalid shape
            raise LOG.failure("the engine can't run these shapes together") from None
        tensor = self._allocate(name, [max(size, 0) for size in shape])
        if -1 in shape:
            self._allocators.append(_OutputAllocator(tensor))
            self._context.set_output_allocator(name, self._allocators[-1])
        return tensor

    def _upload(self) -> None:
        for tensor in self._inputs.values():
            if not tensor.on_host:
                self._stream.upload(tensor.buffer, tensor.size_bytes)

    def _download(self) -> None:
        for tensor in self._outputs.values():
            if not tensor.on_host:
                self._stream.download(tensor.buffer, tensor.size_bytes)

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(self._stream.handle):
            raise LOG.failure("TensorRT can't run the engine")

    def _enqueue_and_capture(self) -> None:
        """Capture a second call, since a graph can't hold the setup that the first one does."""
        self._enqueue()
        self._stream.wait()
        try:
            self._compute = self._stream.capture(self._enqueue)
        except RuntimeError as error:
            raise UnsupportedError(f"the engine can't run as a CUDA graph ({error})") from error


class Profiler(trt.IProfiler):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self._times_ms: dict[str, list[float]] = defaultdict(list)
        self.calls = 0

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        self._times_ms[layer_name].append(ms)

    def medians_ms(self) -> dict[str, float]:
        """Give each layer's time in one call, in which a loop may run it many times."""
        return {
            name: statistics.median(times) * len(times) / self.calls
            for name, times in self._times_ms.items()
        }
