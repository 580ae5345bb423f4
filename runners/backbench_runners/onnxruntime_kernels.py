"""Reads each kernel's device, precision and work from an ONNX Runtime profile."""

import math
from typing import Any

from backbench_runners.protocol import Kernel, Operation

_PRECISIONS = {
    "double": "fp64",
    "float": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "int8": "int8",
    "uint8": "int8",
}
_MOVES = ("Cast", "Memcpy", "Reorder", "QuantizeLinear", "DequantizeLinear", "Shape", "Reshape")
_CONTAINERS = ("If", "Loop", "Scan")  # their bodies have events of their own
_UNCOUNTED_WORK = ("Attention", "LSTM", "GRU", "RNN", "Einsum")


def device_of(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def operations(events: list[dict[str, Any]]) -> list[Operation]:
    """Every node that ran, once, however often a loop repeats it."""
    ran = (
        Operation(
            name=event["name"].removesuffix("_kernel_time"),
            op_type=event["args"]["op_name"],
            device=device_of(event["args"]["provider"]),
        )
        for event in events
        if event["cat"] == "Node" and "provider" in event.get("args", {})
    )
    return list(dict.fromkeys(ran))


def kernels(events: list[dict[str, Any]], allows_tf32: bool = False) -> list[Kernel]:
    found = []
    for event in events:
        details = event.get("args", {})
        if event["cat"] != "Node" or not details.get("input_type_shape"):
            continue
        op, device = details["op_name"], device_of(details["provider"])
        if op.startswith(_MOVES) or op in _CONTAINERS:
            continue
        if _is_partition(op, details["provider"]):
            found.append(Kernel(device=device, precision=None, macs=None))
            continue
        types, inputs = zip(
            *(next(iter(t.items())) for t in details["input_type_shape"]), strict=True
        )
        outputs = [next(iter(tensor.values())) for tensor in details["output_type_shape"]]
        # DynamicQuantizeMatMul and its kin take floats, and quantize them inside.
        precision = "int8" if op.startswith("DynamicQuantize") else _PRECISIONS.get(types[0])
        if precision and outputs:
            macs = _macs(op, list(inputs), outputs[0])
            if allows_tf32 and (device, precision) == ("cuda", "fp32") and macs != 0:
                precision = "tf32"
            found.append(Kernel(device=device, precision=precision, macs=macs))
    return found


def _is_partition(op: str, provider: str) -> bool:
    """A provider that compiles subgraphs shows each as one node, named with a long hash."""
    return op == "EPContext" or (
        device_of(provider) != "cpu" and any(part.isdigit() for part in op.split("_"))
    )


def _macs(op: str, inputs: list[list[int]], output: list[int]) -> int | None:
    data = inputs[0]
    if "Conv" in op:
        weights = [shape for shape in inputs[1:] if len(shape) == len(data)]
        if not weights:
            return None
        return math.prod(data if "Transpose" in op else output) * math.prod(weights[0][1:])
    if "MatMul" in op or "Gemm" in op:
        transposed = len(data) > 1 and len(output) > 1 and data[-2] != output[-2] == data[-1]
        return math.prod(output) * data[-2 if transposed else -1]
    return None if any(word in op for word in _UNCOUNTED_WORK) else 0
