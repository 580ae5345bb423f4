"""Writes matrix products as ONNX Runtime's MatMulNBits, whose weights have a scale per block."""

from collections.abc import Collection, Mapping

import numpy as np

from backbench.backends.onnxruntime.convert.rewriting import Product, Rewriter
from backbench.models import weights
from backbench_runners.protocol import UnsupportedError

OPSET = 7  # from which Add broadcasts a Gemm's bias
_DOMAIN = "com.microsoft"
_OTHER_LAYERS = ("Conv", "ConvTranspose", "LSTM", "GRU", "RNN")


def compress(
    rewriter: Rewriter,
    usual_bits: int,
    block_size: int,
    level: int,
    float_layers: Collection[str],
    own_bits: Mapping[str, int],
) -> None:
    """`level` is the operator's `accuracy_level`: 4 lets it quantize its input to int8.

    `own_bits` has the layers that get other bits than the usual ones.
    """
    # onnxruntime.quantization's MatMulNBitsQuantizer rounds with these two. It needs the package
    # onnx-ir and the whole model in memory, and leaves Gemm and transposed weights in float.
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits, quantize_matmul_8bits

    _require_products(rewriter)
    shapes: dict[str, tuple[int, ...]] = {}

    def write(product: Product) -> None:
        bits = own_bits.get(product.node.output[0], usual_bits)
        quantize = quantize_matmul_8bits if bits == 8 else quantize_matmul_4bits
        per_byte, is_symmetric = 8 // bits, bits == 8
        stem = f"{product.matrix.label}/int{bits}"
        names = [stem, f"{stem}/scales", *([] if is_symmetric else [f"{stem}/zeros"])]
        if stem not in shapes:
            values = rewriter.read(product.matrix)
            rows, columns = shapes[stem] = values.shape
            blocks = -(-rows // block_size)
            padded = np.ascontiguousarray(np.pad(values, ((0, -rows % block_size), (0, 0))))
            packed = np.zeros((columns, blocks, block_size // per_byte), np.uint8)
            scales = np.zeros((columns, blocks), np.float32)
            zeros = np.zeros((columns, -(-blocks // per_byte)), np.uint8)
            quantize(packed, padded, scales, zeros, block_size, columns, rows, is_symmetric)
            for name, part in zip(names, (packed, scales, zeros), strict=False):
                rewriter.store(name, part)
        rewriter.emit(
            "MatMulNBits",
            [product.operand, *names],
            product.result,
            product.node.name,
            domain=_DOMAIN,
            K=shapes[stem][0],
            N=shapes[stem][1],
            bits=bits,
            block_size=block_size,
            accuracy_level=level,
        )

    rewriter.replace_products(write, float_layers)
    if all(opset.domain != _DOMAIN for opset in rewriter.model.opset_import):
        rewriter.model.opset_import.add(domain=_DOMAIN, version=1)


def _require_products(rewriter: Rewriter) -> None:
    held = sum(rewriter.weight_count(product.node) for product in rewriter.products())
    nodes = weights.nodes(rewriter.model.graph)
    others = sum(rewriter.weight_count(node) for node in nodes if node.op_type in _OTHER_LAYERS)
    if held <= others:
        found = f"they hold {held / (held + others):.0%} of the layers'" if held else "it has none"
        raise UnsupportedError(
            f"ONNX Runtime compresses only the weights of a model's matrix products, and {found}"
        )
