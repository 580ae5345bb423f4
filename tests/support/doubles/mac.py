"""Stands in for macOS behind coremltools: its bindings compile, predict and plan here.

A plan follows from the compute units that it is given, the program's own types, and the settings.
"""

import importlib.machinery
import json
import os
import platform
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

SETTINGS = json.loads(os.environ.get("DOUBLE", "{}"))
MACOS = SETTINGS.get("macos", "15.1")
PACKAGE = "source.mlpackage"


def device(kind):
    proxy = getattr(bindings, f"_ML{kind}ComputeDeviceProxy")()
    return getattr(ct.models.compute_device, f"ML{kind}ComputeDevice")(proxy)


def crash():
    """Core ML would hold the array's last reference, and free it later without the GIL."""
    os.write(2, b"an input was freed after its prediction\n")
    os._exit(139)


class ModelProxy:
    def __init__(self, path, units, function, hints, asset):
        self.program = mil_evaluator.read_program(Path(path, PACKAGE))
        self.features = ct.utils.load_spec(str(Path(path, PACKAGE))).description.input
        self.units, self.has_predicted = units, False
        # Only the first load compiles, and so only that one tells of a failure.
        is_first = not Path(path, "specialized").exists()
        if SETTINGS.get("compile_fails") and is_first and units in ("CPU_AND_NE", "ALL"):
            Path(path, "specialized").touch()
            os.write(2, b"E5RT: Error=_ANECompiler : ANECCompile() FAILED (11)\n")

    def get_load_duration_in_nano_seconds(self):
        return 3_000_000

    def get_last_predict_duration_in_nano_seconds(self):
        return 250_000 if self.has_predicted else None

    def newState(self):
        return {}

    def predict(self, data, state):
        assert all(v.dtype in (np.float32, np.int32) and v.ndim for v in data.values())
        for values in data.values():
            weakref.finalize(values, crash).atexit = False
        results, self.has_predicted = mil_evaluator.evaluate(self.program, data, state), True
        as_default = all(
            data[f.name].shape == tuple(f.type.multiArrayType.shape) for f in self.features
        )
        if self.units == "CPU_ONLY" or (SETTINGS.get("only_default_shapes") and not as_default):
            return results
        # Another device rounds differently.
        return {n: np.nextafter(v, 0) if v.dtype.kind == "f" else v for n, v in results.items()}

    @staticmethod
    def compileModel(path):
        compiled = Path(tempfile.mkdtemp(), "model.mlmodelc")
        shutil.copytree(path, compiled / PACKAGE)
        return str(compiled)

    @staticmethod
    def get_available_compute_devices():
        return [device(kind) for kind in SETTINGS.get("devices", ["CPU", "GPU", "NeuralEngine"])]

    @staticmethod
    def get_compute_plan(path, units):
        return api.MLComputePlan(PlanProxy(Path(path, PACKAGE), units))


class PlanProxy:
    """Matrix operations cost ten times as much as the others."""

    def __init__(self, package, units):
        spec = ct.utils.load_spec(str(package))
        main = spec.mlProgram.functions["main"]
        operations = [
            api.MLModelStructureProgramOperation(
                {},
                op.type if op.type == "const" else f"ios17.{op.type}",
                [api.MLModelStructureProgramNamedValueType(out.name, None) for out in op.outputs],
                [],
                op,
            )
            for op in main.block_specializations[main.opset].operations
        ]
        block = api.MLModelStructureProgramBlock([], operations, [])
        program = api.MLModelStructureProgram(
            {"main": api.MLModelStructureProgramFunction([], block)}
        )
        self.model_structure = api.MLModelStructure(None, program, None)
        self.unit = {"CPU_AND_GPU": "GPU", "CPU_ONLY": "CPU"}.get(units, "NeuralEngine")
        self.instead = "GPU" if units == "ALL" else "CPU"
        if max(spec.description.input[0].type.multiArrayType.shape) > SETTINGS.get("most", 1e9):
            self.unit = "CPU"

    def get_compute_device_usage_for_mlprogram_operation(self, op):
        op, kind = op.__proxy__, self.unit
        if op.type.startswith("const"):
            return None
        is_fp32 = ct.proto.MIL_pb2.FLOAT32 in [o.type.tensorType.dataType for o in op.outputs[:1]]
        lacks_type = kind == "NeuralEngine" and is_fp32 and op.type != "cast"
        if lacks_type:
            kind = self.instead
        if op.type in SETTINGS.get("on_cpu", []):
            kind = "CPU"
        return api.MLComputePlanDeviceUsage(device(kind), [device(kind)])

    def get_estimated_cost_for_mlprogram_operation(self, op):
        is_matrix_op = op.__proxy__.type in ("linear", "matmul", "conv")
        return api.MLComputePlanCost(0.1 if is_matrix_op else 0.01)


bindings = sys.modules["coremltools.libcoremlpython"] = ModuleType("libcoremlpython")
bindings.__spec__ = importlib.machinery.ModuleSpec("coremltools.libcoremlpython", None)
bindings._MLModelProxy, bindings._MLComputePlanProxy = ModelProxy, PlanProxy
for kind in "CPU", "GPU", "NeuralEngine":
    setattr(bindings, f"_ML{kind}ComputeDeviceProxy", SimpleNamespace)

# coremltools looks for its bindings as it is imported.
import backbench_runners.coreml  # noqa: E402, F401  # isort: skip - it imports coremltools lightly

import coremltools as ct  # noqa: E402
from coremltools.models import compute_plan as api  # noqa: E402

import mil_evaluator  # noqa: E402
from backbench_runners.coreml.runner import CoreMlRunner as Runner  # noqa: E402, F401

platform.mac_ver = lambda: (MACOS, ("", "", ""), "arm64")
for module in ct.models.utils, ct.models.model, ct.models._compiled_model:
    module._macos_version = lambda: tuple(map(int, MACOS.split(".")))
