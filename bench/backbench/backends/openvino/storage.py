"""Finds the types that an IR stores its weights in, and whether it quantizes its activations."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from backbench.backends.openvino.ir import Ir, Layer
from backbench.models.storage import Constant, Storage, Value, WeightTracer
from backbench.precisions import QUANTIZED

_PRODUCT = re.compile("MatMul|Convolution|Einsum|(LSTM|GRU|RNN)(Cell|Sequence)")
_MOVES = {
    *("Broadcast", "MaxPool", "Pad", "Reshape", "Slice", "Split", "Squeeze", "StridedSlice"),
    *("Tile", "Transpose", "Unsqueeze", "VariadicSplit"),
}
_NAMES = {"bf16": "bf16", "nf4": "nf4", "boolean": "bool", "string": "string"}


def find(ir: Ir, binary: Path) -> Storage:
    tracer = WeightTracer()
    values: dict[Layer, Value] = {}
    for layer in ir.layers:
        sources = (layer.feeds.get(port) for port in layer.inputs)
        operands = [values.get(source) if source else None for source in sources]
        is_constant = layer.type == "Const"
        values[layer] = (
            _constant(layer, binary) if is_constant else _follow(layer, operands, tracer)
        )
    found = tracer.storage()
    if found.precision in QUANTIZED:
        return found
    # A float IR has no arithmetic of its own: it runs in the precision that it is compiled for.
    return replace(found, precision="fp32", is_default=found.weights == "fp16")


def _type_name(spelling: str) -> str:
    if found := re.match(r"([fiu])(\d+)", spelling):
        return ("fp" if found[1] == "f" else "int") + found[2]
    return _NAMES.get(spelling, "unknown")


def _constant(layer: Layer, binary: Path) -> Constant:
    kind = _type_name(layer.data.get("element_type", ""))
    size = sum(math.prod(tensor.static_shape or ()) for tensor in layer.outputs.values())

    def is_mask() -> bool:
        offset = layer.data.get("offset", "")
        if kind != "int8" or not offset.isdecimal() or not binary.is_file():
            return False
        if int(offset) + size > binary.stat().st_size:
            return False
        # The start of a weight shows that it is none, without reading the rest.
        counts = min(size, 4096), size
        return all((np.fromfile(binary, "u1", n, offset=int(offset)) <= 1).all() for n in counts)

    return Constant(key=layer, size=size, stored=kind, current=kind, is_mask=is_mask)


def _follow(layer: Layer, operands: Sequence[Value], tracer: WeightTracer) -> Value:
    kind = layer.type
    if not operands or kind == "ShapeOf":
        return None
    if kind == "Convert":
        return tracer.cast(operands[0], _type_name(layer.data.get("destination_type", "")))
    if kind == "ConvertLike":
        return tracer.cast(operands[0], "fp32")
    if kind in ("FakeQuantize", "FakeConvert"):
        is_dynamic = not all(isinstance(limit, Constant) for limit in operands[1:])
        return tracer.dequantize(tracer.quantize(operands[0], _rounded(layer), is_dynamic), "fp32")
    if kind in _MOVES:
        return operands[0]
    if kind == "Gather" and len(operands) > 1:
        return tracer.gather(operands[0], operands[1])
    if _PRODUCT.search(kind):
        tracer.product(operands)
        return None
    if kind in ("Multiply", "Divide"):
        return tracer.scale(operands)
    return tracer.shift(operands) if kind in ("Add", "Subtract") else tracer.other(operands)


def _rounded(layer: Layer) -> str:
    """Name the type that a FakeQuantize or a FakeConvert rounds to."""
    if layer.type == "FakeConvert":
        return _type_name(layer.data.get("destination_type", "f8"))
    text = layer.data.get("levels", "")
    levels = int(text) if re.fullmatch(r"[0-9]{1,18}", text) else 256
    return next((f"int{bits}" for bits in (1, 2, 4, 8) if levels <= 2**bits), "int16")
