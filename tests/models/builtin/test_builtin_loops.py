"""The built-in models that are called again and again: the decoder and the denoising steps."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import decoders
from backbench.models import builtin
from small_models import normal

pytestmark = pytest.mark.runtime
SMALL_DIT = "width=32&depth=2&heads=4&image_tokens=10"


def session(source):
    path = Path(builtin.find(source).module, "model.onnx")  # its weights get a file beside it
    path.parent.mkdir()
    builtin.build(source).save(path)
    return ort.InferenceSession(path)


def test_the_decoder_agrees_with_numpy_over_a_prompt_and_its_cached_steps():
    prompt = [5, 9, 1, 22]
    text = np.array([prompt + decoders.greedy(decoders.BUILTIN, prompt, 12)])
    assert len(set(text[0, 4:])) > 8
    decoder, expected = session(decoders.BUILTIN), decoders.builtin_logits(text[0])
    names = [port.name for port in decoder.get_inputs()]
    caches, start = [np.zeros((1, 2, 0, 16), np.float32)] * 4, 0
    for end in range(4, 17):
        inputs = text[:, start:end], np.ones((1, end), np.int64), np.arange(start, end)[None]
        logits, *caches = decoder.run(None, dict(zip(names, [*inputs, *caches], strict=True)))
        np.testing.assert_allclose(logits[0], expected[start:end], atol=1e-4)
        start = end


def test_the_denoiser_keeps_its_scale_and_carries_an_error_on():
    step = session("builtin:denoiser?width=32&text_width=16")

    def denoised(latents, text):
        feed = {
            "timestep": np.array([1000], np.int32),
            "text_embeddings": text / np.linalg.norm(text),
        }
        for _ in range(20):
            assert feed["timestep"] > 0
            latents, feed["timestep"] = step.run(None, feed | {"latents": latents})
            assert 0.5 < latents.std() < 2
        assert feed["timestep"] == 0
        return latents

    noise, text = normal(1, 4, 9, 10), normal(1, 16, seed=1)
    result = denoised(noise, text)
    assert (result - noise).std() > 0.2
    assert (denoised(noise, normal(1, 16, seed=2)) - result).std() > 0.05
    error = 1e-3 * normal(1, 4, 9, 10, seed=3)
    assert 0.5 < (denoised(noise + error, text) - result).std() / error.std() < 3


def test_the_action_loop_moves_towards_what_the_transformer_predicts():
    shared = {
        "freq": np.array([25], np.int32),
        "lang_c": normal(1, 64, 32, seed=2),
        "img_c": normal(1, 10, 32, seed=3),
        "lang_mask": normal(1, 64, seed=4),
    }
    source = f"builtin:action-loop?{SMALL_DIT}"
    weights = {name: one.values() for name, one in builtin.build(source)._weights.items()}
    loop, transformer = session(source), session(f"builtin:action-dit-170m?{SMALL_DIT}")

    def linear(name, x):
        return x @ weights[f"/state_adaptor/{name}/weight"] + weights[f"/state_adaptor/{name}/bias"]

    actions, state, t = normal(1, 64, 128), normal(1, 1, 128, seed=1), np.array([1000], np.int32)
    for after in 800, 600, 400, 200, 0, 0:
        y = linear("fc1", linear("fc0", np.concatenate([state, actions], axis=1)))
        y = y * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3))) / 2
        (predicted,) = transformer.run(None, shared | {"x": linear("fc2", y), "t": t})
        expected = predicted + (actions - predicted) * after / (t + 1)
        actions, t = loop.run(None, shared | {"actions": actions, "state": state, "t": t})
        assert t == after
        np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_the_action_loop_has_every_node_that_a_config_for_the_transformer_names():
    step, loop = (
        {node.name: node.op_type for node in builtin.build(f"builtin:{name}").outline().graph.node}
        for name in ("action-dit-170m", "action-loop")
    )
    assert step.items() <= loop.items()
