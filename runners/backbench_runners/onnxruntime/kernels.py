"""Reads each kernel's device, precision, work and time from an ONNX Runtime profile."""

import re
import statistics
from collections import defaultdict
from dataclasses import replace

from backbench_runners.macs import count_elements, count_macs
from backbench_runners.onnxruntime.block_products import COMPUTED_IN
from backbench_runners.onnxruntime.node_times import Event, only_launches, with_own_times
from backbench_runners.protocol import Kernel, Operation, Step
from backbench_runners.replies import replayable

_FLOATS = {"double": "fp64", "float": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_PRECISIONS = _FLOATS | {"int8": "int8", "uint8": "int8"}
# Some of these take floats, and quantize them inside. Other operators on bytes are not quantized.
_QUANTIZED = re.compile(
    "Q(Linear|Gemm|Attention|Ordered|Embed)|DynamicQuantize(?!Linear)|(MatMul|Conv|Mul)Integer"
)
# The nodes in their bodies have events of their own, for each time that they run.
_CONTAINERS = ("If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
_COPIES = ("Cast", "Memcpy", "Shape", "Size")
_FREE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape")
_MOST_OVERHEAD_US = 10
_MOST_EVENTS = 1_000_000  # the profiler drops the rest


def device_of(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


@replayable("onnxruntime operations")
def operations(events: list[Event]) -> list[Operation]:
    """List every node that ran, once, however often a loop repeats it."""
    ran = (
        Operation(
            name=_name(event),
            op_type=event["args"]["op_name"],
            device=device_of(event["args"]["provider"]),
        )
        for event in _node_events(events)
    )
    return list(dict.fromkeys(ran))


@replayable("onnxruntime kernels")
def kernels(events: list[Event], allows_tf32: bool = False) -> list[Kernel]:
    """List the kernels that do arithmetic or, in a model that has none, those that move floats."""
    nodes = [event for event in _node_events(events) if event["args"]["op_name"] not in _CONTAINERS]
    found = list(filter(None, (_kernel(event, allows_tf32) for event in nodes)))
    found = [kernel for kernel in found if kernel.macs != 0 or kernel.elements] or found
    if not found:  # it has nothing but integers and flags, which no precision changes
        devices = (device_of(event["args"]["provider"]) for event in nodes)
        found = [Kernel(device=device, precision="fp32", macs=0) for device in devices]
    return _merged(found, is_whole=len(events) < _MOST_EVENTS)


def _merged(found: list[Kernel], is_whole: bool) -> list[Kernel]:
    """Make one kernel of the trips of a loop."""
    alike: dict[tuple[object, ...], list[Kernel]] = defaultdict(list)
    for k in found:
        alike[k.device, k.precision, k.macs, k.elements, tuple(k.nodes)].append(k)
    return [replace(own[0], runs=len(own) if is_whole else None) for own in alike.values()]


def _kernel(event: Event, allows_tf32: bool) -> Kernel | None:
    """Describe a node's run. Return None for one on flags, masks or indices, and for a copy."""
    op, device = event["args"]["op_name"], device_of(event["args"]["provider"])
    # A node that stands for a compiled subgraph is named with a long hash.
    if op == "EPContext" or (device != "cpu" and any(map(str.isdigit, op.split("_")))):
        return Kernel(device=device, precision=None, macs=None)
    inputs, outputs = _tensors(event, "input"), _tensors(event, "output")
    if not inputs or not outputs or op.startswith(_COPIES):
        return None
    macs = count_macs(op, [shape for _, shape in inputs], outputs[0][1])
    floats = (_FLOATS[kind] for kind, _ in (inputs[0], *outputs) if kind in _FLOATS)
    precision = "int8" if _QUANTIZED.match(op) else next(floats, None)
    if macs == 0:
        elements = count_elements(op, (shape for _, shape in (*inputs, *outputs)))
        light = Kernel(device=device, precision=precision, macs=0, elements=elements)
        return light if precision else None
    if COMPUTED_IN in event["args"]:
        return Kernel(device=device, precision=event["args"][COMPUTED_IN], macs=macs)
    if allows_tf32 and (device, precision) == ("cuda", "fp32"):
        precision = "tf32"
    # A product of wide integers is exact, as in the fp32 model. An Einsum's equation is not told.
    nodes = [_name(event)] if macs is None else []
    return Kernel(device=device, precision=precision or "fp32", macs=macs, nodes=nodes)


@replayable("onnxruntime steps")
def steps(events: list[Event], allows_tf32: bool) -> list[Step]:
    """List the steps of a call. A loop or a branch is one, and holds the time of its body."""
    nodes = with_own_times(events)
    on_device = any(map(only_launches, nodes))
    by_name, busy_until, name = defaultdict(list), 0, ""
    latest_run: dict[str, list[Event]] = {}
    for event in sorted(nodes, key=lambda e: (e["ts"], e["args"]["op_name"] not in _CONTAINERS)):
        is_container = event["args"]["op_name"] in _CONTAINERS
        if event["ts"] >= busy_until:
            by_name[name := _name(event)].append(event)
            latest_run[name] = []
            if is_container:
                busy_until = event["ts"] + event["dur"]
                if on_device:  # its event has only the launches of its body
                    event["own_us"] = 0
        elif on_device and not is_container:
            by_name[name][-1]["own_us"] += event["own_us"]
        if not is_container:
            latest_run[name].append(event)
    times_us = {
        name: statistics.median(call["own_us"] for call in calls[2:] or calls[-1:])
        for name, calls in by_name.items()
    }
    # The profiler's own work is within each time. A kernel that only renames a tensor shows it.
    idle = any(calls[0]["args"]["op_name"] in _FREE for calls in by_name.values())
    overhead_us = min(_MOST_OVERHEAD_US, *times_us.values()) if idle and not on_device else 0
    return [
        Step(
            name=name,
            op_type=calls[-1]["args"]["op_name"],
            time_ms=(times_us[name] - overhead_us) / 1e3,
            precision=_step_precision(latest_run[name], allows_tf32),
            device=device_of(calls[-1]["args"]["provider"]),
            origins=[name],
        )
        for name, calls in by_name.items()
    ]


def _step_precision(run: list[Event], allows_tf32: bool) -> str | None:
    """Give a node's precision, or that of most of the work in a body."""
    work: dict[str | None, int] = defaultdict(int)
    for kernel in filter(None, (_kernel(event, allows_tf32) for event in run)):
        work[kernel.precision] += kernel.macs or kernel.elements
    if work:
        return max(work, key=work.__getitem__)
    types = (kind for event in run for kind, _ in _tensors(event, "input"))
    return _PRECISIONS.get(next(types, ""))


def _tensors(event: Event, side: str) -> list[tuple[str, list[int]]]:
    """List the type and the shape of each of a node's inputs, or of its outputs."""
    return [pair for own in event["args"].get(f"{side}_type_shape", []) for pair in own.items()]


def _name(event: Event) -> str:
    return str(event["name"]).removesuffix("_kernel_time")


def _node_events(events: list[Event]) -> list[Event]:
    return [e for e in events if e["cat"] == "Node" and "provider" in e.get("args", {})]
