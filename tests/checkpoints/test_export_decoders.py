"""Exports small checkpoints that generate, with the real libraries, in a worker."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers as tf

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.errors import BackbenchError
from backbench.measure.helpers import HelperPool
from backbench.models import decoder_files, sources
from backbench.models.cache import Cache
from backbench.models.checkpoints import Exporter
from backbench.models.convert.export_decoder import check_steps
from backbench_runners.protocol import UnsupportedError

pytestmark = pytest.mark.runtime

SMALL = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BART = {
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 8,
    "decoder_ffn_dim": 8,
}
MODELS = {
    "gpt2": lambda: tf.GPT2LMHeadModel(tf.GPT2Config(initializer_range=0.5, **SMALL)),
    "llama": lambda: tf.LlamaForCausalLM(
        tf.LlamaConfig(num_key_value_heads=1, intermediate_size=32, initializer_range=0.5, **SMALL)
    ),
    "t5": lambda: tf.T5ForConditionalGeneration(
        tf.T5Config(30, 16, 8, 32, num_layers=1, num_heads=2, decoder_start_token_id=0)
    ),
    "bart": lambda: tf.BartForConditionalGeneration(tf.BartConfig(init_std=0.5, **BART, **SMALL)),
}
TEXT = np.random.default_rng(1).integers(5, 30, (1, 7))


@pytest.fixture(scope="module")
def exporter():
    helpers = HelperPool(Limits())
    yield Exporter(helpers.converter, lambda text: None)
    helpers.stop()


def opened(exporter):
    return decoder_files.open_decoder("c", Path(), Cache(), installed().formats, exporter=exporter)


def saved(kind):
    torch.manual_seed(0)
    (model := MODELS[kind]().eval()).save_pretrained("c")
    sides = ["input_ids", "decoder_input_ids"][: 1 + model.config.is_encoder_decoder]
    with torch.no_grad():
        return model(**dict.fromkeys(sides, torch.tensor(TEXT))).logits.numpy()


@pytest.mark.parametrize("kind", MODELS)
def test_the_export_steps_as_torch_does_and_is_made_once(exporter, kind):
    expected, parts = saved(kind), opened(exporter)
    with_encoder = ["encoder", "decoder", "decoder_with_past"]
    assert list(parts) == (with_encoder if kind in ("t5", "bart") else ["decoder"])
    check_steps(parts["decoder"].path.parent, TEXT, expected)
    assert opened(None)["decoder"].path == parts["decoder"].path


def test_the_plain_export_is_cached_apart(exporter):
    saved("gpt2")
    decoder = opened(exporter)["decoder"]
    plain = sources.open_model("c", Path(), Cache(), installed().formats, exporter=exporter)
    assert len(decoder.inputs) == len(plain.inputs) + 2


def test_an_export_whose_cache_is_wrong_is_refused(exporter):
    expected, model = saved("gpt2"), onnx.load(opened(exporter)["decoder"].path)
    key, value = (port for port in model.graph.input if "past" in port.name)
    swap = {key.name: value.name, value.name: key.name}
    for node in model.graph.node:
        node.input[:] = [swap.get(name, name) for name in node.input]
    onnx.save(model, "model.onnx")
    with pytest.raises(UnsupportedError, match="in a cached step differs"):
        check_steps(Path(), TEXT, expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"n_layer": 2}, "fill with random numbers"),
        ({"architectures": ["GPT2Model"]}, "expected a causal language model"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "such code is never run"),
    ],
)
def test_what_cannot_generate_is_refused(exporter, keys, message):
    saved("gpt2")
    config = Path("c/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    with pytest.raises(BackbenchError, match=message):
        opened(exporter)
