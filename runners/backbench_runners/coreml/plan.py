"""Reads where each operation runs from Core ML's compute plan."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools as ct
from coremltools.models import compute_device
from coremltools.models.compute_plan import MLComputePlan

from backbench_runners.coreml import arithmetic
from backbench_runners.coreml.description import Description, default_function
from backbench_runners.protocol import (
    Kernel,
    Operation,
    Placement,
    Shapes,
    Step,
    Steps,
    UnsupportedError,
)

DEVICES = {
    compute_device.MLNeuralEngineComputeDevice: "ane",
    compute_device.MLGPUComputeDevice: "gpu",
    compute_device.MLCPUComputeDevice: "cpu",
}
# No setting keeps work off the CPU.
UNITS = {
    "ane": ct.ComputeUnit.CPU_AND_NE,
    "gpu": ct.ComputeUnit.CPU_AND_GPU,
    "cpu": ct.ComputeUnit.CPU_ONLY,
}


@dataclass(frozen=True)
class _Planned:
    operation: Operation
    cost: float | None


def read(compiled: Path, device: str, model: Description) -> Placement:
    """The plan is for the model's default shapes."""
    plan = MLComputePlan.load_from_path(str(compiled), UNITS[device])
    planned = list(_walk(plan, plan.model_structure, model.function))
    deciding, costed = arithmetic.deciding(model.steps), any(one.cost for one in planned)
    kernels = []
    for one in planned:
        name, where = one.operation.name, one.operation.device
        # A neural network has no types. On the Neural Engine it runs in fp16.
        untyped = "fp16" if where == "ane" and not model.steps else None
        kernels.append(
            Kernel(
                device=where,
                precision=deciding.get(name, untyped),
                macs=None if name in deciding or not deciding else 0,
                cost=(one.cost or 0.0) if costed else None,
            )
        )
    elsewhere = [one.operation for one in planned if one.operation.device != device]
    return Placement(kernels=kernels, off_device=elsewhere if planned else None)


def costs(compiled: Path, device: str, model: Description) -> Steps:
    plan = MLComputePlan.load_from_path(str(compiled), UNITS[device])
    steps = []
    for one in _walk(plan, plan.model_structure, model.function):
        operation = one.operation
        own = model.steps.get(operation.name)
        steps.append(
            Step(
                name=operation.name,
                op_type=operation.op_type,
                time_ms=one.cost or 0.0,
                precision=arithmetic.precision(own, model.steps) if own else None,
                device=operation.device,
                origins=[operation.name],
                reads=list(own.operands.values()) if own else [],
            )
        )
    if not any(step.time_ms for step in steps):
        raise UnsupportedError("Core ML's compute plan has no costs for it")
    return Steps(steps=steps, are_weights=True)


def read_at(package: Path, shapes: Shapes, device: str, model: Description) -> Placement:
    """The plan of a copy of a flexible model, which has these shapes as its default."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, package.name)
        (shutil.copytree if package.is_dir() else shutil.copyfile)(package, copy)
        file = next(copy.rglob("*.mlmodel")) if package.is_dir() else copy
        spec = ct.utils.load_spec(str(file))
        for feature in default_function(spec).input:
            if feature.type.HasField("multiArrayType") and feature.name in shapes:
                array, shape = feature.type.multiArrayType, shapes[feature.name]
                array.shape[:] = shape
                array.enumeratedShapes.shapes.sort(key=lambda one: one.shape != shape)
        file.chmod(0o600)
        file.write_bytes(spec.SerializeToString())
        compiled = ct.utils.compile_model(str(copy), str(Path(folder, "copy.mlmodelc")))
        return read(Path(compiled), device, model)


def _walk(plan: Any, structure: Any, function: str) -> Iterator[_Planned]:
    if structure.program:
        yield from _walk_block(plan, structure.program.functions[function].block)
    for layer in structure.neuralnetwork.layers if structure.neuralnetwork else []:
        if usage := plan.get_compute_device_usage_for_neuralnetwork_layer(layer):
            device = DEVICES[type(usage.preferred_compute_device)]
            yield _Planned(Operation(name=layer.name, op_type=layer.type, device=device), None)
    for _, part in structure.pipeline.sub_models if structure.pipeline else []:
        yield from _walk(plan, part, "main")


def _walk_block(plan: Any, block: Any) -> Iterator[_Planned]:
    for op in block.operations:
        for inner in op.blocks:
            yield from _walk_block(plan, inner)
        op_type = op.operator_name.rpartition(".")[2]  # such as ios17.conv
        if arithmetic.is_constant(op_type):
            continue
        if usage := plan.get_compute_device_usage_for_mlprogram_operation(op):
            cost = plan.get_estimated_cost_for_mlprogram_operation(op)
            operation = Operation(
                name=op.outputs[0].name if op.outputs else op_type,
                op_type=op_type,
                device=DEVICES[type(usage.preferred_compute_device)],
            )
            yield _Planned(operation, cost and cost.weight)
