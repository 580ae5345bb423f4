"""Generates with the faster of openvino-genai's backends, as a peer of `side_by_side.py`.

Usage: openvino_peer.py FOLDER TRIALS_FILE PROMPT_TOKENS NEW_TOKENS THREADS

It writes each backend's time per token to TRIALS_FILE, as JSON.
"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino_genai as genai

_BACKENDS = {"stateful": "SDPA", "paged attention": "PA"}
_TRIALS = 5


def _generate(pipeline: Any, prompt: list[int], new_tokens: int) -> dict[str, Any]:
    config = genai.GenerationConfig(max_new_tokens=new_tokens, ignore_eos=True, do_sample=False)
    result = pipeline.generate(ov.Tensor(np.array([prompt], np.int64)), config)
    return {"generated_ids": list(result.tokens[0]), "tpot_ms": result.perf_metrics.get_tpot().mean}


def _fastest(folder: str, trials_file: Path, prompt: list[int], new: int, threads: int) -> Any:
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    pipelines = {
        name: genai.LLMPipeline(folder, "CPU", ATTENTION_BACKEND=backend, **properties)
        for name, backend in _BACKENDS.items()
    }
    times_ms: dict[str, list[float]] = {name: [] for name in pipelines}
    for _ in range(1 + _TRIALS):
        for name, pipeline in pipelines.items():
            times_ms[name].append(_generate(pipeline, prompt, new)["tpot_ms"])
    medians_ms = {name: statistics.median(times[1:]) for name, times in times_ms.items()}
    trials_file.write_text(json.dumps(medians_ms), encoding="utf-8")
    return pipelines[min(medians_ms, key=medians_ms.__getitem__)]


def main(folder: str, trials_file: str, prompt_tokens: int, new_tokens: int, threads: int) -> None:
    prompt = list(range(100, 100 + prompt_tokens))
    pipeline = _fastest(folder, Path(trials_file), prompt, new_tokens, threads)
    for line in sys.stdin:
        print(json.dumps(_generate(pipeline, json.loads(line), new_tokens)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
