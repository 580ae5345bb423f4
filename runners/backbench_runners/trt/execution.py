"""One sample bound to an engine: upload from pinned memory, compute, download."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench_runners.compiling import as_type
from backbench_runners.protocol import Tensors, UnsupportedError
from backbench_runners.trt.cuda import Buffer, Stream
from backbench_runners.trt.engine import Engine
from backbench_runners.trt.library import LOG, trt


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
        return self.buffer.view(self.shape, self.dtype)


class _Growing(trt.IOutputAllocator):  # type: ignore[misc]
    """For an output whose size depends on the data."""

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
        self._allocators: list[_Growing] = []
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
        """One call's upload, compute and download."""
        return self._stream.time_steps(self._upload, self._compute, self._download)

    def outputs(self) -> Tensors:
        return {name: tensor.view().copy() for name, tensor in self._outputs.items()}

    def close(self) -> None:
        for tensor in (*self._inputs.values(), *self._outputs.values()):
            tensor.buffer.free()

    def _allocate(self, name: str, shape: list[int]) -> _Tensor:
        dtype = self._engine.dtype(name)
        size_bytes = math.prod(shape) * dtype.itemsize
        tensor = _Tensor(
            dtype, self._engine.is_on_host(name), Buffer(size_bytes), shape, size_bytes
        )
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
            self._allocators.append(_Growing(tensor))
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
        """TensorRT finishes setting itself up in a first call, which a graph can't hold."""
        self._enqueue()
        self._stream.wait()
        try:
            self._compute = self._stream.capture(self._enqueue)
        except RuntimeError as error:
            raise UnsupportedError(f"the engine can't run as a CUDA graph ({error})") from error
