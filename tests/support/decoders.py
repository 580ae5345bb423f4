"""Tiny decoders in the forms that optimum exports, and their answers, worked out in NumPy.

`write(folder, form)` saves one. The NumPy answers keep no cache: they go through the whole text.
"""

import json

import numpy as np
import onnx
from onnx import numpy_helper, parser

from backbench.models import builtin

VOCAB, CONTEXT, START_TOKEN = 50, 64, 3
LAYERS, HEADS, HEAD_SIZE = 2, 2, 16
WIDTH = HEADS * HEAD_SIZE
DECODER_ONLY = ("plain", "merged", "split", "logits_to_keep")
WITH_ENCODER = ("encoder_merged", "encoder_split")
FORMS = (*DECODER_ONLY, *WITH_ENCODER)
"""The forms that have a cache. `write` also takes "no_cache"."""
BUILTIN = "builtin:decoder?width=64&depth=2&heads=4&kv_heads=2&vocab=128&context=64"

_random = np.random.default_rng(0)
_SQUARE = [f"{a}_{p}{n}" for n in range(LAYERS) for a in ("self", "cross") for p in "qkvo"]
_WEIGHTS = {name: _random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for name in [*_SQUARE, "encode"]}
_WEIGHTS["words"] = _random.normal(0, 1, (VOCAB, WIDTH))
_WEIGHTS["places"] = _random.normal(0, 1, (CONTEXT, WIDTH))
_WEIGHTS["head"] = _random.normal(0, WIDTH**-0.5, (WIDTH, VOCAB))
_WEIGHTS = {name: values.astype(np.float32) for name, values in _WEIGHTS.items()}
_CONSTANTS = {
    "zero": 0,
    "one": 1,
    "two": 2,
    "axis0": [0],
    "axis1": [1],
    "axes12": [1, 2],
    "end": [2**31],
    "by_head": [0, 0, HEADS, HEAD_SIZE],
    "joined": [0, 0, WIDTH],
    "shown": np.float32(0),
    "hidden": np.float32(-1e4),
    "scale": np.float32(HEAD_SIZE**-0.5),
    "nothing": np.zeros((0, HEADS, 1, HEAD_SIZE), np.float32),
}


def _attend(q, k, v, is_causal):
    """Attend with [heads, tokens, size] tensors, and join the heads."""
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    if is_causal:
        scores = np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return np.concatenate(shares / shares.sum(-1, keepdims=True) @ v, axis=-1)


def _by_head(x, size):
    return x.reshape(len(x), -1, size).transpose(1, 0, 2)


def logits(tokens, encoder_tokens=None):
    """Give the [tokens, VOCAB] logits of every form."""

    def embed(ids):
        return _WEIGHTS["words"][np.asarray(ids)].astype(float) + _WEIGHTS["places"][: len(ids)]

    def attend(x, memory, kind, layer):
        q, k, v, o = (_WEIGHTS[f"{kind}_{part}{layer}"] for part in "qkvo")
        heads = (_by_head(y, HEAD_SIZE) for y in (x @ q, memory @ k, memory @ v))
        return x + np.tanh(_attend(*heads, is_causal=kind == "self") @ o)

    x = embed(tokens)
    for layer in range(LAYERS):
        x = attend(x, x, "self", layer)
        if encoder_tokens is not None:
            x = attend(x, embed(encoder_tokens) @ _WEIGHTS["encode"], "cross", layer)
    return x @ _WEIGHTS["head"]


