"""Counts an operator's arithmetic, under its name in any format or runtime.

Matrix work is counted in multiply-accumulates (MACs), and other arithmetic in elements.
"""

import functools
import math
import re
from collections.abc import Iterable, Sequence

Shape = Sequence[int]

_UNCOUNTED = re.compile(
    "Deform|BinaryConv|LSTM|GRU|RNN|Attention|Einsum|MoE|CDist|TreeEnsemble|SVM|LinearClassifier"
)
_CONVOLUTION = re.compile("conv(?!ert)", re.IGNORECASE)
_TRANSPOSED = re.compile("transpose|backprop", re.IGNORECASE)
_PRODUCT = re.compile("matmul|gemm|^linear(regressor)?$", re.IGNORECASE)
_ATTENTION = ("ScaledDotProductAttention", "scaled_dot_product_attention")
_FUSED_ATTENTION = ("Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention")
_RECURRENT_WEIGHTS = {
    **dict.fromkeys(("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"), slice(1, 3)),
    **dict.fromkeys(("lstm", "gru", "rnn"), slice(1, None)),  # Core ML's reader passes no others
    **dict.fromkeys(("GRUCell", "RNNCell"), slice(2, 4)),
    **dict.fromkeys(("LSTMCell", "GRUSequence", "RNNSequence"), slice(3, 5)),
    "LSTMSequence": slice(4, 6),
}
_MOVES = re.compile(
    "Cast|Convert|Memcpy|Reorder|Shape|Size|Reshape|Flatten|Squeeze|Unsqueeze|Identity|Transpose"
    "|(Dynamic)?QuantizeLinear|DequantizeLinear|FakeQuantize|Gather|Scatter|(Strided)?Slice"
    "|(Variadic)?Split|Concat|Expand|Broadcast|Tile|Pad|Where|Select|Compress|Const|OneHot"
    "|DepthToSpace|SpaceToDepth|Sequence|Optional|ZipMap|Parameter|Result|ReadValue|Assign"
)
_FOURIER = re.compile("DFT|STFT")


def count_macs(
    op_type: str, operands: Sequence[Shape | None], output: Shape | None, equation: str = ""
) -> int | None:
    """Return 0 for an operator without matrix work, and None if its work can't be counted.

    `operands` holds the data's shape first and the weights' after it. An unknown shape is None.
    """
    try:
        if op_type in ("Einsum", "einsum"):
            return _einsum(equation, operands)
        if op_type in _RECURRENT_WEIGHTS:
            data, *matrices = _known([operands[0], *operands[_RECURRENT_WEIGHTS[op_type]]])
            return math.prod(data[:-1]) * sum(map(math.prod, matrices))
        if op_type in _ATTENTION:
            key, result = _known([operands[1], output])
            return math.prod(result[:-1]) * key[-2] * (key[-1] + result[-1])
        if op_type in _FUSED_ATTENTION:
            return _fused_attention(_known(operands), *_known([output]))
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


@functools.cache
def may_multiply(op_type: str) -> bool:
    """Say whether an operator can have matrix work. If not, its shapes need not be looked up."""
    return count_macs(op_type, [], None) != 0


def count_elements(op_type: str, shapes: Iterable[Shape | None]) -> int:
    """Count the arithmetic of an operator without matrix work, from its largest known tensor."""
    if only_moves(op_type):
        return 0
    size = max((math.prod(shape) for shape in shapes if shape is not None), default=1)
    return size * size.bit_length() if _FOURIER.search(op_type) else size


def only_moves(op_type: str) -> bool:
    """Say whether an operator only copies, selects or converts values."""
    return bool(_MOVES.match(op_type))


def total_macs(counts: Iterable[int | None]) -> int | None:
    """Add up counts. The total is unknown if any of them is."""
    every = list(counts)
    return None if None in every else sum(filter(None, every))


def times(count: int | None, runs: int | None) -> int | None:
    """Multiply a count by how often it runs. No work stays none, however often that is."""
    if count == 0 or runs == 0:
        return 0
    return None if count is None or runs is None else count * runs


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


def _fused_attention(operands: Sequence[Shape], output: Shape) -> int:
    """Count ONNX's attention, or one of ONNX Runtime's. A profile omits absent operands."""
    query, second = operands[0], operands[1] if len(operands) > 1 else ()
    has_weights = len(second) == 2  # it projects its input to queries, keys and values itself
    has_keys = len(second) > 2
    projection = math.prod(query) * second[1] if has_weights else 0
    # A cache holds keys and values, in one tensor or in two. A mask of four axes comes alone.
    caches = [shape for shape in operands[3:] if len(shape) > 3]
    has_cache = len(caches) > 1 or any(len(shape) == 5 for shape in caches)
    keys = (second if has_keys else query)[-2] + (caches[-1][-2] if has_cache else 0)
    return projection + keys * (math.prod(query if has_keys else output) + math.prod(output))


def _einsum(equation: str, operands: Sequence[Shape | None]) -> int | None:
    """Count a product of two operands. With more, the work depends on the runtime's order."""
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    if not equation or len(terms) > 2:
        return None
    if len(terms) == 1:
        return 0
    sizes: dict[str | int, int] = {}
    for term, shape in zip(terms, _known(operands), strict=False):
        before, _, after = term.partition("...")
        batch = range(len(before) + len(after) - len(shape), 0)  # which broadcast from the right
        labels: list[str | int] = [*before, *batch, *after]
        for label, size in zip(labels, shape, strict=False):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
    return math.prod(sizes.values())
