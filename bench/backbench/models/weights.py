"""Reads and writes ONNX weights one tensor at a time, so that a model's size doesn't matter."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

WEIGHTS_FILE = "weights.bin"
_ALIGNMENT = 4096  # runtimes map external tensors in place only at page boundaries
SMALL_ELEMENTS = 1024  # shape inference needs small tensors inside the graph


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from graphs(body)


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for part in graphs(graph) for node in part.node)


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Yield the initializers and the constants, those of local functions too."""
    called = [node for function in model.functions for node in function.node]
    for root in (model.graph, *(body for node in called for body in bodies(node))):
        for graph in graphs(root):
            yield from graph.initializer
            yield from _constants(graph.node)
    yield from _constants(called)


def _constants(owners: Iterable[onnx.NodeProto]) -> Iterator[TensorProto]:
    return (one.t for node in owners for one in node.attribute if one.HasField("t"))


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def byte_size(tensor: TensorProto) -> int:
    count = math.prod(tensor.dims)
    if TensorProto.DataType.Name(tensor.data_type).endswith(("INT4", "FLOAT4E2M1")):
        return -(-count // 2)
    return int(count * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)


def extent(tensor: TensorProto) -> tuple[str, int, int]:
    """Return an external tensor's file, offset and length."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    length = int(entries["length"]) if "length" in entries else byte_size(tensor)
    return entries.get("location", ""), int(entries.get("offset", 0)), length


def _external_bytes(tensor: TensorProto, folder: Path) -> NDArray[np.uint8]:
    # Not onnx's loader: it refuses symbolic links, which is how the hub's cache stores files.
    location, offset, length = extent(tensor)
    return np.fromfile(folder / location, np.uint8, length, offset=offset)


def embed(tensor: TensorProto, folder: Path) -> None:
    """Move an external tensor's bytes into the graph."""
    if is_external(tensor):
        tensor.raw_data = _external_bytes(tensor, folder).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def read(tensor: TensorProto, folder: Path) -> NDArray[Any]:
    if not is_external(tensor):
        return numpy_helper.to_array(tensor)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return _external_bytes(tensor, folder).view(dtype).reshape(tuple(tensor.dims))


def refer(tensor: TensorProto, offset: int, length: int) -> int:
    """Point a tensor into the weights file, and return where the next one starts."""
    for stale in ("raw_data", "float_data", "external_data"):
        tensor.ClearField(stale)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", WEIGHTS_FILE), ("offset", offset), ("length", length):
        tensor.external_data.add(key=key, value=str(value))
    return offset + length + -length % _ALIGNMENT


class ModelWriter:
    """Writes a model to `path` with its large tensors in a file beside it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._weights = path.with_name(WEIGHTS_FILE)
        self._weights.write_bytes(b"")
        self._offset = 0
        self._written: set[str] = set()

    def tensor(self, name: str, array: NDArray[Any]) -> TensorProto:
        if array.size <= SMALL_ELEMENTS:
            return numpy_helper.from_array(array, name)
        data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, dims=array.shape, data_type=data_type)
        self._append(tensor, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._written.add(name)
        return tensor

    def save(self, model: onnx.ModelProto, source_folder: Path) -> None:
        """Write the model. Tensors that `tensor` did not make are copied from the source model."""
        for tensor in tensors(model):
            if tensor.name in self._written:
                continue
            if math.prod(tensor.dims) <= SMALL_ELEMENTS:
                embed(tensor, source_folder)
            elif is_external(tensor):
                self._append(tensor, _external_bytes(tensor, source_folder).data)
            elif tensor.HasField("raw_data"):
                self._append(tensor, memoryview(tensor.raw_data))
        self._path.write_bytes(model.SerializeToString(deterministic=True))

    def _append(self, tensor: TensorProto, data: memoryview) -> None:
        with self._weights.open("r+b") as file:
            file.seek(self._offset)
            file.write(data)
        self._offset = refer(tensor, self._offset, data.nbytes)
