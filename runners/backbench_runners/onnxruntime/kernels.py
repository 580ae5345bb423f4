"""Reads each kernel's device, precision, work and time from an ONNX Runtime profile."""

import statistics
from collections import defaultdict
from typing import Any

from backbench_runners.macs import count_macs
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
_FREE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape")
_MOST_OVERHEAD_US = 10


def device_of(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def operations(events: list[dict[str, Any]]) -> list[Operation]:
    """List every node that ran, once, however often a loop repeats it."""
    ran = (
        Operation(
            name=event["name"].removesuffix("_kernel_time"),
            op_type=event["args"]["op_name"],
            device=device_of(event["args"]["provider"]),
        )
        for event in _node_events(events)
    )
    return list(dict.fromkeys(ran))


def kernels(events: list[dict[str, Any]], allows_tf32: bool = False) -> list[Kernel]:
    found = []
    for details in (event["args"] for event in _node_events(events)):
        op, device = details["op_name"], device_of(details["provider"])
        if not details.get("input_type_shape") or op.startswith(_MOVES) or op in _CONTAINERS:
            continue
        # A node that stands for a compiled subgraph is named with a long hash.
        if op == "EPContext" or (device != "cpu" and any(map(str.isdigit, op.split("_")))):
            found.append(Kernel(device=device, precision=None, macs=None))
            continue
        typed = (next(iter(tensor.items())) for tensor in details["input_type_shape"])
        types, inputs = zip(*typed, strict=True)
        outputs = [next(iter(tensor.values())) for tensor in details["output_type_shape"]]
        # Operators such as DynamicQuantizeMatMul take floats, and quantize them inside.
        precision = "int8" if op.startswith("DynamicQuantize") else _PRECISIONS.get(types[0])
        if precision and outputs:
            macs = count_macs(op, inputs, outputs[0])
            if allows_tf32 and (device, precision) == ("cuda", "fp32") and macs != 0:
                precision = "tf32"
            found.append(Kernel(device=device, precision=precision, macs=macs))
    return found


def steps(events: list[dict[str, Any]], allows_tf32: bool) -> list[Step]:
    """List the steps of a call. A loop or a branch is one, and holds the time of its body."""
    nodes = _node_events(events)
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
        types = (kind for tensor in details.get("input_type_shape", []) for kind in tensor)
        found.append(
            Step(
                name=name,
                op_type=details["op_name"],
                time_ms=(times_us[name] - overhead_us) / 1e3,
                precision=kernel[0].precision if kernel else _PRECISIONS.get(next(types, "")),
                device=device_of(details["provider"]),
                origins=[name],
            )
        )
    return found


def _node_events(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [e for e in events if e["cat"] == "Node" and "provider" in e.get("args", {})]
