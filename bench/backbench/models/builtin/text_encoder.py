"""A text embedding encoder with the architecture of jina-embeddings-v2-base."""

import functools
import math

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from backbench.models.builtin.graph import Builder, Weight, bias, dense, gain, seeded

_HEAD = 64
_MASKED = -10_000.0  # finite in fp16


def build(
    width: int = 768, depth: int = 12, vocab: int = 30_528, layout: str = "standard"
) -> Builder:
    """Build the encoder. The `ane` layout runs the same weights as a 1x1 convolution per head."""
    if width % _HEAD:
        raise ValueError(f"width must be a multiple of {_HEAD}")
    if layout not in ("standard", "ane"):
        raise ValueError("layout must be 'standard' or 'ane'")
    g = Builder("text-encoder")
    ids = g.input("input_ids", TensorProto.INT32, [1, "seq"])
    mask = g.input("attention_mask", TensorProto.INT32, [1, "seq"])
    mask = g.op("/mask", "Cast", mask, to=TensorProto.FLOAT)
    x = _embeddings(g, ids, width, vocab)
    heads = width // _HEAD
    offsets = _score_offsets(g, mask, heads)
    per_head = g.split("/alibi", offsets, heads, axis=1) if layout == "ane" else []
    for index in range(depth):
        scope = f"/layers.{index}"
        if layout == "ane":
            mixed = _ane_attention(g, f"{scope}/mixer", x, per_head, width)
        else:
            mixed = _attention(g, f"{scope}/mixer", x, offsets, width)
        x = _layer_norm(g, f"{scope}/norm1", g.op(scope, "Add", x, mixed), width)
        fed = (_ane_mlp if layout == "ane" else _mlp)(g, f"{scope}/mlp", x, width)
        x = _layer_norm(g, f"{scope}/norm2", g.op(scope, "Add", x, fed), width)
    _pool(g, x, mask)
    g.output("text_embeddings", [1, width])
    return g


def _alibi_slopes(heads: int) -> list[float]:
    """Return a geometric series for the largest power of two, then its midpoints."""
    base = 2 ** int(math.log2(heads))
    steps = [*range(1, base + 1), *(index + 0.5 for index in range(heads - base))]
    return [2 ** (-8 * step / base) for step in steps]


def _embeddings(g: Builder, ids: str, width: int, vocab: int) -> str:
    scope = "/embeddings"
    words = g.op(scope, "Gather", seeded(f"{scope}/words", (vocab, width), 1.0), ids)
    types = seeded(f"{scope}/token_types", (2, width), 0.1)
    first_type = g.op(scope, "Gather", types, g.ints(scope, 0))
    return _layer_norm(g, f"{scope}/norm", g.op(scope, "Add", words, first_type), width)


def _score_offsets(g: Builder, mask: str, heads: int) -> str:
    """Compute the padding mask less the ALiBi bias, as [1, heads, seq, seq]."""
    scope = "/alibi"
    zero, one = g.constant(scope, 0, np.int64), g.constant(scope, 1, np.int64)
    length = g.op(scope, "Gather", g.op(scope, "Shape", mask), one)
    position = g.op(scope, "Cast", g.op(scope, "Range", zero, length, one), to=TensorProto.FLOAT)
    distance = g.op(scope, "Abs", g.op(scope, "Sub", position, g.reshape(scope, position, -1, 1)))
    slopes = g.constant(scope, np.reshape(_alibi_slopes(heads), (1, heads, 1, 1)))
    padding = g.op("/mask", "Mul", g.op("/mask", "Sub", 1.0, mask), _MASKED)
    return g.op(scope, "Sub", padding, g.op(scope, "Mul", distance, slopes))


def _layer_norm(g: Builder, scope: str, x: str, width: int) -> str:
    weights = gain(scope, width), bias(scope, width)
    return g.op(scope, "LayerNormalization", x, *weights, epsilon=1e-12)


def _gate(g: Builder, scope: str, x: str, axis: int) -> str:
    """Multiply the exact GELU of the first half by the second half."""
    first, second = g.split(scope, x, 2, axis)
    erf = g.op(scope, "Erf", g.op(scope, "Div", first, math.sqrt(2)))
    gelu = g.op(scope, "Mul", g.op(scope, "Mul", first, g.op(scope, "Add", erf, 1.0)), 0.5)
    return g.op(scope, "Mul", gelu, second)


