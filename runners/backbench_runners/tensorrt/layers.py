"""Reads each layer's precision from the engine inspector's JSON."""

import json
import re
from typing import Any

from backbench_runners.protocol import Kernel, Step

# Version 10 spells a type within a sentence about the format, and version 11 by itself.
_TYPES = {
    "bf16": r"bf16|bfloat",
    "fp16": r"fp16|half",
    "fp8": r"fp8",
    "int8": r"(?<!u)int8",  # uint8 is only for images, on their way in or out
    "fp32": r"fp32|float",
}
_MATRIX_WORK = re.compile(
    r"conv(?!ert)|correlation|gemm|gemv|matrixmultiply|matmul|mha|fullyconnected|__myl_\w*?fc", re.I
)
_TF32_KERNEL = re.compile(r"tf32|tensorop_s168", re.I)
_FP32_KERNEL = re.compile(r"f32f32_f32f32|ffma|sgemm|scudnn|simt", re.I)
_MOVES = ("reformat", "constant", "noop", "shuffle", "shape_call", "signal", "wait", "memset")


def kernels(report: str, device: str, allows_tf32: bool) -> list[Kernel]:
    layers = json.loads(report, strict=False)["Layers"]
    if not all(isinstance(layer, dict) for layer in layers):  # built to keep only the names
        layers = []
    found = [
        _kernel(layer, device, allows_tf32)
        for layer in layers
        if layer.get("LayerType", "").casefold() not in _MOVES
    ]
    known = [kernel for kernel in found if kernel.precision or kernel.macs is None]
    return known or [Kernel(device=device, precision=None, macs=None)]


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
    kind, tactic = layer.get("LayerType", ""), layer.get("TacticName", "")
    nodes = _onnx_nodes(layer)
    if kind == "Myelin":  # a whole subgraph, whose inputs say nothing of the types within
        return Kernel(device=device, precision=None, macs=None, nodes=nodes)
    precision = next(filter(None, map(_type, layer.get("Inputs", []))), None)
    if not _MATRIX_WORK.search(f"{kind} {tactic}"):
        return Kernel(device=device, precision=precision, macs=0)
    # TF32 tensors are fp32 ones. Only the kernel's name tells them apart.
    if precision == "fp32" and _TF32_KERNEL.search(tactic):
        precision = "tf32"
    elif precision == "fp32" and allows_tf32 and not _FP32_KERNEL.search(tactic):
        precision = None
    return Kernel(device=device, precision=precision, macs=None, nodes=nodes)


def _type(tensor: dict[str, Any]) -> str | None:
    text = tensor.get("Datatype") or tensor.get("Format/Datatype", "")
    return next((name for name, words in _TYPES.items() if re.search(words, text, re.I)), None)
