"""Times a case's engine with trtexec, which TensorRT-RTX calls tensorrt_rtx."""

import re

from backbench.backends import vendor_tools
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.errors import CaseError
from backbench_runners.replies import replayable

_NUMBER = r"(\d+\.?\d*(?:e[-+]\d+)?)"
_OTHER_VERSION = re.compile(r"Version tag does not match|not compatible with this version")


def time_calls(timed: TimedCase) -> CallTimes:
    """The tool's `Latency` is the upload, the compute and the download of one call."""
    name = "tensorrt_rtx" if timed.settings.get("module") == "tensorrt_rtx" else "trtexec"
    places = [name, f"/usr/src/tensorrt/bin/{name}"]
    tool = vendor_tools.find_tool(places, timed, "it comes with NVIDIA's archive, and not with pip")
    # Version 11 leaves out the transfers and uses a CUDA graph, unless it is told otherwise. Each
    # version refuses the flags that it doesn't know.
    usage = vendor_tools.run_tool([tool, "--help"], timed, may_fail=True)
    graph = "--useCudaGraph" if timed.settings.get("cuda_graph") else "--noCudaGraph"
    flags = [flag for flag in ("--includeDataTransfers", "--exposeDMA", graph) if flag in usage]
    command = [tool, f"--loadEngine={timed.spec.model}", f"--device={timed.settings.get('gpu', 0)}"]
    command += [f"--duration={vendor_tools.SECONDS}", *flags]
    output = vendor_tools.run_tool(command, timed, may_fail=True)
    if _OTHER_VERSION.search(output):
        raise CaseError("unsupported", f"{name} is of another version than Python's TensorRT")
    return read_times(output, name)


@replayable("tensorrt trtexec")
def read_times(output: str, tool: str) -> CallTimes:
    summary = rf"\] Latency: min = {_NUMBER} ms,.*? median = {_NUMBER} ms"
    if not (found := re.search(summary, output)):
        raise vendor_tools.no_times(tool, output)
    return CallTimes(tool=tool, min_ms=float(found[1]), median_ms=float(found[2]))
