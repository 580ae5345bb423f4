"""Times each kernel with LiteRT's own profiler, which the wheel offers only through its C API."""

import ctypes
import os
import re
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from numpy.typing import NDArray

from backbench_runners.protocol import Step, Tensors, UnsupportedError

_CPU = 1
_SIGNATURE = ctypes.c_size_t(0)
_KERNEL_EVENTS = 2 | 4 | 8  # LiteRT's own operators, and both kinds of a delegate's
_ALIGNMENT = 64
# XNNPACK names a kernel like "Fully Connected (NC, QS8, QC8W) GEMM". The first match counts.
_PRECISIONS = {
    r"Q[BC][24]W": None,
    r"QD8|QDU8|QP8": "int8-dynamic",
    r"Q[CSU]8\b": "int8",
    r"QC8W": "int8-weights",
    r"F32": "fp32",
    r"\bP?F16": "fp16",
}
# The options' text belongs to Python, so LiteRT must not free it.
_KEEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)


class _Event(ctypes.Structure):
    """`ProfiledEventData`, from litert/c/litert_profiler_event.h."""

    _fields_ = (
        ("tag", ctypes.c_char_p),
        ("kind", ctypes.c_int),
        ("start_us", ctypes.c_uint64),
        ("elapsed_us", ctypes.c_uint64),
        ("memory", ctypes.c_size_t * 6),
        ("node", ctypes.c_int64),
        ("subgraph", ctypes.c_int64),
        ("source", ctypes.c_int),
    )


class ProfiledModel:
    """A model that is loaded with the profiler on. The worker's exit frees it."""

    def __init__(self, path: Path, threads: int) -> None:
        folder = Path(ai_edge_litert.__file__).parent
        libraries = [file for file in folder.glob("libLiteRt.*") if file.suffix != ".lib"]
        if not libraries:
            raise UnsupportedError("this wheel lacks libLiteRt, which has the profiler")
        self._library = ctypes.CDLL(str(libraries[0]))
        self._environment = self._get("CreateEnvironment", 0, None)
        model = self._get("CreateModelFromFile", self._environment, os.fsencode(path))
        options = self._get("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        self._settings = {
            b"runtime_options_string": b"enable_profiling = true\n",
            b"xnnpack": b"num_threads = %d\n" % threads,
        }
        for name, text in self._settings.items():
            self._call(
                "AddOpaqueOptions", options, self._get("CreateOpaqueOptions", name, text, _KEEP)
            )
        self._signature = self._get("GetModelSignature", model, _SIGNATURE)
        self._model = self._get("CreateCompiledModel", self._environment, model, options)
        self._profiler = self._get("CompiledModelGetProfiler", self._model)
        self._calls: list[list[tuple[str, int]]] = []

    def bind(self, inputs: Tensors, outputs: Tensors) -> None:
        """Give the model its buffers. `outputs` only shows the shapes and types of the results."""
        self._inputs = {name: _aligned(tensor) for name, tensor in inputs.items()}
        self._outputs = {name: _aligned(np.zeros_like(tensor)) for name, tensor in outputs.items()}
        self._buffers = (*self._wrap("Input", self._inputs), *self._wrap("Output", self._outputs))
        self._calls.clear()

    def run(self) -> Tensors:
        self._call("StartProfiler", self._profiler)  # this drops the last call's events
        self._call("RunCompiledModel", self._model, _SIGNATURE, *self._buffers)
        count = ctypes.c_int()
        self._call("GetNumProfilerEvents", self._profiler, ctypes.byref(count))
        events = (_Event * count.value)()
        self._call("GetProfilerEvents", self._profiler, count, events)
        # The time of a WHILE or an IF includes that of the subgraphs that it calls.
        kernels = [event for event in events if event.kind & _KERNEL_EVENTS and not event.subgraph]
        self._calls.append([(event.tag.decode(), event.elapsed_us) for event in kernels])
        return self._outputs

    def steps(self) -> list[Step]:
        """Return each kernel with its median time over the calls so far."""
        tags = [tag for tag, _ in self._calls[0]]
        if not tags or any([tag for tag, _ in call] != tags for call in self._calls):
            raise UnsupportedError("LiteRT's profiler didn't list the same kernels for every call")
        steps, counts = [], Counter[str]()
        for position, tag in enumerate(tags):
            # XNNPACK doesn't say which nodes a kernel came from, so each is numbered in its type.
            op_type = tag.partition(" (")[0]
            counts[op_type] += 1
            precisions = (name for pattern, name in _PRECISIONS.items() if re.search(pattern, tag))
            step = Step(
                name=f"{tag} #{counts[op_type]}",
                op_type=op_type,
                time_ms=statistics.median(call[position][1] for call in self._calls) / 1000,
                precision=next(precisions, None),
                device="cpu",
                origins=[f"{op_type} #{counts[op_type]}"],
            )
            steps.append(step)
        return steps

    def _wrap(self, side: str, tensors: Tensors) -> tuple[ctypes.c_size_t, Any]:
        """Make a buffer over each input or output, and return their count and their array."""
        buffers = (ctypes.c_void_p * len(tensors))()
        for position in range(len(tensors)):
            index = ctypes.c_size_t(position)
            name = ctypes.string_at(self._get(f"GetSignature{side}Name", self._signature, index))
            tensor = tensors[name.decode()]
            # A LiteRtRankedTensorType starts with the element type, the rank and the dimensions.
            tensor_type = (ctypes.c_int32 * 32)()
            declared = self._get(f"GetSignature{side}TensorByIndex", self._signature, index)
            self._call("GetRankedTensorType", declared, tensor_type)
            dims = (ctypes.c_int32 * tensor.ndim).from_buffer(tensor_type, 8)
            is_dynamic = -1 in dims
            dims[:] = list(tensor.shape)
            if side == "Input" and is_dynamic:
                rank = ctypes.c_size_t(tensor.ndim)
                self._call(
                    "CompiledModelResizeInputTensor", self._model, _SIGNATURE, index, dims, rank
                )
            memory = (
                ctypes.c_void_p(tensor.ctypes.data),
                ctypes.c_size_t(tensor.nbytes + _ALIGNMENT),
            )
            buffers[position] = self._get(
                "CreateTensorBufferFromHostMemory", tensor_type, *memory, None
            )
        return ctypes.c_size_t(len(tensors)), buffers

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, f"LiteRt{function}")(*arguments):
            raise RuntimeError(f"LiteRt{function} failed with status {status}")

    def _get(self, function: str, *arguments: object) -> ctypes.c_void_p:
        """Call a function that returns a pointer through its last parameter."""
        pointer = ctypes.c_void_p()
        self._call(function, *arguments, ctypes.byref(pointer))
        return pointer


def _aligned(tensor: NDArray[Any]) -> NDArray[Any]:
    """Copy a tensor to an aligned address, with room after it, since XNNPACK reads past the end."""
    memory = np.zeros(tensor.nbytes + 2 * _ALIGNMENT, np.uint8)
    copy = np.ndarray(tensor.shape, tensor.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    copy[...] = tensor
    return copy
