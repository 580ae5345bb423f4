"""Counts an operator's multiply-accumulates (MACs), under its name in any format or runtime."""

import math
import re
from collections.abc import Iterable, Sequence

Shape = Sequence[int]

_UNCOUNTED = re.compile("Deform|BinaryConv|LSTM|GRU|RNN|Attention|Einsum")
_CONVOLUTION = re.compile("conv(?!ert)", re.IGNORECASE)
_TRANSPOSED = re.compile("transpose|backprop", re.IGNORECASE)
_PRODUCT = re.compile("matmul|gemm|^linear$", re.IGNORECASE)
_ATTENTION = ("ScaledDotProductAttention", "scaled_dot_product_attention")


def count_macs(
    op_type: str, operands: Sequence[Shape | None], output: Shape | None, equation: str = ""
) -> int | None:
    """Return 0 for an operator without matrix work, and None if its work can't be counted.

    `operands` holds the data's shape first and the weights' after it. An unknown shape is None.
    """
    try:
        if op_type in ("Einsum", "einsum"):
            return _einsum(equation, operands)
        if op_type.casefold() in ("lstm", "gru", "rnn"):
            # ONNX has two matrices, then biases and states. Core ML's reader passes only matrices.
            data, *matrices = _known(operands[: 3 if op_type.isupper() else None])
            return math.prod(data[:2]) * sum(map(math.prod, matrices))
        if op_type in _ATTENTION:
            key, result = _known([operands[1], output])
            return math.prod(result[:-1]) * key[-2] * (key[-1] + result[-1])
        if _UNCOUNTED.search(op_type):
            return None
        if _CONVOLUTION.search(op_type):
            data, result = _known([operands[0], output])
            # A quantized convolution has scales before its weights. Groups are a leading axis.
            weights = [shape for shape in operands[1:] if shape and len(shape) >= len(data)]
            each = math.prod(weights[0][1 - len(data) :])
            return math.prod(data if _TRANSPOSED.search(op_type) else result) * each
        if _PRODUCT.search(op_type):
            return _matrix_product(*_known([operands[0], output]))
    except (LookupError, ZeroDivisionError):
        return None
    return 0


def total_macs(counts: Iterable[int | None]) -> int | None:
    """Add up counts. The total is unknown if any of them is."""
    every = list(counts)
    return None if None in every else sum(filter(None, every))


def _known(shapes: Sequence[Shape | None]) -> list[Shape]:
    if None in shapes:
        raise LookupError("a shape is unknown")
    return [shape or () for shape in shapes]


def _matrix_product(left: Shape, output: Shape) -> int:
    """Tell from the shapes whether the left operand is transposed, as a profile doesn't say."""
    if len(output) < len(left):  # the right operand is a vector
        return math.prod(left)
    is_transposed = len(left) > 1 and left[-2] != output[-2] == left[-1]
    return math.prod(output) * left[-2 if is_transposed else -1]


def _einsum(equation: str, operands: Sequence[Shape | None]) -> int | None:
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    if not equation or len(terms) > 2 or (len(terms) == 2 and "." in equation):
        return None
    if len(terms) == 1:
        return 0
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, _known(operands), strict=False):
        sizes |= zip(term, shape, strict=False)
    return math.prod(sizes.values())
