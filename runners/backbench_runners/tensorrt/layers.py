"""Reads each layer's precision from the engine inspector's JSON."""

import json
import math
import re
from collections import Counter
from typing import Any

from backbench_runners.protocol import Kernel, Step
from backbench_runners.replies import replayable

# Version 10 spells a type within a sentence about the format, and version 11 by itself.
_TYPES = {
    "bf16": r"bf16|bfloat",
    "fp16": r"fp16|half",
    "fp8": r"fp8",
    "int8": r"(?<!u)int8",  # uint8 is only for images, on their way in or out
    "fp32": r"fp32|float",
}
# A kernel's name also has the types of its sums and its result, which are no narrower than those
# of its operands. So the first of these that is found is the one that it multiplies in.
_KERNEL_TYPES = {
    "fp8": r"e4m3|e5m2|fp8",
    "int8": r"(?<![a-z])i8|int8|imma|icudnn|igemm",
    "bf16": r"bf16",
    "tf32": r"tf32",
    "fp16": r"fp?16|hmma|hgemm|hcudnn|_h(884|1688|16816)",
    "fp32": r"f32f32|fp32|sgemm|scudnn",
}
_NO_TENSOR_CORES = re.compile(r"ffma|simt")
_TF32_INSTRUCTION = re.compile(r"s168[48]")
_MATRIX_WORK = re.compile(
    r"conv(?!ert)|correlation|gemm|gemv|matrixmultiply|matmul|mha|fullyconnected", re.I
)
# A generated kernel is named for its operators and a hash, as in __myl_FcAddRelu_0x51fc07.
_GENERATED_PRODUCT = re.compile(r"__myl_[A-Za-z]*Fc(?![a-z])")
_HASH = re.compile(r"0x[0-9a-f]+", re.I)
_MOVES = ("reformat", "constant", "noop", "shuffle", "shape_call", "signal", "wait", "memset")


@replayable("tensorrt kernels")
def kernels(report: str, device: str, allows_tf32: bool) -> list[Kernel]:
    layers = json.loads(report, strict=False)["Layers"]
    if not all(isinstance(layer, dict) for layer in layers):  # built to keep only the names
        layers = []
    found = [
        _kernel(layer, device, allows_tf32)
        for layer in layers
        if layer.get("LayerType", "").casefold() not in _MOVES
    ]
    known = [kernel for kernel in found if kernel.precision or kernel.macs != 0]
    return known or [Kernel(device=device, precision=None, macs=None)]


def main_precision(found: list[Kernel]) -> str | None:
    """Name the precision of the most matrix work, or of the most layers if some work is unknown."""
    products = [kernel for kernel in found if kernel.macs != 0] or found
    is_counted = all(kernel.macs for kernel in products)
    totals: Counter[str | None] = Counter()
    for kernel in products:
        totals[kernel.precision] += (kernel.macs or 0) if is_counted else 1
    return totals.most_common(1)[0][0]


@replayable("tensorrt steps")
def steps(report: str, times_ms: dict[str, float], device: str, allows_tf32: bool) -> list[Step]:
    layers = json.loads(report, strict=False)["Layers"]
    by_name = {layer.get("Name"): layer for layer in layers if isinstance(layer, dict)}
    return [
        Step(
            name=name,
            op_type=(layer := by_name.get(name, {})).get("LayerType"),
            time_ms=time_ms,
            precision=_kernel(layer, device, allows_tf32).precision,
            device=device,
            origins=_onnx_nodes(layer) or origins(name),
        )
        for name, time_ms in times_ms.items()
    ]


def origins(name: str) -> list[str]:
    """Find the ONNX nodes in a layer's name, such as `conv + PWN(PWN(sigmoid), mul)`."""
    name = re.sub(r"^Reformatting CopyNode for \w+ Tensor \d+ to ", "", name)
    parts = re.split(r" \+ | \|\| |PWN\(|, |\)|\{ForeignNode\[|\.\.\.|\]\}", name)
    return [part for part in parts if part.strip() and not part.startswith(("(Unnamed", "__my"))]


def _onnx_nodes(layer: dict[str, Any]) -> list[str]:
    return re.findall(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)", layer.get("Metadata", ""))


def _kernel(layer: dict[str, Any], device: str, allows_tf32: bool) -> Kernel:
    kind, tactic = layer.get("LayerType", ""), _HASH.sub("", layer.get("TacticName", ""))
    nodes = _onnx_nodes(layer)
    if kind == "Myelin":  # a whole subgraph, whose inputs say nothing of the types within
        return Kernel(device=device, precision=None, macs=None, nodes=nodes)
    if not (_MATRIX_WORK.search(f"{kind} {tactic}") or _GENERATED_PRODUCT.search(tactic)):
        precision = next(filter(None, map(_type, layer.get("Inputs", []))), None)
        return Kernel(device=device, precision=precision, macs=0)
    named = (name for name, words in _KERNEL_TYPES.items() if re.search(words, tactic, re.I))
    from_name = next(named, None)
    precision = from_name or _type(_parameter(layer, "Weights") or {}) or _operand_type(layer)
    # TF32 tensors are fp32 ones. Only the kernel's name tells them apart.
    if precision == "fp32" and _TF32_INSTRUCTION.search(tactic):
        precision = "tf32"
    elif precision == "fp32" and allows_tf32 and not (from_name or _NO_TENSOR_CORES.search(tactic)):
        precision = None
    return Kernel(device=device, precision=precision, macs=_macs(layer), nodes=nodes)


def _parameter(layer: dict[str, Any], name: str) -> Any:
    """Read a convolution's parameter. A layer that also pools puts `Conv` before each name."""
    value = layer.get(name, layer.get(f"Conv{name}"))
    return None if isinstance(value, dict) and not value.get("Count") else value


def _operand_type(layer: dict[str, Any]) -> str | None:
    """Find the type of a product's two operands, among residuals, masks, biases and scales."""
    tensors = [*layer.get("Inputs", []), *layer.get("Constants", [])]
    sized = (one for one in tensors if math.prod(one.get("Dimensions", [0])) != 1)
    counts = Counter(filter(None, map(_type, sized)))
    if len(counts) == 1:
        return next(iter(counts))
    narrowest = next((name for name in _KERNEL_TYPES if name in counts), None)
    return narrowest if narrowest and counts[narrowest] > 1 else None


def _macs(layer: dict[str, Any]) -> int | None:
    """Count a convolution's work: each weight is used once at each position of the result."""
    stored, ports = _parameter(layer, "Weights"), layer.get("Outputs")
    if not (stored and ports and _parameter(layer, "ParameterType")):
        return None
    if layer["ParameterType"] == "Convolution":
        batch, _, *sizes = ports[0].get("Dimensions") or (-1, -1)
    elif layer["ParameterType"] == "ConvActPool":  # whose result is smaller than the convolution's
        batch, _, *sizes = layer["Inputs"][0]["Dimensions"]
        parts = ("Kernel", "Stride", "Dilation", "PrePadding", "PostPadding")
        axes = zip(sizes, *(layer[f"Conv{part}"] for part in parts), strict=True)
        sizes = [(n + a + b - gap * (k - 1) - 1) // step + 1 for n, k, step, gap, a, b in axes]
    else:
        return None
    return int(stored["Count"] * batch * math.prod(sizes)) if min([batch, *sizes]) > 0 else None


def _type(tensor: dict[str, Any]) -> str | None:
    text = tensor.get("Datatype") or tensor.get("Format/Datatype") or tensor.get("Type", "")
    return next((name for name, words in _TYPES.items() if re.search(words, text, re.I)), None)
