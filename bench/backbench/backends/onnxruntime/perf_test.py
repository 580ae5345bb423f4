"""Times a case with ONNX Runtime's onnxruntime_perf_test."""

import re

from backbench.backends import vendor_tools
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench_runners.replies import replayable

_TOOL = "onnxruntime_perf_test"


def time_calls(timed: TimedCase) -> CallTimes:
    """With -I the tool makes inputs in host memory, and each `Run` returns its outputs there."""
    tool = vendor_tools.find_tool([_TOOL], timed, "it is built from ONNX Runtime's source")
    command = [tool, "-e", timed.spec.device, "-I", "-x", str(timed.spec.threads)]
    command += ["-m", "duration", "-t", str(vendor_tools.SECONDS)]
    for flag, key in (("-i", "provider_options"), ("-C", "session_config")):
        if entries := timed.settings.get(key):
            command += [flag, " ".join(f"{name}|{value}" for name, value in entries.items())]
    return read_times(vendor_tools.run_tool([*command, timed.spec.model], timed))


@replayable("onnxruntime perf_test")
def read_times(output: str) -> CallTimes:
    found = re.findall(r"\b(Min|P50) Latency: (\d+\.?\d*(?:e[-+]\d+)?) s", output)
    times_ms = {name: float(seconds) * 1e3 for name, seconds in found}
    if len(times_ms) < 2:
        raise vendor_tools.no_times(_TOOL, output)
    return CallTimes(tool=_TOOL, min_ms=times_ms["Min"], median_ms=times_ms["P50"])
