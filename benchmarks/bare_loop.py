"""`python bare_loop.py MODEL INPUTS THREADS SECONDS` prints a plain loop's median, in ms."""

import statistics
import sys
import time

import numpy as np
import onnxruntime as ort

model, inputs, threads, seconds = sys.argv[1:]
options = ort.SessionOptions()
options.intra_op_num_threads = int(threads)
session = ort.InferenceSession(model, options)
with np.load(inputs) as stored:
    feeds = {one.name: stored[one.name] for one in session.get_inputs()}
for _ in range(3):
    session.run(None, feeds)
times = []
end = time.perf_counter() + float(seconds)
while (start := time.perf_counter()) < end:
    session.run(None, feeds)
    times.append(time.perf_counter() - start)
print(statistics.median(times) * 1000)
