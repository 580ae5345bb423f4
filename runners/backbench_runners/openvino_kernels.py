"""Matches an OpenVINO model's arithmetic with the layers that it was compiled to."""

import math
from typing import Any

import openvino as ov

from backbench_runners.protocol import Kernel, Shapes

PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "int8", "u8": "int8"}

_UNCOUNTED_WORK = ("LSTM", "GRU", "RNN", "Einsum", "Loop", "TensorIterator", "If")
_COMPUTE_LAYERS = (
    *("convolution", "fullyconnected", "matmul", "gemm", "subgraph", "attention"),
    *("mlp", "projection", "rnn", "lstm", "gru"),
)
_MOVES = ("const", "input", "output", "result", "convert", "reorder", "reshape", "shapeof")
_FUSION_REACH = 4


def reshape(model: Any, low: Shapes, high: Shapes) -> None:
    shapes = {}
    for index, port in enumerate(model.inputs):
        if not port.get_names():  # IR version 10 names its layers, not its tensors
            port.get_tensor().set_names({port.get_node().get_friendly_name()})
        name = next(name for name in low if name in port.get_names())
        axes = [ov.Dimension(a, b) for a, b in zip(low[name], high[name], strict=True)]
        shapes[index] = ov.PartialShape(axes)
    model.reshape(shapes)


def macs(op: Any) -> int | None:
    """An operation's multiply-accumulates: 0 if it has none, None if they can't be counted."""
    kind = op.get_type_name()
    if kind.startswith(_UNCOUNTED_WORK):
        return None
    if kind not in ("MatMul", "ScaledDotProductAttention") and "Convolution" not in kind:
        return 0
    ports = [op.output(0), *op.input_values()[: 3 if "Attention" in kind else 2]]
    if any(port.get_partial_shape().is_dynamic for port in ports):
        return None
    output, data, weight, *rest = (list(port.get_shape()) for port in ports)
    if kind == "MatMul":
        inner = data[-2 if op.get_attributes()["transpose_a"] and len(data) > 1 else -1]
        return int(math.prod(output) * inner)
    if rest:
        return int(math.prod(output[:-1]) * weight[-2] * (weight[-1] + output[-1]))
    per_element = math.prod(weight[2 if kind.startswith("Group") else 1 :])
    return int(math.prod(data if "Backprop" in kind else output) * per_element)


def kernels(source: Any, runtime: Any, device: str) -> list[Kernel]:
    """`source` has static shapes, which give the work even where `runtime` is dynamic."""
    by_origin: dict[str, str | None] = {}
    light = []
    for layer in runtime.get_ordered_ops():
        info = layer.get_rt_info()
        kind = info["layerType"].astype(str).lower()
        precision = layer_precision(info, device)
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


def layer_precision(info: Any, device: str) -> str | None:
    # runtimePrecision is the narrowest input's, which may be that of compressed weights.
    # The kernel's name, such as brgemm_avx512_f32, ends with the type that it computes in.
    # On a GPU two underscores set the type off: in bfyx_f16, f16 is a block of 16 features.
    separator = "_" if device == "cpu" else "__"
    suffix = info["primitiveType"].astype(str).lower().rpartition(separator)[2]
    return PRECISIONS.get(suffix) or PRECISIONS.get(info["runtimePrecision"].astype(str))


def _precision(op: Any, by_origin: dict[str, str | None]) -> str | None:
    """A fused layer often keeps only the name of its last part, such as a MatMul's bias."""
    frontier = [op]
    for _ in range(_FUSION_REACH):
        for node in frontier:
            if node.get_friendly_name() in by_origin:
                return by_origin[node.get_friendly_name()]
        readers = (
            port.get_node() for node in frontier for port in node.output(0).get_target_inputs()
        )
        frontier = [reader for reader in readers if macs(reader) == 0]
    return None
