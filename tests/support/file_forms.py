"""One matrix product, in the files that a publisher would offer of it."""

from pathlib import Path

import numpy as np

from small_models import normal, save

WEIGHTS = normal(64, 64)
STEP = np.float32(0.25)
IN_INT8 = np.round(WEIGHTS / STEP).astype(np.int8)


def product(path="model.onnx"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save(path, "g (float[rows, 64] x) => (float[rows, 64] y) { y = MatMul(x, w) }", w=WEIGHTS)


def forms():
    """Write it in fp32, in fp16 with fp16 inputs and another axis name, and with int8 weights."""
    product()
    text = "g (float16[n, 64] x) => (float16[n, 64] y) { y = MatMul(x, w) }"
    save("model_fp16.onnx", text, w=WEIGHTS.astype(np.float16))
    body = "w = DequantizeLinear(q, step)  y = MatMul(x, w)"
    text = f"g (float[rows, 64] x) => (float[rows, 64] y) {{ {body} }}"
    save("model_int8.onnx", text, q=IN_INT8, step=np.array(STEP))
    return ["model.onnx", "model_fp16.onnx", "model_int8.onnx"]
