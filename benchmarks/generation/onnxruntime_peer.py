"""Generates with onnxruntime-genai, as a peer of `side_by_side.py`.

Usage: onnxruntime_peer.py FOLDER NEW_TOKENS THREADS
"""

import json
import sys
import time

import onnxruntime_genai as genai


def main(folder: str, new_tokens: int, threads: int) -> None:
    config = genai.Config(folder)
    options = {"intra_op_num_threads": threads, "inter_op_num_threads": 1}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model = genai.Model(config)
    for line in sys.stdin:
        prompt = json.loads(line)
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(do_sample=False, max_length=len(prompt) + new_tokens)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompt)
        generator.generate_next_token()
        start = time.perf_counter()
        for _ in range(new_tokens - 1):
            generator.generate_next_token()
        tpot_ms = (time.perf_counter() - start) * 1e3 / (new_tokens - 1)
        tokens = generator.get_sequence(0)[len(prompt) :].tolist()
        del generator
        print(json.dumps({"generated_ids": tokens, "tpot_ms": tpot_ms}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
