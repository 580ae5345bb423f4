"""Times a model as a user would: `bare_loop.py MODEL SAMPLE.npz THREADS`.

For each line of input, it times 50 ms of calls and prints their milliseconds. The inputs and
outputs are bound, since backbench times no conversion or allocation of them either.
"""

import sys
import time

import numpy as np
import onnxruntime as ort

model, sample, threads = sys.argv[1:]
options = ort.SessionOptions()
options.intra_op_num_threads = int(threads)
session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
with np.load(sample) as stored:
    inputs = {port.name: stored[port.name] for port in session.get_inputs()}
binding = session.io_binding()
for name, values in inputs.items():
    binding.bind_cpu_input(name, values)
for port in session.get_outputs():
    binding.bind_output(port.name)

for _ in sys.stdin:
    session.run_with_iobinding(binding)
    times: list[float] = []
    while sum(times) < 50:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(1000 * (time.perf_counter() - start))
    print(*times, flush=True)
