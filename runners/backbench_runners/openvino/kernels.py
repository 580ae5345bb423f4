"""Reads the precision, work and time of the layers that OpenVINO compiled a model to."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

import openvino as ov

from backbench_runners.macs import count_macs
from backbench_runners.protocol import Kernel, Shapes, Step, UnsupportedError

PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "int8", "u8": "int8"}

_HAS_BODY = ("Loop", "TensorIterator", "If")
_COMPUTE_LAYERS = (
    *("convolution", "fullyconnected", "matmul", "gemm", "subgraph", "attention"),
    *("mlp", "projection", "rnn", "lstm", "gru"),
)
_MOVES = ("const", "input", "output", "result", "convert", "reorder", "reshape", "shapeof")
_FUSION_REACH = 4
_COLD_CALLS = 2
_NO_WORK = ("Input", "Output", "Parameter", "Result", "Const", "Constant")


def reshape(model: Any, low: Shapes, high: Shapes) -> None:
    shapes = {}
    for index, port in enumerate(model.inputs):
        if not port.get_names():  # IR version 10 names its layers, not its tensors
            port.get_tensor().set_names({port.get_node().get_friendly_name()})
        name = next(name for name in low if name in port.get_names())
        axes = [ov.Dimension(a, b) for a, b in zip(low[name], high[name], strict=True)]
        shapes[index] = ov.PartialShape(axes)
    model.reshape(shapes)


def _static_shape(port: Any) -> list[int] | None:
    return list(port.get_shape()) if port.get_partial_shape().is_static else None


def macs(op: Any) -> int | None:
    """Count an operation's multiply-accumulates. Those in a loop or a branch are unknown."""
    if op.get_type_name() in _HAS_BODY:
        return None
    output = _static_shape(op.output(0)) if op.outputs() else None
    return count_macs(op.get_type_name(), list(map(_static_shape, op.input_values())), output)


def kernels(source: Any, runtime: Any, device: str) -> list[Kernel]:
    """List the kernels. The static shapes of `source` give the work, as `runtime` may have none."""
    by_origin: dict[str, str | None] = {}
    light = []
    for layer in runtime.get_ordered_ops():
        info = layer.get_rt_info()
        kind = info["layerType"].astype(str).lower()
        precision = _layer_precision(info, device)
        if any(word in kind for word in _COMPUTE_LAYERS):
            origins = info["originalLayersNames"].astype(str).split(",")
            by_origin |= dict.fromkeys([layer.get_friendly_name(), *origins], precision)
        if precision and kind not in _MOVES:
            light.append(Kernel(device=device, precision=precision, macs=0))
    heavy = [
        Kernel(device=device, precision=_precision(op, by_origin), macs=work)
        for op in source.get_ordered_ops()
        if (work := macs(op)) != 0
    ]
    return heavy if any(kernel.precision for kernel in heavy) else light


def _layer_precision(info: Any, device: str) -> str | None:
    # runtimePrecision is the narrowest input's, which may be that of compressed weights.
    # The kernel's name, such as brgemm_avx512_f32, ends with the type that it computes in.
    # On a GPU two underscores set the type off: in bfyx_f16, f16 is a block of 16 features.
    separator = "_" if device == "cpu" else "__"
    suffix = info["primitiveType"].astype(str).lower().rpartition(separator)[2]
    return PRECISIONS.get(suffix) or PRECISIONS.get(info["runtimePrecision"].astype(str))


def _precision(op: Any, by_origin: dict[str, str | None]) -> str | None:
    """Find an operation's layer, which may bear only the name of a later part, such as a bias."""
    frontier = [op]
    for _ in range(_FUSION_REACH):
        for node in frontier:
            if node.get_friendly_name() in by_origin:
                return by_origin[node.get_friendly_name()]
        ports = (port for node in frontier for port in node.output(0).get_target_inputs())
        frontier = [port.get_node() for port in ports if macs(port.get_node()) == 0]
    return None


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
            if ms or (name in layers and ran[name].node_type not in _NO_WORK)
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
        precision = _layer_precision(layer.get_rt_info(), device)
        return replace(step, origins=list(filter(None, names)), reads=reads, precision=precision)
