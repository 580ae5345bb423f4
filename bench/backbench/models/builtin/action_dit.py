"""One denoising step of a Robotics Diffusion Transformer (RDT).

Node names follow the model's PyTorch export, so that a quant_config written for that export
applies to this graph.
"""

import math

from onnx import TensorProto

from backbench.models.builtin.graph import Builder, bias, dense, gain, seeded

ACTIONS = 64
ACTION_WIDTH = 128
_LANGUAGE_TOKENS = 64
_FREQUENCIES = 128


def build(width: int, depth: int, heads: int = 32, image_tokens: int = 4374) -> Builder:
    g = Builder("action-dit")
    x = g.input("x", TensorProto.FLOAT, [1, ACTIONS + 1, width])
    predict_actions(g, x, width, depth, heads, image_tokens)
    g.output("actions", [1, ACTIONS, ACTION_WIDTH])
    return g


def predict_actions(
    g: Builder, x: str, width: int, depth: int, heads: int, image_tokens: int
) -> str:
    """Add the transformer and its other inputs. `x` holds the state's and the actions' tokens."""
    if width % heads or width // heads < 2:
        raise ValueError("width must be a multiple of heads, and at least twice as large")
    freq = g.input("freq", TensorProto.INT32, [1])
    t = g.input("t", TensorProto.INT32, [1])
    language = g.input("lang_c", TensorProto.FLOAT, [1, _LANGUAGE_TOKENS, width])
    images = g.input("img_c", TensorProto.FLOAT, [1, image_tokens, width])
    mask = g.input("lang_mask", TensorProto.FLOAT, [1, _LANGUAGE_TOKENS])

    def positioned(tokens: str, name: str, count: int) -> str:
        return g.op("", "Add", tokens, seeded(f"{name}_pos_embed", (1, count, width), 0.2))

    step, rate = (
        embed_number(g, "/t_embedder", t, width),
        embed_number(g, "/freq_embedder", freq, width),
    )
    x = positioned(g.op("", "Concat", step, rate, x, axis=1), "x", ACTIONS + 3)
    language = positioned(language, "lang_cond", _LANGUAGE_TOKENS)
    images = positioned(images, "img_cond", image_tokens)

    for index in range(depth):
        scope = f"/blocks.{index}"
        y = _norm(g, f"{scope}/norm1", x, width)
        q, k, v = _project(g, f"{scope}/attn", "qkv", y, width, heads)
        x = g.op(scope, "Add", x, _attend(g, f"{scope}/attn", q, k, v, "", width, heads))

        cross = f"{scope}/cross_attn"
        condition, offsets = (images, "") if index % 2 else (language, mask)
        (q,) = _project(g, cross, "q", _norm(g, f"{scope}/norm2", x, width), width, heads)
        k, v = _project(g, cross, "kv", condition, width, heads)
        x = g.op(scope, "Add", x, _attend(g, cross, q, k, v, offsets, width, heads))

        y = _norm(g, f"{scope}/norm3", x, width)
        x = g.op(scope, "Add", x, feed_forward(g, f"{scope}/ffn", y, width, width))

    x = _norm(g, "/final_layer/norm_final", x, width)
    x = feed_forward(g, "/final_layer/ffn_final", x, width, ACTION_WIDTH)
    return g.op("", "Slice", x, g.ints("", 3), g.ints("", ACTIONS + 3), g.ints("", 1))


def embed_number(g: Builder, scope: str, value: str, width: int) -> str:
    """Embed an integer such as a timestep, as [1, 1, width]."""
    column = g.op(scope, "Unsqueeze", value, g.ints(scope, 1))
    rates = g.constant(scope, [10_000 ** (-index / _FREQUENCIES) for index in range(_FREQUENCIES)])
    angles = g.op(scope, "Mul", g.op(scope, "Cast", column, to=TensorProto.FLOAT), rates)
    x = g.op(scope, "Concat", g.op(scope, "Cos", angles), g.op(scope, "Sin", angles), axis=1)
    first, second = f"{scope}/mlp/mlp.0", f"{scope}/mlp/mlp.2"
    x = g.op(first, "Gemm", x, dense(first, 2 * _FREQUENCIES, width), bias(first, width))
    x = g.silu(f"{scope}/mlp/mlp.1", x)
    x = g.op(second, "Gemm", x, dense(second, width, width), bias(second, width))
    return g.reshape(scope, x, 1, 1, width)


def _norm(g: Builder, scope: str, x: str, size: int) -> str:
    """Compute x / sqrt(unbiased variance + 1e-6) * weight. The mean is not taken off x itself."""
    centred = g.op(scope, "Sub", x, g.op(scope, "ReduceMean", x, axes=[-1]))
    variance = g.op(scope, "ReduceMean", g.op(scope, "Mul", centred, centred), axes=[-1])
    variance = g.op(scope, "Mul", variance, size / (size - 1))
    inverse = g.op(scope, "Div", 1.0, g.op(scope, "Sqrt", g.op(scope, "Add", variance, 1e-6)))
    return g.op(scope, "Mul", g.op(scope, "Mul", x, inverse), gain(scope, size))


def _project(g: Builder, scope: str, parts: str, x: str, width: int, heads: int) -> list[str]:
    """Project once, and cut out a [1, heads, tokens, size] tensor for each letter of `parts`."""
    y = g.linear(f"{scope}/{parts}", x, width, len(parts) * width)
    y = g.reshape(scope, y, 1, -1, len(parts) * heads, width // heads)
    y = g.transpose(scope, y, 0, 2, 1, 3)
    return g.split(scope, y, len(parts), axis=1) if len(parts) > 1 else [y]


def _attend(
    g: Builder, scope: str, q: str, k: str, v: str, offsets: str, width: int, heads: int
) -> str:
    size = width // heads
    q = g.op(scope, "Mul", _norm(g, f"{scope}/q_norm", q, size), size**-0.5)
    keys = g.transpose(scope, _norm(g, f"{scope}/k_norm", k, size), 0, 1, 3, 2)
    y = g.attend(scope, q, keys, v, scale=1, offsets=offsets)
    y = g.reshape(scope, g.transpose(scope, y, 0, 2, 1, 3), 1, -1, width)
    return g.linear(f"{scope}/proj", y, width, width)


def feed_forward(g: Builder, scope: str, x: str, width: int, out: int) -> str:
    x = g.linear(f"{scope}/fc1", x, width, width)
    act = f"{scope}/act"
    cube = g.op(act, "Mul", x, g.op(act, "Mul", x, x))
    inner = g.op(act, "Add", x, g.op(act, "Mul", 0.044715, cube))
    tanh = g.op(act, "Tanh", g.op(act, "Mul", math.sqrt(2 / math.pi), inner))
    x = g.op(act, "Mul", 0.5, g.op(act, "Mul", x, g.op(act, "Add", 1.0, tanh)))
    return g.linear(f"{scope}/fc2", x, width, out)
