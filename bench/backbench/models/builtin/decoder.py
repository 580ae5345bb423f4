"""A small language model with Llama's architecture, and the interface of optimum's export of it."""

from dataclasses import dataclass

from onnx import TensorProto

from backbench.models.builtin.graph import Builder, dense, gain, seeded

_ROTARY_PERIOD = 10_000
_MASKED = -10_000.0  # finite in fp16
_BRANCH_SCALE = 0.5
"""How much a layer adds to the residual stream. With more, rounding errors grow layer by layer."""
_LOGIT_SPREAD = 2.0
_NEW, _PAST = "sequence_length", "past_sequence_length"
_ALL = f"{_PAST} + {_NEW}"


@dataclass(frozen=True)
class _Attention:
    """What the attention of every layer shares."""

    heads: int
    kv_heads: int
    head_size: int
    cos: str
    sin: str
    offsets: str


def build(
    width: int = 512,
    depth: int = 6,
    heads: int = 8,
    kv_heads: int = 2,
    vocab: int = 4096,
    context: int = 1024,
) -> Builder:
    """Build the decoder. Each of the `kv_heads` serves an equal group of the `heads`."""
    if width % (2 * heads) or heads % kv_heads:
        raise ValueError("width must be a multiple of twice heads, and heads of kv_heads")
    g = Builder("decoder")
    g.config = {"model_type": "llama", "vocab_size": vocab, "max_position_embeddings": context}
    ids = g.input("input_ids", TensorProto.INT64, ["batch_size", _NEW])
    mask = g.input("attention_mask", TensorProto.INT64, ["batch_size", _ALL])
    positions = g.input("position_ids", TensorProto.INT64, ["batch_size", _NEW])
    cos, sin = _rotations(g, positions, width // heads)
    shared = _Attention(heads, kv_heads, width // heads, cos, sin, _score_offsets(g, ids, mask))

    table = seeded("/model/embed_tokens/weight", (vocab, width), 1.0)
    x = g.op("/model/embed_tokens", "Gather", table, ids)
    for layer in range(depth):
        scope = f"/model/layers.{layer}"
        y = _rms_norm(g, f"{scope}/input_layernorm", x, width)
        x = g.op(scope, "Add", x, _attention(g, f"{scope}/self_attn", y, layer, shared))
        y = _rms_norm(g, f"{scope}/post_attention_layernorm", x, width)
        x = g.op(scope, "Add", x, _feed_forward(g, f"{scope}/mlp", y, width))
    # A head that shared the random embeddings would always choose the token that it was given.
    _project(g, "/lm_head", _rms_norm(g, "/model/norm", x, width), width, vocab, _LOGIT_SPREAD)
    g.output("logits", ["batch_size", _NEW, vocab], is_first=True)
    return g


def _rotations(g: Builder, positions: str, head_size: int) -> tuple[str, str]:
    """Give the cosines and sines of the rotary positions, as [batch, 1, tokens, head_size]."""
    scope = "/model/rotary_emb"
    rates = [_ROTARY_PERIOD ** (-index / head_size) for index in range(0, head_size, 2)]
    column = g.op(scope, "Unsqueeze", positions, g.ints(scope, 1, 3))
    column = g.op(scope, "Cast", column, to=TensorProto.FLOAT)
    angles = g.op(scope, "Mul", column, g.constant(scope, rates + rates))
    return g.op(scope, "Cos", angles), g.op(scope, "Sin", angles)


def _score_offsets(g: Builder, ids: str, mask: str) -> str:
    """Hide later tokens and padding, as [batch, 1, new tokens, all tokens]."""
    scope = "/model/mask"
    zero, one = g.constant(scope, 0, "int64"), g.constant(scope, 1, "int64")
    new, total = (g.op(scope, "Gather", g.op(scope, "Shape", x), one) for x in (ids, mask))
    queries = g.op(scope, "Range", g.op(scope, "Sub", total, new), total, one)
    queries = g.op(scope, "Unsqueeze", queries, g.ints(scope, 1))
    is_causal = g.op(scope, "LessOrEqual", g.op(scope, "Range", zero, total, one), queries)
    is_real = g.op(scope, "Unsqueeze", mask, g.ints(scope, 1, 2))
    is_real = g.op(scope, "Cast", is_real, to=TensorProto.BOOL)
    return g.op(scope, "Where", g.op(scope, "And", is_causal, is_real), 0.0, _MASKED)


def _rms_norm(g: Builder, scope: str, x: str, width: int) -> str:
    mean_square = g.op(scope, "ReduceMean", g.op(scope, "Pow", x, 2.0), axes=[-1])
    root = g.op(scope, "Sqrt", g.op(scope, "Add", mean_square, 1e-5))
    return g.op(scope, "Mul", g.op(scope, "Div", x, root), gain(scope, width))


def _project(g: Builder, scope: str, x: str, fan_in: int, fan_out: int, scale: float) -> str:
    weight = seeded(f"{scope}/weight", (fan_in, fan_out), scale * fan_in**-0.5)
    return g.op(scope, "MatMul", x, weight)


def _attention(g: Builder, scope: str, x: str, layer: int, shared: _Attention) -> str:
    size, width = shared.head_size, shared.heads * shared.head_size

    def by_head(part: str, heads: int) -> str:
        y = _project(g, f"{scope}/{part}_proj", x, width, heads * size, 1.0)
        return g.transpose(scope, g.reshape(scope, y, 0, 0, heads, size), 0, 2, 1, 3)

    def rotated(y: str) -> str:
        first, second = g.split(scope, y, 2, axis=3)
        turned = g.op(scope, "Concat", g.op(scope, "Neg", second), first, axis=3)
        along, across = g.op(scope, "Mul", y, shared.cos), g.op(scope, "Mul", turned, shared.sin)
        return g.op(scope, "Add", along, across)

    def with_past(part: str, new: str) -> str:
        """Add the new tokens to the cache, and repeat each of its heads for its group."""
        shape: list[int | str] = ["batch_size", shared.kv_heads, _PAST, size]
        past = g.input(f"past_key_values.{layer}.{part}", TensorProto.FLOAT, shape)
        g.op(scope, "Concat", past, new, axis=2)
        g.output(present := f"present.{layer}.{part}", [*shape[:2], _ALL, size])
        groups = g.ints(scope, 1, 1, shared.heads // shared.kv_heads, 1, 1)
        y = g.op(scope, "Expand", g.op(scope, "Unsqueeze", present, g.ints(scope, 2)), groups)
        return g.reshape(scope, y, 0, shared.heads, -1, size)

    q = rotated(by_head("q", shared.heads))
    keys = g.transpose(scope, with_past("key", rotated(by_head("k", shared.kv_heads))), 0, 1, 3, 2)
    v = with_past("value", by_head("v", shared.kv_heads))
    y = g.transpose(scope, g.attend(scope, q, keys, v, size**-0.5, shared.offsets), 0, 2, 1, 3)
    y = g.reshape(scope, y, 0, 0, width)
    return _project(g, f"{scope}/o_proj", y, width, width, _BRANCH_SCALE)


def _feed_forward(g: Builder, scope: str, x: str, width: int) -> str:
    gate, up = (
        g.op(name, "MatMul", x, dense(name, width, 3 * width))
        for name in (f"{scope}/gate_proj", f"{scope}/up_proj")
    )
    y = g.op(scope, "Mul", g.silu(f"{scope}/act_fn", gate), up)
    return _project(g, f"{scope}/down_proj", y, 3 * width, width, _BRANCH_SCALE)
