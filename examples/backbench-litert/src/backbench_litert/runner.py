"""The worker's half of the backend, which must not import `backbench`."""

import platform
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
import psutil
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from backbench_litert.kernels import main_precision, read_kernels
from backbench_litert.profiler import ProfiledModel
from backbench_runners.protocol import (
    PAGEABLE,
    Interface,
    LoadSpec,
    Placement,
    Port,
    Runner,
    Shapes,
    StatefulCall,
    Steps,
    Tensors,
    UnsupportedError,
)

_PRECISIONS = ("fp32", "fp16-weights", "int8-weights", "int8-dynamic", "int8")
_HAS_VARIABLE_TENSORS = re.compile(r"LSTM|RNN|SVDF")
_LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class _Tensor:
    """An input or an output of the model."""

    name: str
    index: int
    dtype: np.dtype[Any]
    shape: list[int]
    declared_shape: list[int]
    """It has -1 for each dynamic axis."""
    scale: float
    """Zero if the tensor is not quantized."""
    zero_point: int

    def port(self) -> Port:
        return Port(
            name=self.name,
            dtype=self.dtype.name,
            shape=self.shape,
            low=[1 if size < 0 else size for size in self.declared_shape],
            high=[_LARGEST_SIZE if size < 0 else size for size in self.declared_shape],
        )

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Give an input the model's type. Floats are quantized, and integers stay as they are."""
        if self.scale and values.dtype.kind == "f":
            limits = np.iinfo(self.dtype)
            values = np.clip(np.rint(values / self.scale) + self.zero_point, limits.min, limits.max)
        encoded = np.asarray(values, self.dtype, order="C")
        if self.dtype.kind != "f" and not np.array_equal(encoded, values):
            raise ValueError(f"input {self.name!r} has values that {self.dtype} can't hold")
        return encoded

    def decode(self, values: NDArray[Any]) -> NDArray[Any]:
        return (values.astype(np.float32) - self.zero_point) * self.scale if self.scale else values


class LiteRtRunner(Runner):
    formats = ("tflite",)

    def version(self) -> str:
        return str(ai_edge_litert.__version__)

    def devices(self) -> dict[str, str]:
        return {"cpu": f"{platform.machine()} CPU"}

    def recipe(self, device: str, precision: str) -> str:
        """Tell `backbench devices` which precisions a file may have. Nothing is converted."""
        if precision not in _PRECISIONS:
            raise UnsupportedError(f"LiteRT has no {precision} mode on a CPU")
        return "source"

    def describe(self, path: Path, device: str) -> Interface:
        interpreter = _open(path, threads=1)
        inputs, outputs = _inputs_and_outputs(interpreter)
        precision = main_precision(read_kernels(interpreter, path))
        return Interface(
            inputs=[tensor.port() for tensor in inputs],
            outputs=[tensor.name for tensor in outputs],
            precision=precision,
        )

    def load(self, spec: LoadSpec) -> None:
        if spec.options:
            raise UnsupportedError(f"LiteRT takes no `options`; found {', '.join(spec.options)}")
        process, self._path = psutil.Process(), Path(spec.model)
        threads_before = process.num_threads()
        self._interpreter = _open(self._path, spec.threads)
        self._asked_threads, self._has_run = spec.threads, False
        inputs, outputs = _inputs_and_outputs(self._interpreter)
        self._inputs = _match(spec.shapes, inputs, "input")
        self._outputs = _match(spec.output_names, outputs, "output")
        self._all_outputs = outputs
        self._shapes: Shapes | None = None
        self._allocate(spec.shapes)
        # The interpreter has no getter for its threads. XNNPACK starts all but the caller's here.
        self._threads = process.num_threads() - threads_before + 1
        self._profiled = ProfiledModel(self._path, spec.threads) if spec.profile else None

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        op_types = self._op_types()
        if self._has_run and "VAR_HANDLE" in op_types:
            # Nothing resets resource variables, so each sample gets an interpreter of its own.
            self._interpreter, self._shapes = _open(self._path, self._asked_threads), None
        self._has_run = True
        self._allocate({name: list(values.shape) for name, values in inputs.items()})
        encoded = {}
        for name, tensor in self._inputs.items():
            encoded[tensor.name] = tensor.encode(inputs[name])
            self._interpreter.set_tensor(tensor.index, encoded[tensor.name])
        invoke: Callable[[], None] = self._interpreter.invoke
        if not self._profiled:
            if any(map(_HAS_VARIABLE_TENSORS.search, op_types)):
                return StatefulCall(invoke, self._interpreter.reset_all_variables)
            return invoke
        invoke()  # the profiled model needs the shapes of the outputs beforehand
        self._profiled.bind(encoded, self._read_outputs())
        return self._profiled.run

    def outputs(self, result: Tensors | None) -> Tensors:
        found = result or self._read_outputs()
        return {name: tensor.decode(found[tensor.name]) for name, tensor in self._outputs.items()}

    def profile(self) -> Steps:
        assert self._profiled
        return Steps(steps=self._profiled.steps())

    def placement(self, inputs: Tensors) -> Placement:
        return Placement(
            kernels=read_kernels(self._interpreter, self._path),
            threads=self._threads if "DELEGATE" in self._op_types() else None,
            timed_region=PAGEABLE,
        )

    def _op_types(self) -> set[str]:
        return {node["op_name"] for node in self._interpreter._get_ops_details()}

    def _allocate(self, shapes: Shapes) -> None:
        if shapes == self._shapes:
            return
        for name, tensor in self._inputs.items():
            if not tensor.port().takes(shapes[name]):
                raise UnsupportedError(tensor.port().refusal(shapes[name]))
            self._interpreter.resize_tensor_input(tensor.index, shapes[name])
        try:
            self._interpreter.allocate_tensors()
        except RuntimeError as error:
            if "unresolved custom op" in str(error) or "Select TensorFlow op" in str(error):
                raise UnsupportedError(str(error).splitlines()[0]) from error
            raise
        self._shapes = shapes

    def _read_outputs(self) -> Tensors:
        read = self._interpreter.get_tensor
        return {tensor.name: read(tensor.index) for tensor in self._all_outputs}


