"""Small ONNX models that take a padding mask."""

import numpy as np

import small_models
from small_models import normal

WIDTH = 8
TABLE = normal(50, WIDTH, seed=1)
TABLE[0] *= 1e-3  # the padding token, which fp16 and int8 serve badly
WEIGHT = normal(WIDTH, WIDTH, seed=2, scale=0.3)


def encoder(path="encoder.onnx", axes="batch, seq", mask="attention_mask", padded=1.0):
    """Save a model that adds `padded` to its states at padded positions, and pools the rest."""
    text = f"""m (int64[{axes}] input_ids, int64[{axes}] {mask})
        => (float[{axes}, {WIDTH}] states, float[?, ?] pooled, float[?, ?, ?] by_channel) {{
        embedded = Gather(table, input_ids)
        product = MatMul(embedded, weight)
        column = Unsqueeze({mask}, last)
        real = Cast<to = 9>(column)
        shifted = Add(product, padded)
        states = Where(real, product, shifted)
        kept = Where(real, product, zero)
        pooled = ReduceSum<keepdims = 0>(kept, one)
        by_channel = Transpose<perm = [0, 2, 1]>(states)
    }}"""
    constants = {"padded": np.float32(padded), "zero": np.float32(0)}
    axis = {"last": np.array([-1]), "one": np.array([1])}
    return small_models.save(path, text, 18, table=TABLE, weight=WEIGHT, **constants, **axis)


def sample(*rows, mask="attention_mask"):
    """Make inputs from rows such as "1100", with the padding token where a row has 0."""
    real = np.array([list(map(int, row)) for row in rows])
    return {"input_ids": real * (1 + np.arange(real.size).reshape(real.shape) % 49), mask: real}