def _attention(g: Builder, scope: str, x: str, offsets: str, width: int) -> str:
    def heads(part: str, *perm: int) -> str:
        projected = g.linear(f"{scope}/{part}", x, width, width)
        return g.transpose(scope, g.reshape(scope, projected, 1, -1, width // _HEAD, _HEAD), *perm)

    q, keys, v = heads("q", 0, 2, 1, 3), heads("k", 0, 2, 3, 1), heads("v", 0, 2, 1, 3)
    y = g.transpose(scope, g.attend(scope, q, keys, v, _HEAD**-0.5, offsets), 0, 2, 1, 3)
    return g.linear(f"{scope}/out", g.reshape(scope, y, 1, -1, width), width, width)


def _mlp(g: Builder, scope: str, x: str, width: int) -> str:
    wide = g.op(f"{scope}/up", "MatMul", x, dense(f"{scope}/up", width, 8 * width))
    return g.linear(f"{scope}/down", _gate(g, scope, wide, axis=-1), 4 * width, width)


@functools.lru_cache(maxsize=3)  # the heads take turns at q, k and v
def _values(matrix: Weight) -> NDArray[np.float32]:
    return matrix.values()


def _pointwise(
    g: Builder, scope: str, x: str, matrix: Weight, shift: Weight | None, head: int | None = None
) -> str:
    """Apply a dense layer, or one head's columns, as a 1x1 convolution over [1, C, 1, seq]."""
    columns = slice(None) if head is None else slice(head * _HEAD, (head + 1) * _HEAD)
    out = matrix.shape[1] if head is None else _HEAD
    shape = (out, matrix.shape[0], 1, 1)
    kernel = Weight(f"{scope}/weight", shape, lambda: _values(matrix)[:, columns].T.reshape(shape))
    biases = [Weight(f"{scope}/bias", (out,), lambda: shift.values()[columns])] if shift else []
    return g.op(scope, "Conv", x, kernel, *biases, kernel_shape=[1, 1])


def _channels_first(g: Builder, scope: str, x: str, width: int) -> str:
    return g.transpose(scope, g.reshape(scope, x, 1, 1, -1, width), 0, 3, 1, 2)


def _project_out(g: Builder, scope: str, x: str, fan_in: int, width: int) -> str:
    y = _pointwise(g, scope, x, dense(scope, fan_in, width), bias(scope, width))
    return g.reshape(scope, g.transpose(scope, y, 0, 2, 3, 1), 1, -1, width)


def _ane_attention(g: Builder, scope: str, x: str, offsets: list[str], width: int) -> str:
    x = _channels_first(g, scope, x, width)

    def project(part: str, head: int, *perm: int) -> str:
        name = f"{scope}/{part}"
        y = _pointwise(g, f"{name}.{head}", x, dense(name, width, width), bias(name, width), head)
        return g.transpose(f"{name}.{head}", y, *perm)

    heads = []
    for head, offset in enumerate(offsets):
        q = project("q", head, 0, 2, 3, 1)
        keys = project("k", head, 0, 2, 1, 3)
        v = project("v", head, 0, 2, 3, 1)
        heads.append(g.attend(f"{scope}/heads.{head}", q, keys, v, _HEAD**-0.5, offset))
    joined = g.transpose(scope, g.op(scope, "Concat", *heads, axis=-1), 0, 3, 1, 2)
    return _project_out(g, f"{scope}/out", joined, width, width)


def _ane_mlp(g: Builder, scope: str, x: str, width: int) -> str:
    x = _channels_first(g, scope, x, width)
    wide = _pointwise(g, f"{scope}/up", x, dense(f"{scope}/up", width, 8 * width), None)
    return _project_out(g, f"{scope}/down", _gate(g, scope, wide, axis=1), 4 * width, width)


def _pool(g: Builder, x: str, mask: str) -> str:
    """Take the mean over real tokens, and scale it to unit length."""
    scope = "/pool"
    column = g.reshape(scope, mask, 1, -1, 1)
    tokens = g.ints(scope, 1)
    total = g.op(scope, "ReduceSum", g.op(scope, "Mul", x, column), tokens, keepdims=0)
    mean = g.op(scope, "Div", total, g.op(scope, "ReduceSum", column, tokens, keepdims=0))
    length = g.op(scope, "Max", g.op(scope, "ReduceL2", mean, axes=[1]), 1e-12)
    return g.op(scope, "Div", mean, length)
