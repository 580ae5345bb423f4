"""Gets the outputs whose type NumPy lacks, such as bfloat16, which `session.run` refuses."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort

from backbench_runners.output_parts import from_bfloat16
from backbench_runners.protocol import Tensors

_BFLOAT16 = "tensor(bfloat16)"
_RAW = (_BFLOAT16, "tensor(float8", "tensor(float4", "tensor(int4", "tensor(uint4")


def has_any(session: Any) -> bool:
    return any(port.type.casefold().startswith(_RAW) for port in session.get_outputs())


def bind(session: Any, inputs: Tensors, output_names: list[str]) -> Callable[[], Any]:
    """Return a call that leaves the outputs in the runtime's own values, in host memory."""
    feeds = {name: ort.OrtValue.ortvalue_from_numpy(values) for name, values in inputs.items()}
    return functools.partial(session.run_with_ort_values, output_names, feeds)


def read(value: Any) -> Any:
    """Turn one of the runtime's values into an array, if that can be done."""
    if not isinstance(value, ort.OrtValue) or not value.is_tensor():
        return value
    if (kind := value.data_type().casefold()) != _BFLOAT16:
        return value if kind.startswith(_RAW) else value.numpy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return from_bfloat16(np.frombuffer(content, np.uint16)).reshape(value.shape())