def builtin_logits(tokens, source=BUILTIN):
    """Give the [tokens, vocab] logits of a built-in decoder, by Llama's equations."""
    builder = builtin.build(source)
    weights = {name: one.values().astype(float) for name, one in builder._weights.items()}
    cache = next(port for port in builder.outline().graph.input if "past" in port.name)
    size = cache.type.tensor_type.shape.dim[3].dim_value
    turns = np.exp(1j * np.outer(range(len(tokens)), 1e4 ** (-np.arange(0, size, 2) / size)))

    def rotate(x):
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}/weight"]

    x = weights["/model/embed_tokens/weight"][np.asarray(tokens)]
    for layer in range(sum("q_proj" in name for name in weights)):
        scope = f"/model/layers.{layer}"
        w = {name.split("/")[-2]: one for name, one in weights.items() if f"{scope}/" in name}
        y = norm(x, f"{scope}/input_layernorm")
        q, k, v = (_by_head(y @ w[f"{part}_proj"], size) for part in "qkv")
        k, v = (np.repeat(one, len(q) // len(one), axis=0) for one in (rotate(k), v))
        x = x + _attend(rotate(q), k, v, is_causal=True) @ w["o_proj"]
        y = norm(x, f"{scope}/post_attention_layernorm")
        gate = y @ w["gate_proj"]
        x = x + (gate / (1 + np.exp(-gate)) * (y @ w["up_proj"])) @ w["down_proj"]
    return norm(x, "/model/norm") @ weights["/lm_head/weight"]


def greedy(form, prompt, new_tokens):
    """Give the new tokens alone. `form` is one of FORMS, or the name of a built-in decoder."""
    prompt = np.ravel(prompt).tolist()
    text = [START_TOKEN] if form in WITH_ENCODER else prompt
    for _ in range(new_tokens):
        if form.startswith("builtin:"):
            scores = builtin_logits(text, form)
        else:
            scores = logits(text, prompt if form in WITH_ENCODER else None)
        text = [*text, int(scores[-1].argmax())]
    return text[-new_tokens:]


def _caches(has_encoder, kinds=("decoder", "encoder")):
    middles = [f".{kind}" for kind in kinds] if has_encoder else [""]
    return [f"{n}{m}.{part}" for n in range(LAYERS) for m in middles for part in ("key", "value")]


def _cache_ports(prefix, names, length):
    return [
        f"float[batch_size, {HEADS}, {'encoder_sequence_length' if 'enc' in name else length}, "
        f'{HEAD_SIZE}] "{prefix}.{name}"'
        for name in names
    ]


def _step(has_encoder, has_past, has_positions=False, end=""):
    """Write a decoder's nodes. Its outputs' names have the suffix `end`."""
    own = ".decoder" if has_encoder else ""
    past = f'Shape("past_key_values.0{own}.key")'
    text = f"past_shape = {past} past = Gather(past_shape, two)" if has_past else ""
    text += f"""
        {"" if has_past else "past = Identity(zero)"}
        ids_shape = Shape(input_ids)   new = Gather(ids_shape, one)   total = Add(past, new)
        queries = Range(past, total, one)   column = Unsqueeze(queries, axis1)
        keys = Range(zero, total, one)   causal = LessOrEqual(keys, column)
        mask = Unsqueeze({"encoder_" * has_encoder}attention_mask, axes12)
        real = Cast<to = 9>(mask)
        seen = {"Identity(causal)" if has_encoder else "And(causal, real)"}
        self_offsets = Where(seen, shown, hidden)
        {"cross_offsets = Where(real, shown, hidden)" * has_encoder}
        word = Gather(words, input_ids)
        place = Gather(places, {"position_ids" if has_positions else "queries"})
        x = Add(word, place)"""

    def project(name, x):
        return f"""
            {name}_flat = MatMul({x}, {name})   {name}_cut = Reshape({name}_flat, by_head)
            {name}_new = Transpose<perm = [0, 2, 1, 3]>({name}_cut)"""

    x = "x"
    for n in range(LAYERS):
        for kind in ("self", "cross")[: 1 + has_encoder]:
            s, held = f"{kind}{n}", {}
            text += project(f"{kind}_q{n}", x)
            for part in ("key", "value"):
                name = f"{n}{own if kind == 'self' else '.encoder'}.{part}"
                weight, before = f"{kind}_{part[0]}{n}", f'"past_key_values.{name}"'
                if kind == "cross" and has_past:
                    held[part] = before
                    text += f' "present.{name}{end}" = Identity(nothing)' if end else ""
                    continue
                held[part] = f'"present.{name}{end}"'
                text += project(weight, x if kind == "self" else "encoder_hidden_states")
                joins = f"Concat<axis = 2>({before}, " if has_past else "Identity("
                text += f" {held[part]} = {joins}{weight}_new)"
            text += f"""
                {s}_kt = Transpose<perm = [0, 1, 3, 2]>({held["key"]})
                {s}_dots = MatMul({kind}_q{n}_new, {s}_kt)   {s}_scaled = Mul({s}_dots, scale)
                {s}_scores = Add({s}_scaled, {kind}_offsets)   {s}_shares = Softmax({s}_scores)
                {s}_mixed = MatMul({s}_shares, {held["value"]})
                {s}_back = Transpose<perm = [0, 2, 1, 3]>({s}_mixed)
                {s}_flat = Reshape({s}_back, joined)   {s}_out = MatMul({s}_flat, {kind}_o{n})
                {s}_act = Tanh({s}_out)   {s}_x = Add({x}, {s}_act)"""
            x = f"{s}_x"
    return f"{text} last = Identity({x}) "


def _save(path, inputs, outputs, nodes):
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = parser.parse_model(
        f"{header} g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{{nodes}}}"
    )
    graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute)]
    nodes = [node for graph in graphs for node in graph.node]
    for index, node in enumerate(nodes):
        node.name = f"/{node.output[0]}/{node.op_type}_{index}"
    used = {name for node in nodes for name in node.input}
    for name, values in (_WEIGHTS | _CONSTANTS).items():
        if name in used:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    onnx.checker.check_model(model)
    onnx.save(model, path)


