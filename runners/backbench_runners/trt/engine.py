"""A deserialized engine: its inputs, outputs and optimization profiles."""

from pathlib import Path
from typing import Any

import numpy as np

from backbench_runners.compiling import Port
from backbench_runners.protocol import Shapes, UnsupportedError
from backbench_runners.trt.library import IS_RTX, LOG, VERSION, load_plugins, trt

_DTYPES = {"FLOAT": "float32", "HALF": "float16"} | {
    name: name.lower() for name in ("INT8", "UINT8", "INT32", "INT64", "BOOL")
}


class Engine:
    def __init__(self, path: Path) -> None:
        load_plugins()
        self._configs: list[Any] = []
        self._runtime = trt.Runtime(LOG)  # by default it refuses an engine that holds host code
        self.trt = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if self.trt is None:
            raise LOG.failure(
                f"TensorRT {VERSION} can't load {path.name}, which must come from the same version "
                "and kind of GPU"
            )
        names = [self.trt.get_tensor_name(index) for index in range(self.trt.num_io_tensors)]
        self.inputs = [n for n in names if self.trt.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]

    def dtype(self, name: str) -> np.dtype[Any]:
        kind = self.trt.get_tensor_dtype(name).name
        if kind not in _DTYPES or self.trt.get_tensor_format(name) != trt.TensorFormat.LINEAR:
            raise UnsupportedError(
                f"the engine's {name!r} is {self.trt.get_tensor_format_desc(name)}; expected a "
                "linear tensor of fp32, fp16, integers or booleans"
            )
        return np.dtype(_DTYPES[kind])

    def is_on_host(self, name: str) -> bool:
        return bool(self.trt.get_tensor_location(name) == trt.TensorLocation.HOST)

    def port(self, name: str, profile: int) -> Port:
        low = opt = high = list(self.trt.get_tensor_shape(name))
        if open_axes := [axis for axis, size in enumerate(opt) if size == -1]:
            low, opt, high = map(list, self.trt.get_tensor_profile_shape(name, profile))
        dtype = self.dtype(name).name
        return Port(name=name, dtype=dtype, shape=opt, low=low, high=high, open_axes=open_axes)

    def profile_for(self, shapes: Shapes) -> int:
        """The first optimization profile that holds the shapes."""
        refusals = []
        for profile in range(self.trt.num_optimization_profiles):
            ports = [self.port(name, profile) for name in self.inputs]
            misfits = [port for port in ports if not port.takes(shapes[port.name])]
            if not misfits:
                return profile
            refusals.append(misfits[0].refusal(shapes[misfits[0].name]))
        raise UnsupportedError(refusals[0])

    def new_context(self) -> Any:
        arguments = []
        if (
            IS_RTX
        ):  # by default it swaps in faster kernels from a thread, in the midst of the timing
            arguments = [config := self.trt.create_runtime_config()]
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            config.dynamic_shapes_kernel_specialization_strategy = eager
        self._configs += arguments  # which must outlive the context
        if (context := self.trt.create_execution_context(*arguments)) is None:
            raise LOG.failure("TensorRT can't start the engine")
        return context

    def layer_report(self, context: Any = None) -> str:
        inspector = self.trt.create_engine_inspector()
        if context:
            inspector.execution_context = context
        return str(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
