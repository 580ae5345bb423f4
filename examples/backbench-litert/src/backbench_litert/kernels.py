"""Reads the precision and the work of each node that an interpreter holds."""

import math
import mmap
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from backbench_runners.protocol import Kernel

# The positions of the activations and of the weights among the inputs of a matrix operator.
_OPERANDS = {
    "BATCH_MATMUL": (0, 1),
    "CONV_2D": (0, 1),
    "CONV_3D": (0, 1),
    "DEPTHWISE_CONV_2D": (0, 1),
    "FULLY_CONNECTED": (0, 1),
    "TRANSPOSE_CONV": (2, 1),
    "Convolution2DTransposeBias": (0, 1),
}
_HIDES_ITS_WORK = re.compile(r"LSTM|RNN|SVDF|CONV_3D_TRANSPOSE|^(WHILE$|IF$|STABLEHLO|Flex)")
_BY_TYPE = {"FLOAT32": "fp32", "INT8": "int8", "UINT8": "int8"}


@dataclass(frozen=True)
class _Node:
    op_type: str
    inputs: list[int]
    outputs: list[int]


def read_kernels(interpreter: Interpreter, path: Path) -> list[Kernel]:
    """List the main graph's kernels. LiteRT chooses each by the types of its operands."""
    types, allows_fp16 = _read_types(path)
    shapes = {
        tensor["index"]: tensor["shape"].tolist() for tensor in interpreter.get_tensor_details()
    }
    # The nodes that XNNPACK took over stay in the list, and a DELEGATE node is added for them.
    nodes = [
        _Node(node["op_name"], node["inputs"].tolist(), node["outputs"].tolist())
        for node in interpreter._get_ops_details()
        if node["op_name"] != "DELEGATE"
    ]
    producers = {tensor: node for node in nodes for tensor in node.outputs}

    def stored_type(tensor: int) -> str:
        node = producers.get(tensor)
        if node and node.op_type in ("DEQUANTIZE", "DENSIFY"):
            return stored_type(node.inputs[0])
        return types[tensor]

    def kernel(node: _Node) -> Kernel:
        if _HIDES_ITS_WORK.search(node.op_type):
            return Kernel(device="cpu", precision=None, macs=None)
        if node.op_type in _OPERANDS:
            data, weights = (node.inputs[position] for position in _OPERANDS[node.op_type])
            precision = _matrix_precision(types[data], types[weights], stored_type(weights))
            macs = _macs(node.op_type, *(shapes.get(at) for at in (data, weights, node.outputs[0])))
        else:
            precision, macs = _BY_TYPE.get(types[node.outputs[0]]), 0
        if allows_fp16 and precision != "int8":
            precision = None  # XNNPACK then computes in fp16 if the CPU can, and doesn't say
        return Kernel(device="cpu", precision=precision, macs=macs)

    return [kernel(node) for node in nodes if node.outputs]


def main_precision(kernels: list[Kernel]) -> str | None:
    """Return the precision of at least half of the arithmetic, if there is one."""
    if any(kernel.macs is None for kernel in kernels):
        precisions = {kernel.precision for kernel in kernels if kernel.macs != 0}
        return precisions.pop() if len(precisions) == 1 else None
    work = Counter[str | None]()
    has_macs = any(kernel.macs for kernel in kernels)
    for kernel in kernels:
        work[kernel.precision] += (kernel.macs or 0) if has_macs else 1
    return next((name for name, own in work.most_common(1) if 2 * own >= work.total()), None)


def _read_types(path: Path) -> tuple[list[str], bool]:
    """Return the type of each tensor, and whether the model allows fp16 arithmetic.

    The interpreter can't be asked for the types, because it reports int4 weights as int8.
    """
    from ai_edge_litert import schema_py_generated as schema  # it would add to the memory figure

    names = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        model = schema.Model.GetRootAs(content)
        graph = model.Subgraphs(0)
        types = [names[graph.Tensors(at).Type()] for at in range(graph.TensorsLength())]
        metadata = map(model.Metadata, range(model.MetadataLength()))
        allows_fp16 = any(
            re.match(b"fp16.*accfp16", model.Buffers(entry.Buffer()).DataAsNumpy().tobytes())
            for entry in metadata
            if entry.Name() == b"reduced_precision_support"
        )
    return types, allows_fp16


def _matrix_precision(data: str, weights: str, stored_weights: str) -> str | None:
    match data, weights, stored_weights:
        case "FLOAT32", "FLOAT32", "FLOAT32":
            return "fp32"
        case "FLOAT32", _, "FLOAT16":
            return "fp16-weights"
        case "FLOAT32", "FLOAT32", "INT8" | "UINT8":
            return "int8-weights"
        case "FLOAT32", "INT8", _:
            return "int8-dynamic"
        case ("INT8", "INT8", _) | ("UINT8", "UINT8", _):
            return "int8"
    return None


def _macs(
    op_type: str, data: list[int] | None, weights: list[int] | None, result: list[int] | None
) -> int | None:
    if not (data and weights and result):
        return None
    match op_type:
        case "BATCH_MATMUL":  # either operand may be transposed
            return math.prod(result[:-2]) * math.prod(data[-2:]) * result[-1]
        case "CONV_2D" | "FULLY_CONNECTED":
            return math.prod(result) * math.prod(weights[1:])
        case "CONV_3D" | "DEPTHWISE_CONV_2D":
            return math.prod(result) * math.prod(weights[:-1])
    return math.prod(data) * math.prod(weights[:-1])  # a transposed convolution
