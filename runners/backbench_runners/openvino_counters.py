"""Each layer's time, from OpenVINO's counters."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from backbench_runners.openvino_kernels import layer_precision
from backbench_runners.protocol import Step, UnsupportedError

_COLD_CALLS = 2
_ENDS = ("Input", "Output", "Parameter", "Result", "Const", "Constant")


class Counters:
    """The CPU's are running means since the model was compiled, so the cold calls are taken out."""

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
        """`runtime` is the compiled graph, where the device has one to show."""
        times_ms, calls, warm_ns = (
            self._means_ms(),
            len(self._calls_ns),
            self._calls_ns[_COLD_CALLS:],
        )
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
            if ms or (name in layers and ran[name].node_type not in _ENDS)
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
        origins, reads, precision = [info.node_name], [], None
        if layer is not None:
            names = layer.get_rt_info()["originalLayersNames"].astype(str).split(",")
            origins = [name for name in names if name]
            reads = [value.get_node().get_friendly_name() for value in layer.input_values()]
            precision = layer_precision(layer.get_rt_info(), self._device)
        return Step(
            name=info.node_name,
            op_type=info.node_type,
            time_ms=time_ms,
            precision=precision,
            device=self._device,
            origins=origins,
            reads=reads,
        )