def _save_decoder(path, has_encoder, form):
    """Save one file. Its `form` is "first", "with_past", or a form of one file."""
    has_past, has_positions = form not in ("first", "no_cache"), form in ("plain", "logits_to_keep")
    inputs = ["int64[batch_size, sequence_length] input_ids"]
    if has_encoder:
        inputs.append("int64[batch_size, encoder_sequence_length] encoder_attention_mask")
        if form != "with_past":
            inputs.append(
                f"float[batch_size, encoder_sequence_length, {WIDTH}] encoder_hidden_states"
            )
    else:
        inputs.append("int64[batch_size, total_sequence_length] attention_mask")
    if has_positions:
        inputs.append("int64[batch_size, sequence_length] position_ids")
    if has_past:
        inputs += _cache_ports("past_key_values", _caches(has_encoder), "past_sequence_length")
    given = _caches(has_encoder, ["decoder"]) if form == "with_past" else _caches(has_encoder)
    given = [] if form == "no_cache" else given
    rows = "kept" if form == "logits_to_keep" else "sequence_length"
    outputs = [f"float[batch_size, {rows}, {VOCAB}] logits"]
    outputs += _cache_ports("present", given, "total_sequence_length")
    nodes = _step(has_encoder, has_past, has_positions)
    if form == "merged":
        inputs.append("bool[1] use_cache_branch")

        def branch(name, has_past):
            ports = ", ".join(f'float[?, ?, ?, ?] "present.{one}_{name}"' for one in given)
            body = _step(has_encoder, has_past, end=f"_{name}")
            body += f"logits_{name} = MatMul(last, head)"
            ports = f"float[?, ?, ?] logits_{name}, {ports}"
            return f"{name}_branch = {name}_graph () => ({ports}) {{{body}}}"

        results = ", ".join(["logits", *(f'"present.{one}"' for one in given)])
        nodes = f"{results} = If<{branch('then', True)}, {branch('else', False)}>(use_cache_branch)"
    elif form == "logits_to_keep":  # 0 keeps them all, as in transformers
        inputs.append("int64 num_logits_to_keep")
        nodes += """back = Neg(num_logits_to_keep)   start = Unsqueeze(back, axis0)
            tail = Slice(last, start, end, axis1)   logits = MatMul(tail, head)"""
    else:
        nodes += "logits = MatMul(last, head)"
    _save(path, inputs, outputs, nodes)


def _save_encoder(path):
    axes = "batch_size, encoder_sequence_length"
    nodes = """
        shape = Shape(attention_mask)   length = Gather(shape, one)   at = Range(zero, length, one)
        word = Gather(words, input_ids)   place = Gather(places, at)   x = Add(word, place)
        last_hidden_state = MatMul(x, encode)"""
    inputs = [f"int64[{axes}] input_ids", f"int64[{axes}] attention_mask"]
    _save(path, inputs, [f"float[{axes}, {WIDTH}] last_hidden_state"], nodes)


def write(folder, form):
    """Save a decoder and its config.json under optimum's names, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    has_encoder = form in WITH_ENCODER
    config = {"model_type": "tiny", "vocab_size": VOCAB, "max_position_embeddings": CONTEXT}
    if has_encoder:
        config |= {"is_encoder_decoder": True, "decoder_start_token_id": START_TOKEN}
        _save_encoder(folder / "encoder_model.onnx")
    (folder / "config.json").write_text(json.dumps(config))
    if form.endswith("split"):
        _save_decoder(folder / "decoder_model.onnx", has_encoder, "first")
        _save_decoder(folder / "decoder_with_past_model.onnx", has_encoder, "with_past")
    elif form.endswith("merged"):
        _save_decoder(folder / "decoder_model_merged.onnx", has_encoder, "merged")
    else:
        _save_decoder(folder / "model.onnx", has_encoder, form)
    return folder
