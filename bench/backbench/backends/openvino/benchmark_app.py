"""Times a case with OpenVINO's benchmark_app."""

import re

from backbench.backends import vendor_tools
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.files import write_json
from backbench_runners.replies import replayable

_TOOL = "benchmark_app"


def time_calls(timed: TimedCase) -> CallTimes:
    """In synchronous mode the tool times `infer` on tensors that are set, as the runner does."""
    tool = vendor_tools.find_tool([_TOOL], timed, "it comes with `pip install openvino`")
    device, config = timed.settings["device"], timed.folder / "benchmark_app.json"
    properties = {name: _as_text(value) for name, value in timed.settings["properties"].items()}
    write_json(config, {device: properties})
    command = [tool, "-m", timed.spec.model, "-d", device, "-load_config", str(config)]
    command += ["-api", "sync", "-t", str(vendor_tools.SECONDS)]
    return read_times(vendor_tools.run_tool(command, timed))


@replayable("openvino benchmark_app")
def read_times(output: str) -> CallTimes:
    found = re.findall(r"\b(Min|Median):\s+(\d+\.?\d*) (ms|us)", output)
    times_ms = {name: float(value) / (1e3 if unit == "us" else 1) for name, value, unit in found}
    if len(times_ms) < 2:
        raise vendor_tools.no_times(_TOOL, output)
    return CallTimes(tool=_TOOL, min_ms=times_ms["Min"], median_ms=times_ms["Median"])


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "YES" if value else "NO"
    return str(value)
