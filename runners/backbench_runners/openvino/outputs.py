"""Reads a request's outputs, and names the kinds of value that OpenVINO doesn't have."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from backbench_runners.output_parts import from_bfloat16
from backbench_runners.protocol import Outputs, UnsupportedError

_PLAIN = re.compile(r"boolean|f(16|32|64)|[iu](8|16|32|64)")
_NOT_A_TENSOR = re.compile(
    r"Unsupported value_info type: (.*)|found for operations: (.*(?:Sequence|Optional).*)"
)
_NO_OPERATOR = re.compile(r"No conversion rule found for operations: (.*)")


def read_model(core: Any, path: str) -> Any:
    try:
        return core.read_model(path)
    except RuntimeError as error:
        if not (found := _NOT_A_TENSOR.search(str(error))):
            if unknown := _NO_OPERATOR.search(str(error)):
                raise UnsupportedError(f"OpenVINO has no operator {unknown[1].strip()}") from error
            raise
        where = (found[1] or found[2]).strip()
        problem = "OpenVINO has only tensors, and the model has a sequence, a map or an optional"
        raise UnsupportedError(f"{problem} ({where})") from error


def read(request: Any, ports: list[Any], names: list[str]) -> Outputs:
    return reader(request, ports, names)(None)


def reader(request: Any, ports: list[Any], names: list[str]) -> Callable[[Any], Outputs]:
    """Find each output by its name or, if none was dropped or split, by its place."""
    found = dict(zip(names, ports, strict=True)) if len(ports) == len(names) else {}
    found |= {name: port for port in ports for name in port.get_names()}
    wanted = {name: found[name] for name in names if name in found}
    return lambda _: {name: values(request.get_tensor(port)) for name, port in wanted.items()}


def values(tensor: Any) -> Any:
    """Return a tensor's values. For a type that NumPy lacks, `data` gives only their bits."""
    kind = tensor.get_element_type().get_type_name()
    if kind == "string":
        return tensor.bytes_data
    if kind == "bf16":
        return from_bfloat16(tensor.data)
    return np.asarray(tensor.data) if _PLAIN.fullmatch(kind) else tensor
