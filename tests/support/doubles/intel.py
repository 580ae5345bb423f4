"""Stands in for two Intel GPUs and an NPU: OpenVINO compiles for the CPU under their names.

The GPUs' kernels are really fp32, whatever the hint. The NPU keeps the hint of its compile config,
unless the setting `npu_type` overrules it. The setting `ran_on` moves every model to one device.
"""

import json
import os

import openvino as ov
from openvino.properties.device import Type

from backbench_runners.openvino.runner import OpenVinoRunner as Runner  # noqa: F401

SETTINGS = json.loads(os.environ.get("DOUBLE", "{}"))
GPU = {
    "GPU_DRIVER_VERSION": "1.2",
    "OPTIMIZATION_CAPABILITIES": ["FP32", "FP16", "INT8"],
    "GPU_MEMORY_STATISTICS": {"usm_device": 48 * 2**20, "usm_host": 16 * 2**20},
}
DEVICES = {
    "GPU.0": GPU | {"FULL_DEVICE_NAME": "a double (iGPU)", "DEVICE_TYPE": Type.INTEGRATED},
    "GPU.1": GPU | {"FULL_DEVICE_NAME": "a double (dGPU)", "DEVICE_TYPE": Type.DISCRETE},
    "NPU": {
        "FULL_DEVICE_NAME": "a double (NPU)",
        "DEVICE_TYPE": Type.INTEGRATED,
        "OPTIMIZATION_CAPABILITIES": ["FP16", "INT8"],
        "NPU_DEVICE_ALLOC_MEM_SIZE": 2**30,
    },
}
# Where a model ends up, by the name that it is compiled for. The NPU's plugin gives no list.
PLACES = {"GPU": ["GPU.0"], "GPU.0": ["GPU.0"], "GPU.1": ["GPU.1"], "NPU": "NPU"}


class Compiled:
    def __init__(self, real, facts):
        self.real, self.facts = real, facts

    def __getattr__(self, name):
        return getattr(self.real, name)

    def get_property(self, name):
        return self.facts[name] if name in self.facts else self.real.get_property(name)


class Core(ov.Core):
    available_devices = ("CPU", *DEVICES)

    def get_property(self, device, name):
        if device == "CPU":
            return super().get_property(device, name)
        facts = DEVICES["GPU.0" if device == "GPU" else device]
        return dict.fromkeys(facts, "RO") if name == "SUPPORTED_PROPERTIES" else facts[name]

    def compile_model(self, model, device, config):
        if device == "CPU":
            return super().compile_model(model, device, config)
        assert "INFERENCE_NUM_THREADS" not in config  # which only the CPU plugin takes
        DEVICES["NPU"]["NPU_DEVICE_ALLOC_MEM_SIZE"] += 5 * 2**20
        hint = SETTINGS.get("npu_type", config["INFERENCE_PRECISION_HINT"])
        facts = {
            "EXECUTION_DEVICES": [SETTINGS["ran_on"]] if "ran_on" in SETTINGS else PLACES[device],
            "INFERENCE_PRECISION_HINT": getattr(ov.Type, hint if device == "NPU" else "f32"),
        }
        pinned = config | {"INFERENCE_PRECISION_HINT": "f32"}
        return Compiled(super().compile_model(model, "CPU", pinned), facts)


ov.Core = Core
