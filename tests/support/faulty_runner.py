"""A third-party backend that runs ONNX Runtime, and misbehaves as its device's name says."""

import dataclasses
import os
import time
from pathlib import Path

import numpy as np

from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.protocol import Runner

FAULTS = ("crash", "hang", "hog", "nan", "shape", "wrong", "stall", "spike", "sleep", "lazy")
DEVICES = {name: name for name in (*FAULTS, "quantize")} | {"elsewhere": "cpu"}
"""For each device, what it calls the CPU that does its work. Precisions are ONNX Runtime's own."""


class FaultyRunner(OnnxRuntimeRunner):
    def devices(self):
        return dict.fromkeys(DEVICES, "a faulty device")

    def recipe(self, device, precision):
        return Runner.recipe(self, device, precision)

    def load(self, spec):
        print("a runtime's chatter", flush=True)
        self.fault, self.calls = spec.device, 0
        if self.fault == "quantize":  # unasked, into the test's folder
            from onnxruntime.quantization import quantize_dynamic

            quantize_dynamic(spec.model, quantized := f"quantized-{os.getpid()}.onnx")
            spec = dataclasses.replace(spec, model=quantized)
        super().load(dataclasses.replace(spec, device="cpu"))

    def bind(self, inputs):
        infer = super().bind(inputs)
        if self.fault == "lazy":  # as if it didn't wait for its device
            result = infer()
            return lambda: time.sleep(0.02) or result

        def call():
            self.calls += 1
            if self.fault == "crash" and self.calls > 3:
                os.abort()
            if self.fault == "hang" or (self.fault == "stall" and Path("stall").exists()):
                Path("stalled").touch()
                time.sleep(600)
            if self.fault == "sleep":
                time.sleep(0.02)
            if self.fault == "hog" or (self.fault == "spike" and self.calls == 2):
                np.ones(512 * 2**20, np.uint8)
            (y,) = infer()
            return [{"nan": y * np.nan, "shape": y[..., 1:], "wrong": -y}.get(self.fault, y)]

        return call

    def placement(self, inputs):
        found, names = super().placement(inputs), {"cpu": DEVICES[self.fault]}
        kernels = [dataclasses.replace(k, device=names[k.device]) for k in found.kernels]
        return dataclasses.replace(found, kernels=kernels)
