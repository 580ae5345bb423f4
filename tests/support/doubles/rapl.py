"""ONNX Runtime on a CPU that idles at 0.1 W, and takes 40 mJ more for each call of a session."""

import json
import os
import time
from pathlib import Path

from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.sensors import energy, host, rapl
from powercap import Powercap

SETTINGS = json.loads(os.environ["DOUBLE"])
calls = [0]


class Runner(OnnxRuntimeRunner):
    def bind(self, inputs):
        run = super().bind(inputs)

        def call():
            calls[0] += 1
            return run()

        return call


class UpdatedWhenRead(rapl.Rapl):
    def __init__(self):
        rapl.ROOT = Path(SETTINGS["root"])
        self._tree, self._then = Powercap(rapl.ROOT), (calls[0], time.perf_counter())
        super().__init__()

    def read_mj(self):
        now = calls[0], time.perf_counter()
        self._tree.spend(40 * (now[0] - self._then[0]) + 100 * (now[1] - self._then[1]))
        self._then = now
        return super().read_mj()


host._BY_SYSTEM = dict.fromkeys(("Linux", "Darwin", "Windows"), UpdatedWhenRead)
energy._BUSY_S = 0.03
