"""What is worked out from a decoder's tensors and its config."""

import re

import numpy as np
import pytest

from backbench import BackbenchError
from backbench.models.generation import context
from backbench.models.generation.assembly import GenerationAssembly
from backbench.models.generation.config import DecoderConfig
from backbench.models.model import Model
from backbench.tensors import ModelInput

IDS = {"input_ids": ("b", "s"), "attention_mask": ("b", "past + s")}
PAST, PRESENT = "past_key_values.0.key", "present.0.key"
CACHED = IDS | {PAST: ("b", 3, "past_sequence_length", 8)}
SHAPES = {"input_ids": [1, 5], "continuation_ids": [1, 4]}
LLAMA = {"num_attention_heads": 9, "num_key_value_heads": 3, "hidden_size": 72}


def model(inputs, outputs=("logits", PRESENT), cache_type="float32"):
    declared = tuple(
        ModelInput(name, np.dtype(cache_type if "past" in name else "int64"), shape)
        for name, shape in inputs.items()
    )
    facts = {"source": "m.onnx", "format": "onnx", "path": None, "digest": "", "size_bytes": 1}
    return Model(**facts, inputs=declared, outputs=tuple(outputs))


def assembly(decoder, encoder=None, **config):
    parts = ({"encoder": encoder} if encoder else {}) | {"decoder": decoder}
    return GenerationAssembly(parts, DecoderConfig({"vocab_size": 50} | config))


@pytest.mark.parametrize(
    ("axes", "config", "empty"),
    [
        (("batch_size", 3, "past_sequence_length", 8), {}, [1, 3, 0, 8]),
        (("batch_size", "num_heads", "past_sequence_length", "kv_cache_dim"), LLAMA, [1, 3, 0, 8]),
        (("b", "h", "p", "w"), {"n_head": 4, "n_embd": 64, "head_dim": 32}, [1, 4, 0, 32]),
        ((f"{PAST}_0", 3, f"{PAST}_2", f"{PAST}_3"), LLAMA, [1, 3, 0, 8]),
        (("batch_size x num_heads", 8, "past_sequence_length"), {"n_head": 2}, [2, 8, 0]),
        ((2, "batch_size", 12, "past_seq_len", 64), {}, [2, 1, 12, 0, 64]),
    ],
)
def test_the_empty_cache_follows_from_its_axes_and_the_config(axes, config, empty):
    found = assembly(model(IDS | {PAST: axes}, cache_type="float16"), **config)
    (cache,) = found.wiring(SHAPES).decoder.caches
    assert (cache.empty_shape, cache.length_axis) == (empty, empty.index(0))
    assert (cache.present, cache.dtype) == (PRESENT, "float16")


def test_a_typical_call_is_the_first_step_after_the_prompt():
    others = {"cache_position": ("s",), "num_logits_to_keep": (), "position_ids": ("b", "s")}
    use = assembly(model(CACHED | others), max_position_embeddings=20).uses(SHAPES)["decoder"]
    assert use.calls == 4
    assert use.shapes == {
        "input_ids": [1, 1],
        "attention_mask": [1, 6],
        "position_ids": [1, 1],
        "cache_position": [1],
        "num_logits_to_keep": [],
        PAST: [1, 3, 5, 8],
    }
    assert (use.least[PAST], use.most["input_ids"]) == ([1, 3, 0, 8], [1, 20])


def test_a_stateful_decoder_has_no_caches_and_no_known_work():
    decoder = model(IDS | {"beam_idx": ("b",)}, ["logits"])
    assert assembly(decoder).wiring(SHAPES).decoder.beam == "beam_idx"
    assert assembly(decoder).macs(SHAPES) is None


@pytest.mark.parametrize(
    ("decoder", "message"),
    [
        (model(CACHED | {"temperature": ()}), "can't fill the input 'temperature'"),
        (model(CACHED, ["logits"]), f"can't fill the input '{PAST}': no output"),
        (model(IDS | {PAST: (1, 3, 128, 8)}), "must have an axis that grows"),
        (model(IDS | {PAST: ("b", "heads", "past", 8)}), "the size of the axis 'heads'"),
        (model(CACHED | {"attention_mask": ("b", 1, "s", "t")}), "only with 2 axes"),
        (model(CACHED | {"input_ids": ("b", 1)}), "a length that is not fixed"),
        (model(CACHED | {"input_ids": (4, "s")}), "one sequence at a time"),
        (model(CACHED, ["last_hidden_state", PRESENT]), "a generation needs 'logits'"),
        (model(CACHED | {"encoder_hidden_states": ("b", "e", 8)}), "no encoder lies beside it"),
        (model(IDS, ["logits"]), "takes no cache of keys and values"),
        (model({"pixel_values": ("b", 3, 8, 8)}), "no 'input_ids', so it can't generate"),
    ],
)
def test_what_no_generation_can_run_is_refused_by_name(decoder, message):
    with pytest.raises(BackbenchError, match=re.escape(message)):
        assembly(decoder)


def test_an_encoder_needs_tokens_and_a_start_token():
    decoder = model(CACHED | {"encoder_hidden_states": ("b", "e", 8)})
    with pytest.raises(BackbenchError, match=r"takes 'input_features' .* speech"):
        assembly(decoder, model({"input_features": ("b", 80, 3000)}, ["last_hidden_state"]))
    encoder = model(IDS, ["last_hidden_state"])
    with pytest.raises(BackbenchError, match="decoder_start_token_id"):
        assembly(decoder, encoder)
    found = assembly(decoder, encoder, decoder_start_token_id=0)
    assert found.wiring(SHAPES).encoder.start_token == 0


@pytest.mark.parametrize(
    "config",
    [
        {"max_position_embeddings": 100},
        {"n_positions": 100, "n_ctx": 7},
        {"max_seq_len": 100},
        {"text_config": {"max_position_embeddings": 100}},
        {"max_position_embeddings": 25, "rope_scaling": {"type": "yarn", "factor": 4.0}},
        {"max_position_embeddings": 100, "rope_scaling": {"rope_type": "llama3", "factor": 8}},
    ],
)
def test_the_prompt_and_the_new_tokens_share_the_context(config):
    found = context.of_config(DecoderConfig(config))
    found.check(60, 40)
    with pytest.raises(BackbenchError, match="are 101, but the model's context is 100 tokens"):
        found.check(60, 41)


def test_an_encoder_and_its_decoder_each_have_a_context_and_t5_has_none():
    keys = {"is_encoder_decoder": True, "max_source_positions": 100, "max_target_positions": 50}
    found = context.of_config(DecoderConfig(keys))
    found.check(100, 50)
    with pytest.raises(BackbenchError, match="encoder's context is 100"):
        found.check(101, 1)
    with pytest.raises(BackbenchError, match="decoder's context is 50"):
        found.check(1, 51)
    t5 = {"is_encoder_decoder": True, "model_type": "t5", "n_positions": 512}
    assert context.of_config(DecoderConfig(t5)).within(9000) == 9000
