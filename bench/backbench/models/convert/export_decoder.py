"""Exports a checkpoint that generates text, with its cache of keys and values, in a worker.

An encoder-decoder becomes three files. optimum can merge its two decoders under an `If` node, but
that takes another copy of the weights to write, and hides the layers from quantization.
"""

import gc
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.models.convert.export import (
    BY_HAND,
    ExportService,
    check_finite,
    check_output,
    load,
    onnx_config_of,
)
from backbench_runners.protocol import Tensors, UnsupportedError

# These differ from the traced lengths, so that a size that the trace has fixed shows.
_PROMPT_TOKENS, _CACHED_STEPS = 11, 2


class DecoderExportService(ExportService):
    def _write_model(self, checkpoint: Path, folder: Path) -> None:
        text, expected = _export(checkpoint, folder)
        gc.collect()  # torch's copy of the weights goes before ONNX Runtime makes its own
        check_steps(folder, text, expected)


def _export(checkpoint: Path, folder: Path) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Write the files. Return some text, and the logits that torch gives for it without a cache.

    An encoder-decoder gets the text on both sides.
    """
    import torch
    from optimum.exporters.onnx import export

    model, missing = load(_model_class(checkpoint), checkpoint)
    vocabulary = model.get_input_embeddings().num_embeddings
    text = np.random.default_rng(0).integers(vocabulary, size=(1, _PROMPT_TOKENS + _CACHED_STEPS))
    inputs = {"input_ids": torch.tensor(text), "attention_mask": torch.ones(text.shape).long()}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    with torch.no_grad():
        expected = model(**inputs, use_cache=False, return_dict=True).logits.numpy()
    check_finite(model, {"logits": expected}, missing)
    for name, (part, onnx_config) in _parts(model).items():
        export(part, onnx_config, folder / f"{name}.onnx")
    return text, expected


def _model_class(checkpoint: Path) -> Any:
    import transformers
    from transformers.models.auto import modeling_auto

    config = json.loads((checkpoint / "config.json").read_bytes())
    model_type, named = str(config["model_type"]), config.get("architectures") or []
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model_type)
    with_encoder = modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.get(model_type)
    if causal and causal in named:
        return getattr(transformers, causal)
    if with_encoder:  # whose older checkpoints name classes that are gone, as T5WithLMHeadModel
        return getattr(transformers, with_encoder)
    raise UnsupportedError(
        f"config.json gives the model {model_type!r} with `architectures` {named}, which "
        f"transformers {transformers.__version__} doesn't know to generate text from text; "
        "expected a causal language model, or an encoder-decoder such as T5"
    )


def _parts(model: Any) -> dict[str, tuple[Any, Any]]:
    """Give each file's module and optimum's description of it, by the file's stem."""
    if not model.config.is_encoder_decoder:
        task = "text-generation-with-past"
        return {"model": (model, onnx_config_of(model, task, use_past_in_inputs=True))}
    behave = onnx_config_of(model, "text2text-generation-with-past").with_behavior
    first, later = (behave("decoder", True, use_past_in_inputs=one) for one in (False, True))
    return {
        "encoder_model": (model.get_encoder(), behave("encoder")),
        "decoder_model": (model, first),
        "decoder_with_past_model": (model, later),
    }


def check_steps(folder: Path, text: NDArray[np.int64], expected: NDArray[np.float32]) -> None:
    """Refuse an export whose logits differ from torch's, over a prompt or in a cached step."""
    held: Tensors = {"encoder_attention_mask": np.ones_like(text)}
    first = later = folder / "model.onnx"
    if (encoder := folder / "encoder_model.onnx").exists():
        first, later = folder / "decoder_model.onnx", folder / "decoder_with_past_model.onnx"
        inputs = {"input_ids": text, "attention_mask": np.ones_like(text)}
        held["encoder_hidden_states"] = _run(_session(encoder), inputs)["last_hidden_state"]
    session, start = _session(first), 0
    for end in range(text.shape[1] - _CACHED_STEPS, text.shape[1] + 1):
        held["input_ids"] = text[:, start:end]
        held["attention_mask"] = np.ones((1, end), np.int64)
        held["cache_position"] = np.arange(start, end, dtype=np.int64)
        held["position_ids"] = held["cache_position"][None]
        outputs = _run(session, held)
        when = "in a cached step" if start else "for a prompt"
        check_output(f"'logits' {when}", outputs.pop("logits"), expected[:, start:end])
        held |= {name.replace("present", "past_key_values"): one for name, one in outputs.items()}
        if not start and later != first:
            del session
            session = _session(later)
        start = end


def _session(path: Path) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def _run(session: Any, held: Tensors) -> Tensors:
    """Run a step. A cache that no step has given yet is empty."""
    feed = {}
    for port in session.get_inputs():
        if port.name in held:
            feed[port.name] = held[port.name]
        elif port.name.startswith("past_key_values"):
            sizes = [{"batch_size": 1}.get(n, 0) if isinstance(n, str) else n for n in port.shape]
            feed[port.name] = np.zeros(sizes, np.float32)
        else:
            raise UnsupportedError(f"the export has the unknown input {port.name!r}; {BY_HAND}")
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))