def _open(path: Path, threads: int) -> Interpreter:
    with path.open("rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise ValueError(f"{path.name} lacks the identifier TFL3 that starts a .tflite file")
    try:
        return Interpreter(model_path=str(path), num_threads=threads)
    except ValueError as error:
        raise ValueError(f"{path.name} is damaged or too new for LiteRT: {error}") from error


def _inputs_and_outputs(interpreter: Interpreter) -> tuple[list[_Tensor], list[_Tensor]]:
    """Name the inputs and outputs as the model's signature does, if it has one."""
    signatures = interpreter.get_signature_list()
    if len(signatures) > 1:
        names = ", ".join(signatures)
        raise UnsupportedError(f"the model has several signatures ({names}); export only one")
    if signatures:
        signature = interpreter.get_signature_runner()
        inputs, outputs = signature.get_input_details(), signature.get_output_details()
    else:
        inputs = {details["name"]: details for details in interpreter.get_input_details()}
        outputs = {details["name"]: details for details in interpreter.get_output_details()}
    return _tensors(inputs), _tensors(outputs)


def _tensors(details_by_name: dict[str, dict[str, Any]]) -> list[_Tensor]:
    tensors = []
    for name, details in details_by_name.items():
        dtype, (scale, zero_point) = np.dtype(details["dtype"]), details["quantization"]
        if dtype.kind not in "biuf":
            raise UnsupportedError(f"the model's {name!r} holds {dtype.name}, and not numbers")
        tensors.append(
            _Tensor(
                name=name,
                index=details["index"],
                dtype=dtype,
                shape=details["shape"].tolist(),
                declared_shape=details["shape_signature"].tolist(),
                scale=scale if dtype.kind in "iu" else 0,
                zero_point=zero_point,
            )
        )
    return tensors


def _match(names: Collection[str], tensors: list[_Tensor], side: str) -> dict[str, _Tensor]:
    """Find the tensor for each name, which may be that of the ONNX model in a scenario."""
    by_name = {tensor.name: tensor for tensor in tensors}
    if len(names) == len(tensors) == 1:
        return dict(zip(names, tensors, strict=True))
    if missing := [name for name in names if name not in by_name]:
        raise UnsupportedError(f"the model has no {side} {missing[0]!r}; it has {list(by_name)}")
    return {name: by_name[name] for name in names}
