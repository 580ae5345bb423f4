"""Small OpenVINO IRs that keep state, and what NumPy says their first call gives."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from small_models import normal

WIDTH, HEADS, WORDS = 64, 2, 50
WEIGHT = normal(WIDTH, WIDTH, seed=1, scale=0.125)
TABLE = normal(WORDS, WIDTH, seed=2)
PROJECTIONS = [normal(WIDTH, WIDTH, seed=seed, scale=0.125) for seed in (3, 4, 5)]


def _input(name, shape, dtype=np.float32):
    parameter = ops.parameter(shape, dtype, name=name)
    parameter.output(0).set_names({name})
    return parameter


def _variable(name, shape):
    info = ov.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape(shape), ov.Type.f32, name
    return ov.op.util.Variable(info)


def _save(path, y, writes, inputs):
    y.output(0).set_names({"y"})
    ov.save_model(ov.Model([ops.result(y)], writes, inputs), path, compress_to_fp16=False)
    return path


def recurrent(path="recurrent.xml", start="ones"):
    """Save a cell whose state has a fixed size."""
    x, hidden = _input("x", [4, WIDTH]), _variable("hidden", [4, WIDTH])
    initial = {
        "ones": ops.constant(np.ones((4, WIDTH), np.float32)),
        "zeros": ops.broadcast(ops.constant(np.float32(0)), ops.shape_of(x)),
        "the input": x,
    }
    before = ops.read_value(initial[start], hidden) if start in initial else ops.read_value(hidden)
    after = ops.add(before, x)
    return _save(path, ops.matmul(after, WEIGHT, False, False), [ops.assign(after, hidden)], [x])


def first_of_recurrent(x, before=1):
    return (before + x) @ WEIGHT


def decoder(path="decoder.xml", beam="beam_idx"):
    """Save one attention layer with a key/value cache, laid out as optimum-intel exports it."""
    ids, beams = _input("input_ids", [-1, -1], np.int64), _input(beam, [-1], np.int32)
    hidden, size = ops.gather(ops.constant(TABLE), ids, 0), WIDTH // HEADS

    def heads(weight):
        split = ops.reshape(ops.matmul(hidden, weight, False, False), [0, 0, HEADS, size], True)
        return ops.transpose(split, [0, 2, 1, 3])

    query, *new = map(heads, PROJECTIONS)
    batch = ops.gather(ops.shape_of(ids), [0], 0)
    empty = ops.concat([batch, ops.constant(np.array([HEADS, 0, size]))], 0)
    cached, writes = [], []
    for name, step in zip(("key", "value"), new, strict=True):
        variable = _variable(f"past_key_values.0.{name}", [-1, HEADS, -1, size])
        past = ops.read_value(ops.broadcast(ops.constant(np.float32(0)), empty), variable)
        cached.append(ops.concat([ops.gather(past, beams, 0), step], 2))
        writes.append(ops.assign(cached[-1], variable))
    attended = ops.scaled_dot_product_attention(query, *cached)
    merged = ops.reshape(ops.transpose(attended, [0, 2, 1, 3]), [0, 0, WIDTH], True)
    return _save(path, ops.matmul(merged, WEIGHT, False, False), writes, [ids, beams])


def first_of_decoder(ids):
    hidden = TABLE[ids].astype(np.float64)
    query, key, value = (
        (hidden @ weight).reshape(*ids.shape, HEADS, -1).swapaxes(1, 2) for weight in PROJECTIONS
    )
    scores = np.exp(query @ key.swapaxes(2, 3) / np.sqrt(WIDTH // HEADS))
    attended = scores / scores.sum(-1, keepdims=True) @ value
    return attended.swapaxes(1, 2).reshape(hidden.shape) @ WEIGHT
