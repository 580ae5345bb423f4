"""The tiny decoders of `decoders.py` as IRs, in the forms that optimum-intel exports.

They compute the same logits, so `decoders.logits` and `decoders.greedy` are their answers too.
"""

import numpy as np
import openvino as ov
import openvino.opset13 as ops

import decoders
from decoders import _WEIGHTS, HEAD_SIZE, HEADS, LAYERS, WIDTH
from stateful_models import _input, _variable

FORMS = {"stateful": "plain", "explicit": "plain", "encoder_stateful": "encoder_split"}
"""Each form, with the ONNX form that gives the same answers."""
_CACHE_SHAPE = [-1, HEADS, -1, HEAD_SIZE]


def _named(node, name):
    node.output(0).set_names({name})
    return ops.result(node)


def _size(tensor, axis):
    return ops.gather(ops.shape_of(tensor), axis, 0)


def _count(start, end):
    return ops.range(start, end, 1, "i64")


def _product(x, weight):
    return ops.matmul(x, _WEIGHTS[weight], False, False)


def _by_head(x, weight):
    split = ops.reshape(_product(x, weight), [0, 0, HEADS, HEAD_SIZE], True)
    return ops.transpose(split, [0, 2, 1, 3])


def _decoder(form):
    has_encoder, is_stateful = form == "encoder_stateful", form != "explicit"
    ids = _input("input_ids", [-1, -1], np.int64)
    mask = _input("encoder_" * has_encoder + "attention_mask", [-1, -1], np.int64)
    beam = _input("beam_idx", [-1], np.int32)
    states = _input("encoder_hidden_states", [-1, -1, WIDTH])
    inputs, results, writes = [ids, mask] + [beam] * is_stateful + [states] * has_encoder, [], []
    empty = ops.concat([_size(ids, [0]), ops.constant(np.array([HEADS, 0, HEAD_SIZE]))], 0)

    def read(name):
        if not is_stateful:
            inputs.append(past := _input(f"past_key_values.{name}", _CACHE_SHAPE))
            return past, lambda longer: results.append(_named(longer, f"present.{name}"))
        variable = _variable(f"past_key_values.{name}present.{name}", _CACHE_SHAPE)
        past = ops.read_value(ops.broadcast(ops.constant(np.float32(0)), empty), variable)
        return ops.gather(past, beam, 0), lambda longer: writes.append(ops.assign(longer, variable))

    def grown(x, layer, part):
        past, write = caches[f"{layer}.{part}"]
        write(longer := ops.concat([past, _by_head(x, f"self_{part[0]}{layer}")], 2))
        return longer

    def of_encoder(weight):
        variable = _variable(weight, _CACHE_SHAPE)
        writes.append(
            ops.assign(kept := ops.read_value(_by_head(states, weight), variable), variable)
        )
        return kept

    def attend(x, kind, layer, held, offsets):
        query = _by_head(x, f"{kind}_q{layer}")
        mixed = ops.scaled_dot_product_attention(query, *held, offsets)
        flat = ops.reshape(ops.transpose(mixed, [0, 2, 1, 3]), [0, 0, WIDTH], True)
        return ops.add(x, ops.tanh(_product(flat, f"{kind}_o{layer}")))

    def offsets_of(seen):
        return ops.select(seen, np.float32(0), np.float32(-1e4))

    names = (f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value"))
    caches = {name: read(name) for name in names}
    past = _size(caches["0.key"][0], 2)
    total = ops.add(past, _size(ids, 1))
    places = _count(past, total)
    causal = ops.less_equal(_count(0, total), ops.unsqueeze(places, [0, 1, 3]))
    real = ops.convert(ops.unsqueeze(mask, [1, 2]), "boolean")
    own = offsets_of(causal if has_encoder else ops.logical_and(causal, real))
    x = ops.add(ops.gather(_WEIGHTS["words"], ids, 0), ops.gather(_WEIGHTS["places"], places, 0))
    for layer in range(LAYERS):
        x = attend(x, "self", layer, [grown(x, layer, part) for part in ("key", "value")], own)
        if has_encoder:
            held = [of_encoder(f"cross_{part}{layer}") for part in "kv"]
            x = attend(x, "cross", layer, held, offsets_of(real))
    return ov.Model([_named(_product(x, "head"), "logits"), *results], writes, inputs)


def write(folder, form):
    """Save a decoder and its config.json under optimum-intel's names, and return the folder."""
    decoders.write(folder, FORMS[form])
    models = {"model": _decoder(form)}
    if form == "encoder_stateful":
        encoder = ov.Core().read_model(folder / "encoder_model.onnx")
        models = {"encoder_model": encoder, "decoder_model": models["model"]}
    for name, model in models.items():
        ov.save_model(model, folder / f"openvino_{name}.xml", compress_to_fp16=False)
    for path in folder.glob("*.onnx"):
        path.unlink()
    return folder
