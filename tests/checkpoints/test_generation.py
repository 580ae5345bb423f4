"""Checks generated tokens and perplexities against transformers, on three published models."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

REVIEWS = Path(__file__).parents[2] / "scenarios" / "reviews.csv"
MODELS = ("distilbert/distilgpt2", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPT_TOKENS, NEW_TOKENS = 24, 16

pytestmark = pytest.mark.timeout(900)  # each model is downloaded and exported
torch.set_num_threads(1)  # its threads spin, which takes minutes on a busy machine


@functools.lru_cache(maxsize=1)
def load(name):
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    # Without an end token nothing stops it early, and no setting of the checkpoint's applies.
    start = model.generation_config.decoder_start_token_id
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=start)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def greedy(model, prompt):
    ids = torch.from_numpy(prompt)
    whole = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS)
    return whole[:, 1 if model.config.is_encoder_decoder else PROMPT_TOKENS :].tolist()


@torch.no_grad()
def perplexity(model, tokenizer, texts):
    losses, counts = [], []
    for text in texts:
        ids = tokenizer(text, return_tensors="pt").input_ids
        losses.append(model(input_ids=ids, labels=ids).loss.item())
        counts.append(ids.numel() if model.config.is_encoder_decoder else ids.numel() - 1)
    return np.exp(np.average(losses, weights=counts))


@pytest.mark.parametrize("name", MODELS)
def test_fp32_gives_the_tokens_and_the_perplexity_of_transformers(cli, name):
    outcome = cli(
        *("run", f"hf://{name}", "-t", "onnxruntime:cpu", "-t", "openvino:cpu", "-p", "fp32"),
        *("--prompt-tokens", PROMPT_TOKENS, "--new-tokens", NEW_TOKENS, "--data", REVIEWS),
        *("--samples", 4, "--save-outputs=saved", "--save-all", "--quick", "--json"),
    )
    assert outcome.code == 0, outcome.stderr
    rows = outcome.json["cases"]
    assert [(row["status"], row["task_metric"]) for row in rows] == [("ok", "perplexity")] * 2
    model, tokenizer = load(name)
    for row in rows:
        with np.load(row["outputs_file"]) as saved:
            assert saved["input_ids"].shape == (1, PROMPT_TOKENS)
            assert saved["generated_ids"].tolist() == greedy(model, saved["input_ids"])
        index = Path(row["outputs_file"]).with_suffix(".jsonl").read_text().splitlines()
        texts = [line["text"] for line in map(json.loads, index) if line["text"]]
        assert len(texts) == row["task_samples"] == 4
        assert row["task_score"] == pytest.approx(perplexity(model, tokenizer, texts), rel=1e-3)
