"""The built-in models agree with NumPy code written from their published architectures."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from scipy.signal import correlate
from scipy.special import erf, expit, softmax

from backbench.models import builtin
from small_models import normal


def run(source, inputs):
    builtin.build(source).save(Path("model.onnx"))
    stored = {t.name: numpy_helper.to_array(t) for t in onnx.load("model.onnx").graph.initializer}
    weights = {name: values.astype(np.float64) for name, values in stored.items()}
    return ort.InferenceSession("model.onnx").run(None, inputs)[0], weights


def linear(w, scope, x):
    return x @ w[f"{scope}/weight"] + w.get(f"{scope}/bias", 0)


def attend(q, k, v, heads, offsets=0, norms=(lambda x: x,) * 2):
    q, k, v = (x.reshape(len(x), heads, -1).swapaxes(0, 1) for x in (q, k, v))
    scores = norms[0](q) @ norms[1](k).swapaxes(1, 2) / np.sqrt(q.shape[-1]) + offsets
    return (softmax(scores, -1) @ v).swapaxes(0, 1).reshape(q.shape[1], -1)


@pytest.mark.parametrize(
    ("source", "dims", "parameters", "gmacs"),
    [
        ("vae-decoder", ["side=64"], 49_490_199, 1257.3),
        ("text-encoder", ["seq=256"], pytest.approx(137e6, abs=0.5e6), 30.2),
        ("text-encoder?layout=ane", ["seq=256"], pytest.approx(137e6, abs=0.5e6), 30.2),
        ("action-dit-170m", [], pytest.approx(156e6, abs=1e6), 77.5),
        ("action-dit-1b", [], pytest.approx(1.20e9, abs=0.005e9), 602.0),
    ],
)
def test_a_model_has_its_published_size(plan, source, dims, parameters, gmacs):
    case = plan(f"model = 'builtin:{source}'", dims=dims, precisions=["fp32"]).cases[0]
    weights = case.model.outline.graph.initializer
    assert sum(math.prod(tensor.dims) for tensor in weights) == parameters
    assert round(case.model.analyse(case.point.shapes).macs / 1e9, 1) == gmacs


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("vae-decoder", {"Conv": 36, "InstanceNormalization": 30, "Sigmoid": 29}),
        ("text-encoder?layout=ane", {"Conv": 468, "Softmax": 144}),
        ("action-dit-1b", {"MatMul": 310, "Softmax": 56, "Gemm": 4}),
    ],
)
def test_a_model_has_its_published_operators(source, counts):
    ops = [node.op_type for node in builtin.build(f"builtin:{source}").outline().graph.node]
    assert {op: ops.count(op) for op in counts} == counts


@pytest.mark.runtime
def test_the_vae_decoder_agrees_with_numpy():
    latents = normal(1, 4, 2, 3)
    image, w = run("builtin:vae-decoder?width=128&depth=1", {"latents": latents})

    def conv(scope, x):
        kernels = w[f"{scope}/weight"]
        padded = np.pad(x, [(0, 0), *[(kernels.shape[-1] // 2,) * 2] * 2])
        planes = [correlate(padded, kernel, "valid", "direct")[0] for kernel in kernels]
        return np.stack(planes) + w[f"{scope}/bias"][:, None, None]

    def norm(scope, x):
        groups = x.reshape(32, -1)
        unit = (groups - groups.mean(1, keepdims=True)) / np.sqrt(
            groups.var(1, keepdims=True) + 1e-6
        )
        return unit.reshape(x.shape) * w[f"{scope}/weight"] + w[f"{scope}/bias"]

    def residual(scope, x):
        y = x
        for half in "12":
            y = norm(f"{scope}/norm{half}", y)
            y = conv(f"{scope}/conv{half}", y * expit(y))
        return y + (x if len(x) == len(y) else conv(f"{scope}/conv_shortcut", x))

    x = residual("/mid_block/resnets.0", conv("/conv_in", conv("/post_quant_conv", latents[0])))
    scope = "/mid_block/attentions.0"
    tokens = norm(f"{scope}/group_norm", x).reshape(128, -1).T
    mixed = attend(*(linear(w, f"{scope}/to_{part}", tokens) for part in "qkv"), heads=1)
    x = residual("/mid_block/resnets.1", x + linear(w, f"{scope}/to_out", mixed).T.reshape(x.shape))
    for stage in range(4):
        x = residual(f"/up_blocks.{stage}/resnets.0", x)
        if stage < 3:
            x = conv(f"/up_blocks.{stage}/upsamplers.0/conv", x.repeat(2, 1).repeat(2, 2))
    x = norm("/conv_norm_out", x)
    np.testing.assert_allclose(image[0], conv("/conv_out", x * expit(x)), atol=2e-4)


@pytest.mark.runtime
def test_the_text_encoder_agrees_with_numpy_in_both_layouts():
    ids, mask = np.array([[5, 9, 0, 31, 7, 7]], np.int32), np.array([[1, 1, 1, 1, 0, 0]], np.int32)
    source, inputs = (
        "builtin:text-encoder?depth=1&vocab=32",
        {"input_ids": ids, "attention_mask": mask},
    )
    embedding, w = run(source, inputs)

    def norm(scope, x):
        unit = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return unit * w[f"{scope}/weight"] + w[f"{scope}/bias"]

    slopes = 2.0 ** -np.array([1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5])
    distance = abs(np.arange(6) - np.arange(6)[:, None])
    offsets = np.where(mask, 0, -np.inf) - slopes[:, None, None] * distance
    x = norm("/embeddings/norm", w["/embeddings/words"][ids[0]] + w["/embeddings/token_types"][0])
    mixed = attend(*(linear(w, f"/layers.0/mixer/{part}", x) for part in "qkv"), 12, offsets)
    x = norm("/layers.0/norm1", x + linear(w, "/layers.0/mixer/out", mixed))
    first, second = np.split(linear(w, "/layers.0/mlp/up", x), 2, axis=1)
    gated = first * (1 + erf(first / np.sqrt(2))) / 2 * second
    mean = norm("/layers.0/norm2", x + linear(w, "/layers.0/mlp/down", gated))[:4].mean(0)
    for output in embedding, run(f"{source}&layout=ane", inputs)[0]:
        np.testing.assert_allclose(output[0], mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.runtime
def test_the_action_dit_agrees_with_numpy():
    inputs = {
        "x": normal(1, 65, 32, seed=1),
        "freq": np.array([25], np.int32),
        "t": np.array([731], np.int32),
        "lang_c": normal(1, 64, 32, seed=2),
        "img_c": normal(1, 10, 32, seed=3),
        "lang_mask": normal(1, 64, seed=4),
    }
    actions, w = run("builtin:action-dit-1b?width=32&depth=2&heads=4&image_tokens=10", inputs)

    def embed(scope, value):
        angles = value * np.exp(-np.log(10_000) * np.arange(128) / 128)
        y = linear(w, f"{scope}/mlp/mlp.0", np.concatenate([np.cos(angles), np.sin(angles)]))
        return linear(w, f"{scope}/mlp/mlp.2", y * expit(y))

    def norm(scope):
        return lambda x: x / np.sqrt(x.var(-1, ddof=1, keepdims=True) + 1e-6) * w[f"{scope}/weight"]

    def attention(scope, q, k, v, offsets=0):
        norms = norm(f"{scope}/q_norm"), norm(f"{scope}/k_norm")
        return linear(w, f"{scope}/proj", attend(q, k, v, 4, offsets, norms))

    def feed_forward(scope, x):
        y = linear(w, f"{scope}/fc1", x)
        y = y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
        return linear(w, f"{scope}/fc2", y)

    x = np.vstack([embed("/t_embedder", 731), embed("/freq_embedder", 25), inputs["x"][0]])
    x += w["x_pos_embed"][0]
    conditions = [
        ((inputs["lang_c"] + w["lang_cond_pos_embed"])[0], inputs["lang_mask"]),
        ((inputs["img_c"] + w["img_cond_pos_embed"])[0], 0),
    ]
    for index, (condition, offsets) in enumerate(conditions):
        block = f"/blocks.{index}"
        qkv = linear(w, f"{block}/attn/qkv", norm(f"{block}/norm1")(x))
        x = x + attention(f"{block}/attn", *np.split(qkv, 3, axis=1))
        q = linear(w, f"{block}/cross_attn/q", norm(f"{block}/norm2")(x))
        k, v = np.split(linear(w, f"{block}/cross_attn/kv", condition), 2, axis=1)
        x = x + attention(f"{block}/cross_attn", q, k, v, offsets)
        x = x + feed_forward(f"{block}/ffn", norm(f"{block}/norm3")(x))
    expected = feed_forward("/final_layer/ffn_final", norm("/final_layer/norm_final")(x))[-64:]
    np.testing.assert_allclose(actions[0], expected, atol=2e-4)
