"""Finds how long each node in an ONNX Runtime profile took on its own device.

The profiler doesn't wait for a GPU, so there a node's event lasts only as long as the launch.
The device's times are in `Kernel` events, each of which comes after its node's and names it.
"""

from typing import Any

from backbench_runners.protocol import UnsupportedError

Event = dict[str, Any]

# These return from a node when its work is done.
_SYNCHRONOUS = ("CPU", "Xnnpack", "Dnnl", "ACL", "CoreML", "OpenVINO", "QNN", "VitisAI")
_WITH_KERNEL_EVENTS = ("CUDA", "Tensorrt")


def only_launches(node: Event) -> bool:
    return _provider(node) not in _SYNCHRONOUS


def with_own_times(events: list[Event]) -> list[Event]:
    """List the nodes' events, each with its own time as `own_us`, or raise UnsupportedError."""
    nodes, latest, has_device_times = [], {}, False
    for event in events:
        details = event.get("args", {})
        if event["cat"] == "Node" and "provider" in details:
            latest[event["name"]] = event | {"own_us": 0 if only_launches(event) else event["dur"]}
            nodes.append(latest[event["name"]])
        elif event["cat"] == "Kernel":
            node = latest.get(details.get("parent_name"))
            if node and only_launches(node):
                node["own_us"] += event["dur"]
                has_device_times = True
    if not has_device_times and (launched := next(filter(only_launches, nodes), None)):
        provider = _provider(launched)
        reason = f"ONNX Runtime times only the launch of each operator on {provider.lower()}"
        if provider in _WITH_KERNEL_EVENTS:
            reason += "; the device's times need CUPTI and a build with --enable_cuda_profiling"
        raise UnsupportedError(reason)
    return nodes


def _provider(node: Event) -> str:
    return str(node["args"]["provider"]).removesuffix("ExecutionProvider")
