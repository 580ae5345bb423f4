"""Small models that feed one another, and what a plain script makes of them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

TIMESTEPS = [3, 2, 1]
ENCODE = '[[stage]]\nname = "encode"\nmodel = "encode.onnx"\n'
DENOISE = f"""[[stage]]
name = "denoise"
model = "denoise.onnx"
repeat = 3
feed = {{ cond = "encode.hidden", x = "denoise.x_next" }}
schedule = {{ t = {TIMESTEPS} }}
"""
DECODE = '[[stage]]\nname = "decode"\nmodel = "decode.onnx"\nfeed = { z = "denoise.x_next" }\n'
PIPELINE = ENCODE + DENOISE + DECODE


def save(name, signature, body, **weights):
    """Write a model in ONNX's text syntax. `weights` gives the shapes of its random tensors."""
    header = '<ir_version: 9, opset_import: ["": 18]>'
    model = parser.parse_model(f"{header} main {signature} {{ {body} }}")
    rng = np.random.default_rng(len(name))
    for weight, shape in weights.items():
        values = rng.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(numpy_helper.from_array(values, weight))
    onnx.save(model, f"{name}.onnx")
    return Path(f"{name}.onnx")


def write():
    save(
        "encode",
        "(float[1, seq, 8] prompt) => (float[1, seq, 16] hidden)",
        "hidden = MatMul(prompt, w)",
        w=(8, 16),
    )
    save(
        "denoise",
        """(float[b, rows, 16] x, float[b, rows, 16] cond, int64[b] t)
        => (float[b, rows, 16] x_next)""",
        """a = MatMul(x, w) c = Add(a, cond) h = Tanh(c)
        f = Cast<to = 1>(t) d = Mul(h, f) x_next = Sub(x, d)""",
        w=(16, 16),
    )
    save("decode", "(float[1, n, 16] z) => (float[1, n, 4] y)", "y = MatMul(z, w)", w=(16, 4))


def call(name, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(f"{name}.onnx", options).run(None, inputs)


def by_script(prompt, x):
    """Return the latent after each repeat, and the last stage's output."""
    (cond,), latents = call("encode", prompt=prompt), []
    for t in TIMESTEPS:
        (x,) = call("denoise", x=x, cond=cond, t=np.array([t]))
        latents.append(x)
    return latents, call("decode", z=x)[0]
