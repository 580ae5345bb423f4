"""Reads each kernel's device, precision, work and time from an ONNX Runtime profile."""

import math
import statistics
from collections import defaultdict
from typing import Any

from backbench_runners.protocol import Kernel, Operation, Step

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
_FREE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape")
_MOST_OVERHEAD_US = 10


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


def steps(events: list[dict[str, Any]], allows_tf32: bool) -> list[Step]:
    """A loop or a branch is one step, which holds the time of its body."""
    nodes = (e for e in events if e["cat"] == "Node" and "provider" in e.get("args", {}))
    by_name, busy_until = defaultdict(list), 0
    for event in sorted(nodes, key=lambda e: (e["ts"], e["args"]["op_name"] not in _CONTAINERS)):
        if event["ts"] >= busy_until:
            by_name[event["name"].removesuffix("_kernel_time")].append(event)
            if event["args"]["op_name"] in _CONTAINERS:
                busy_until = event["ts"] + event["dur"]
    times_us = {
        name: statistics.median(call["dur"] for call in calls[2:] or calls[-1:])
        for name, calls in by_name.items()
    }
    # The profiler's own work is within each time. A kernel that only renames a tensor shows it.
    idle = any(calls[0]["args"]["op_name"] in _FREE for calls in by_name.values())
    overhead_us = min(_MOST_OVERHEAD_US, *times_us.values()) if idle else 0
    found = []
    for name, calls in by_name.items():
        details, kernel = calls[-1]["args"], kernels(calls[-1:], allows_tf32)
        first_type = next((kind for one in details.get("input_type_shape", []) for kind in one), "")
        found.append(
            Step(
                name=name,
                op_type=details["op_name"],
                time_ms=(times_us[name] - overhead_us) / 1e3,
                precision=kernel[0].precision if kernel else _PRECISIONS.get(first_type),
                device=device_of(details["provider"]),
                origins=[name],
            )
        )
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
