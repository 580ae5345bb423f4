"""Makes a picture as a user would: `plain_chain.py RUNTIME SAMPLE.npz THREADS STEPS`.

It reads model.onnx in the folders encode, denoise and decode, and writes image.npy. For each line
of input, it then times at least 50 ms of pictures and prints their milliseconds. Each model is
compiled for its shapes. The runtime `spinning` is ONNX Runtime with its threads left to spin.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, Any]
runtime, sample, threads, steps = sys.argv[1:]


def with_onnxruntime(path: str, inputs: Arrays) -> Callable[[Arrays], Arrays]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = int(threads)
    if runtime != "spinning":
        options.add_session_config_entry("session.force_spinning_stop", "1")
    for port in ort.InferenceSession(path).get_inputs():
        for axis, size in zip(port.shape, inputs[port.name].shape, strict=True):
            if isinstance(axis, str):
                options.add_free_dimension_override_by_name(axis, size)
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return lambda given: dict(zip(names, session.run(names, given), strict=True))


def with_openvino(path: str, inputs: Arrays) -> Callable[[Arrays], Arrays]:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    model.reshape({name: list(values.shape) for name, values in inputs.items()})
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": int(threads)}
    infer: Callable[[Arrays], Arrays] = core.compile_model(model, "CPU", config)
    return infer


models: dict[str, Callable[[Arrays], Arrays]] = {}


def call(name: str, **inputs: Any) -> Arrays:
    if name not in models:
        load = with_openvino if runtime == "openvino" else with_onnxruntime
        models[name] = load(f"{name}/model.onnx", inputs)
    return models[name](inputs)


def picture(given: Arrays) -> Any:
    encoded = call("encode", input_ids=given["input_ids"], attention_mask=given["attention_mask"])
    text, latents, timestep = encoded["text_embeddings"], given["latents"], given["timestep"]
    for _ in range(int(steps)):
        step = call("denoise", latents=latents, timestep=timestep, text_embeddings=text)
        latents, timestep = step["next_latents"], step["next_timestep"]
    return call("decode", latents=latents)["image"]


with np.load(sample) as stored:
    arrays = dict(stored)
np.save("image.npy", picture(arrays))

for _ in sys.stdin:
    picture(arrays)
    times: list[float] = []
    while sum(times) < 50:
        start = time.perf_counter()
        picture(arrays)
        times.append(1000 * (time.perf_counter() - start))
    print(*times, flush=True)
