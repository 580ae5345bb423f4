"""Small ONNX models, written in ONNX's own text syntax."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def save(path, text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    onnx.save(model, path)
    return Path(path)


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


MLP_WEIGHTS = {
    "w1": normal(64, 128, seed=1, scale=0.125),
    "b1": normal(128, seed=2, scale=0.1),
    "w2": normal(128, 32, seed=3, scale=0.09),
    "b2": normal(32, seed=4, scale=0.1),
}


def mlp(path="mlp.onnx", rows="8", opset=17):
    text = f"""mlp (float[1, {rows}, 64] x) => (float[1, {rows}, 32] y) {{
        a = MatMul(x, w1)
        b = Add(a, b1)
        c = Relu(b)
        d = MatMul(c, w2)
        y = Add(d, b2)
    }}"""
    return save(path, text, opset, **MLP_WEIGHTS)


def mlp_with_external_data():
    onnx.save(onnx.load(mlp()), "split.onnx", save_as_external_data=True, location="split.data")
    return Path("split.onnx"), Path("split.data")


def chain(path, layers, size=256):
    """Save a model whose time is in proportion to its layers."""
    steps = "\n".join(f"m{i} = MatMul(h{i}, w)\nh{i + 1} = Tanh(m{i})" for i in range(layers))
    text = f"chain (float[{size}, {size}] h0) => (float[{size}, {size}] y) {{ {steps}\n"
    text += f"y = Neg(h{layers}) }}"
    return save(path, text, w=normal(size, size, scale=size**-0.5))


def overflowing(path="overflowing.onnx"):
    """Save a model in which /square and what follows it are beyond fp16, but not the output."""
    text = """m (float[1, 8, 64] x) => (float[1, 8, 128] y) {
        wide = MatMul(x, w1)
        large = Mul(wide, gain)
        square = Mul(large, large)
        sum = Add(square, square)
        root = Sqrt(sum)
        y = Div(root, gain)
    }"""
    return save(path, text, w1=MLP_WEIGHTS["w1"], gain=np.array(300, np.float32))


def mlp_in_numpy(x):
    w = MLP_WEIGHTS
    return np.maximum(x.astype(np.float64) @ w["w1"] + w["b1"], 0) @ w["w2"] + w["b2"]


def cnn(path="cnn.onnx", opset=17):
    text = """cnn (float[1, 16, 16, 16] x) => (float[1, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1)
        b = BatchNormalization(a, gain, shift, shift, gain)
        c = Relu(b)
        d = Conv<pads = [1, 1, 1, 1], group = 32>(c, w2, shift)
        e = Add(d, c)
        f = GlobalAveragePool(e)
        g = Flatten(f)
        y = Gemm<transB = 1>(g, w3)
    }"""
    weights = {
        "w1": normal(32, 16, 3, 3, seed=1, scale=0.08),
        "w2": normal(32, 1, 3, 3, seed=2, scale=0.3),
        "w3": normal(10, 32, seed=3, scale=0.2),
        "gain": 1 + normal(32, seed=4, scale=0.1),
        "shift": normal(32, seed=5, scale=0.1),
    }
    return save(path, text, opset, **weights)


def inverted_residual(path="inverted_residual.onnx"):
    """Make a MobileNet's stem and block, in which some convolutions read negative values."""
    text = """block (float[1, 3, 16, 16] x) => (float[1, 10] y) {
        a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, stem, wide)   b = Relu(a)
        c = Conv(b, squeeze, narrow)
        d = Conv(c, expand, wide)   e = Clip(d, zero, six)
        f = Conv<pads = [1, 1, 1, 1], group = 32>(e, depthwise, wide)   g = Clip(f, zero, six)
        h = Conv(g, project, narrow)   i = Add(h, c)
        j = Conv(i, head)   k = Relu(j)
        l = GlobalAveragePool(k)   m = Flatten(l)   y = Gemm<transB = 1>(m, classes)
    }"""
    shapes = {
        "stem": (32, 3, 3, 3),
        "squeeze": (24, 32, 1, 1),
        "expand": (32, 24, 1, 1),
        "depthwise": (32, 1, 3, 3),
        "project": (24, 32, 1, 1),
        "head": (32, 24, 1, 1),
        "classes": (10, 32),
        "wide": (32,),
        "narrow": (24,),
    }
    weights = {n: normal(*s, seed=i, scale=0.2) for i, (n, s) in enumerate(shapes.items())}
    return save(path, text, zero=np.float32(0), six=np.float32(6), **weights)


def embedding(path="embedding.onnx"):
    text = """embedding (int64[1, seq] ids, int64[1, seq] attention_mask) => (float[1, seq, 8] y) {
        rows = Gather(table, ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, last)
        masked = Mul(rows, column)
        y = MatMul(masked, w)
    }"""
    return save(path, text, table=normal(50, 8), w=normal(8, 8), last=np.array([2]))


def samples(folder, **columns):
    """Write one .npz file for each index into the columns."""
    Path(folder).mkdir()
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        np.savez(Path(folder, f"{index}.npz"), **dict(zip(columns, values, strict=True)))


WORKLOADS = {
    "builtin:vae-decoder?width=128&depth=1": ["side=4"],
    "builtin:text-encoder?width=128&depth=1&vocab=99": ["seq=8"],
    "builtin:text-encoder?width=128&depth=1&vocab=99&layout=ane": ["seq=8"],
    "builtin:action-dit-1b?width=128&depth=2&heads=2&image_tokens=9": [],
}
"""Every built-in graph with one output, at a small size, with the dimensions to run it at."""


def sqnr_db(output, truth):
    noise = np.sum((np.asarray(output, np.float64) - truth) ** 2)
    return 10 * np.log10(np.sum(np.square(truth, dtype=np.float64)) / max(noise, 1e-300))


def mlp_sqnr_db(row):
    """Compare a row's saved outputs with those of NumPy."""
    with np.load(row.outputs_file) as saved:
        return sqnr_db(saved["y"], mlp_in_numpy(saved["x"]))
