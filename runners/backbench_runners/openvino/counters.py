"""Reads the time of each layer from the counters of an OpenVINO request."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

from backbench_runners.openvino.kernels import NO_WORK, step_precision
from backbench_runners.protocol import Step, UnsupportedError

_COLD_CALLS = 2


class Counters:
    """A request's counters. The CPU's are running means, so the cold calls are taken out."""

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
                self._cold_ms = self._means_ms()
            return result

        return call

    def steps(self, runtime: Any) -> list[Step]:
        """List the layers that ran. `runtime` is the compiled graph, if the device shows one."""
        times_ms = self._means_ms()
        calls, warm_ns = len(self._calls_ns), self._calls_ns[_COLD_CALLS:]
        if warm_ns and self._device == "cpu":
            # A stall swells a mean, so they are scaled from the mean call to the median one.
            scale = statistics.median(warm_ns) / sum(warm_ns)
            times_ms = {
                name: scale * max(ms * calls - self._cold_ms.get(name, 0) * _COLD_CALLS, 0)
                for name, ms in times_ms.items()
            }
        layers = {op.get_friendly_name(): op for op in runtime.get_ordered_ops()} if runtime else {}
        # The counters also list the source's nodes that were fused away, and the constants.
        infos = sorted(self._request.profiling_info, key=lambda info: bool(info.real_time))
        ran = {info.node_name: info for info in infos}
        steps = [
            self._step(ran[name], ms, layers.get(name))
            for name, ms in times_ms.items()
            if ms or (name in layers and ran[name].node_type not in NO_WORK)
        ]
        if not steps:
            raise UnsupportedError(f"OpenVINO has no counters for this model on {self._device}")
        return steps

    def _means_ms(self) -> dict[str, float]:
        means_ms: dict[str, float] = defaultdict(float)
        for info in self._request.profiling_info:
            means_ms[info.node_name] += info.real_time.total_seconds() * 1e3
        return means_ms

    def _step(self, info: Any, time_ms: float, layer: Any) -> Step:
        name, op_type, device = info.node_name, info.node_type, self._device
        step = Step(name=name, op_type=op_type, time_ms=time_ms, device=device, origins=[name])
        if layer is None:
            return step
        names = layer.get_rt_info()["originalLayersNames"].astype(str).split(",")
        reads = [value.get_node().get_friendly_name() for value in layer.input_values()]
        precision = step_precision(layer, device)
        return replace(step, origins=list(filter(None, names)), reads=reads, precision=precision)
