"""Compares generation on ONNX Runtime with onnxruntime-genai's, on two exports of SmolLM2.

SMOLLM2_OPTIMUM and SMOLLM2_BUILDER may name folders that hold the exports already.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import Finding
from benchmarks.generation.side_by_side import SMOLLM2, compare

_PEER = Path(__file__).with_name("onnxruntime_peer.py")
_CONFIG = "genai_config.json"
_RARE_TOKEN = 16  # as the end token, which the peer would stop at or suppress
_OPTIMUM = ["optimum.commands.optimum_cli", "export", "onnx", "--task", "text-generation-with-past"]
_BUILDER = ["onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu"]
_EXPORTS = {
    "optimum": ("optimum's export", [*_OPTIMUM, "-m", SMOLLM2]),
    "builder": (
        "the builder's export",
        [*_BUILDER, "-m", SMOLLM2, "--extra_options", "hf_token=false", "-o"],
    ),
}


def check(folder: Path) -> Iterator[Finding]:
    for name, (label, arguments) in _EXPORTS.items():
        variable = f"SMOLLM2_{name.upper()}"
        export = Path(os.environ.get(variable, folder / name)).absolute()
        if variable not in os.environ:
            command = [sys.executable, "-m", *arguments, str(export)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                cause = done.stderr.strip().rpartition("\n")[2]
                yield Finding(f"makes {label}", f"{cause}; set {variable} to its folder", False)
                continue
        script = _PEER, _for_peer(export, folder / f"{name}-peer")
        yield from compare(folder, export, label, "onnxruntime:cpu", "onnxruntime-genai", script)


def _for_peer(export: Path, folder: Path) -> Path:
    """Give the same model files the configuration that the peer needs."""
    folder.mkdir()
    for file in export.glob("model.onnx*"):
        shutil.copyfile(file, folder / file.name)  # ONNX Runtime refuses linked weights
    if (export / _CONFIG).exists():
        config = json.loads((export / _CONFIG).read_bytes())
    else:
        config = _describe(json.loads((export / "config.json").read_bytes()))
    config["model"]["eos_token_id"] = _RARE_TOKEN
    (folder / _CONFIG).write_text(json.dumps(config), encoding="utf-8")
    return folder


def _describe(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Write for optimum's export what the builder writes for its own."""
    inputs = {name: name for name in ("input_ids", "attention_mask", "position_ids")}
    outputs = {"logits": "logits"}
    for kind in ("key", "value"):
        inputs[f"past_{kind}_names"] = f"past_key_values.%d.{kind}"
        outputs[f"present_{kind}_names"] = f"present.%d.{kind}"
    sizes = ("hidden_size", "num_attention_heads", "num_hidden_layers", "num_key_value_heads")
    decoder = {"filename": "model.onnx", "inputs": inputs, "outputs": outputs}
    model = {
        "type": checkpoint["model_type"],
        "context_length": checkpoint["max_position_embeddings"],
        **{name: checkpoint[name] for name in ("bos_token_id", "pad_token_id", "vocab_size")},
        "decoder": decoder
        | {"head_size": checkpoint["head_dim"]}
        | {name: checkpoint[name] for name in sizes},
    }
    return {"model": model, "search": {"past_present_share_buffer": False}}
