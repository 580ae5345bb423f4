"""Each layer's time, from TensorRT's own profiler."""

import statistics
from collections import defaultdict

from backbench_runners.trt.library import trt


class Profiler(trt.IProfiler):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self._times_ms: dict[str, list[float]] = defaultdict(list)
        self.calls = 0

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        self._times_ms[layer_name].append(ms)

    def medians_ms(self) -> dict[str, float]:
        """For one call, in which a loop may run a layer many times."""
        return {
            name: statistics.median(times) * len(times) / self.calls
            for name, times in self._times_ms.items()
        }
