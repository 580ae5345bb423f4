"""Reads the time of each layer from the counters of an OpenVINO request."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

from backbench_runners.openvino.kernels import NO_WORK, step_precision
from backbench_runners.protocol import Step, UnsupportedError
from backbench_runners.replies import replayable

_COLD_CALLS = 2


class Counters:
    """A request's counters, with what is needed to take the cold calls out of them."""

    def __init__(self, request: Any, device: str) -> None:
        self._request, self._device = request, device
        self._calls_ns: list[int] = []
        self._cold_ms: dict[str, float] = {}

    def counting(self, infer: Callable[[], Any]) -> Callable[[], Any]:
        def call() -> Any:
            start = perf_counter_ns()
            result = infer()
            self._calls_ns.append(perf_counter_ns() - start)
            if len(self._calls_ns) <= _COLD_CALLS:
                self._cold_ms = self._read_ms()
            return result

        return call

    def steps(self, runtime: Any) -> list[Step]:
        """List the layers that ran. `runtime` is the compiled graph, if the device shows one."""
        layers = {op.get_friendly_name(): op for op in runtime.get_ordered_ops()} if runtime else {}
        names = list(layers)
        times_ms = warm_times(self._device, self._read_ms(), self._cold_ms, self._calls_ns, names)
        # The counters also list the source's nodes that were fused away, and the constants.
        infos = sorted(self._request.profiling_info, key=lambda info: bool(info.real_time))
        types = {_layer_name(info.node_name, layers): info.node_type for info in infos}
        steps = [
            self._step(name, types[name], ms, layers.get(name))
            for name, ms in times_ms.items()
            if ms or (name in layers and types[name] not in NO_WORK)
        ]
        if not steps:
            raise UnsupportedError(f"OpenVINO has no counters for this model on {self._device}")
        return steps

    def _read_ms(self) -> dict[str, float]:
        found: dict[str, float] = defaultdict(float)
        for info in self._request.profiling_info:
            found[info.node_name] += info.real_time.total_seconds() * 1e3
        return found

    def _step(self, name: str, op_type: str, time_ms: float, layer: Any) -> Step:
        device = self._device
        step = Step(name=name, op_type=op_type, time_ms=time_ms, device=device, origins=[name])
        if layer is None:
            return step
        names = layer.get_rt_info()["originalLayersNames"].astype(str).split(",")
        reads = [value.get_node().get_friendly_name() for value in layer.input_values()]
        precision = step_precision(layer, device)
        return replace(step, origins=list(filter(None, names)), reads=reads, precision=precision)


@replayable("openvino counters")
def warm_times(
    device: str,
    counters_ms: dict[str, float],
    cold_ms: dict[str, float],
    calls_ns: list[int],
    layers: list[str],
) -> dict[str, float]:
    """Give each layer's milliseconds in a warm call, under its name in the runtime graph.

    The CPU's and the GPU's counters are means over all calls, and `cold_ms` has them after the
    cold ones. The NPU's are of the latest call, as are those of kernels that the GPU plug-in added.
    """
    warm_ns, known = calls_ns[_COLD_CALLS:], set(layers)
    scale = 1 / max(len(warm_ns), 1)
    if warm_ns and device == "cpu":
        # A stall swells a mean, so they are scaled from the mean call to the median one.
        scale = statistics.median(warm_ns) / sum(warm_ns)
    found: dict[str, float] = defaultdict(float)
    for counter, ms in counters_ms.items():
        name = _layer_name(counter, known)
        if warm_ns and name == counter and not device.startswith("npu"):
            found[name] += scale * max(ms * len(calls_ns) - cold_ms.get(name, 0) * _COLD_CALLS, 0)
        else:
            found[name] += ms
    return dict(found)


def _layer_name(counter: str, layers: Container[str]) -> str:
    """Drop the `type:` that an added kernel has in a GPU's counters, but not in its graph."""
    bare = counter.partition(":")[2]
    return bare if counter not in layers and bare in layers else counter
