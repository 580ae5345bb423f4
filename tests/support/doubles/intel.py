"""Stands in for three GPUs, the last of them NVIDIA's, and an NPU: OpenVINO compiles for the CPU.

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
    "GPU_DEVICE_TOTAL_MEM_SIZE": 8 * 2**30,
    "DEVICE_ARCHITECTURE": "GPU: vendor=0x8086 arch=v12.55.8",
    "OPTIMIZATION_CAPABILITIES": ["FP32", "FP16", "INT8", "GPU_USM_MEMORY"],
    "GPU_MEMORY_STATISTICS": {"usm_device": 48 * 2**20, "usm_host": 16 * 2**20},
}
DEVICES = {
    "GPU.0": GPU | {"FULL_DEVICE_NAME": "a double (iGPU)", "DEVICE_TYPE": Type.INTEGRATED},
    "GPU.1": GPU | {"FULL_DEVICE_NAME": "a double (dGPU)", "DEVICE_TYPE": Type.DISCRETE},
    "GPU.2": GPU
    | {
        "FULL_DEVICE_NAME": "NVIDIA's double (dGPU)",
        "DEVICE_TYPE": Type.DISCRETE,
        "DEVICE_ARCHITECTURE": "GPU: vendor=0x10de arch=v8.6.0",
        "OPTIMIZATION_CAPABILITIES": ["FP32", "INT8"],
    },
    "NPU": {
        "NPU_BYPASS_UMD_CACHING": False,
        "FULL_DEVICE_NAME": "a double (NPU)",
        "DEVICE_TYPE": Type.INTEGRATED,
        "OPTIMIZATION_CAPABILITIES": ["FP16", "INT8"],
        "NPU_DEVICE_ALLOC_MEM_SIZE": 2**30,
    },
}
# Where a model ends up, by the name that it is compiled for. The NPU's plugin gives no list.
PLACES = {name: [name] for name in DEVICES} | {"GPU": ["GPU.0"], "NPU": "NPU"}


class NpuRequest(ov.InferRequest):
    def set_tensor(self, port, tensor):
        raise AssertionError("the NPU would copy this tensor to its own in every call")


class Compiled:
    def __init__(self, real, facts):
        self.real, self.facts = real, facts

    def __getattr__(self, name):
        return getattr(self.real, name)

    def create_infer_request(self):
        request = self.real.create_infer_request()
        return NpuRequest(request) if self.facts["EXECUTION_DEVICES"] == "NPU" else request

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
        # Unless one of these is set, the NPU's driver would load the model from its own cache.
        is_cold = pinned.pop("NPU_BYPASS_UMD_CACHING", False)
        assert is_cold == (device == "NPU" and "CACHE_DIR" not in config)
        return Compiled(super().compile_model(model, "CPU", pinned), facts)


ov.Core = Core
