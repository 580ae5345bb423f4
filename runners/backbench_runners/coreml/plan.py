"""Reads where each operation runs from Core ML's compute plan."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import coremltools as ct
from coremltools.models import compute_device
from coremltools.models.compute_plan import MLComputePlan

from backbench_runners import protocol
from backbench_runners.protocol import ANY_DEVICE, Operation, Placement, Shapes, UnsupportedError
from backbench_runners.replies import replayable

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
    ANY_DEVICE: ct.ComputeUnit.ALL,
}
Planned = Iterator[tuple[Operation, float | None, int | None]]
"""Each operation, its estimated cost, and how often it runs: None within a loop or a branch."""


@dataclass(frozen=True, kw_only=True)
class Description(protocol.Interface):
    """What the parent has read from the model. It travels in `LoadSpec.model_facts`."""

    images: list[str]
    """The inputs that are images."""
    onnx_tensors: dict[str, tuple[str, int]]
    """For a converted model: the name here of each ONNX input and output, and its rank."""
    function: str
    has_state: bool
    precisions: dict[str, str | None]
    """Each operation's precision, by its result's name. Empty for neural networks and pipelines."""
    deciding: dict[str, str | None]
    """The same for the operations that the program's precision is judged by."""
    reads: dict[str, list[str]]
    palettes: dict[str, str]
    """For operations whose weights are in a palette: its width, such as `palette4`."""

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "Description":
        return replace(cls(**facts), inputs=[protocol.Port(**port) for port in facts["inputs"]])

    def with_palette_widths(self) -> "Description":
        """Name each palette's precision by its width, in place of `compressed-weights`."""
        named = {name: f"{palette}-weights" for name, palette in self.palettes.items()}
        deciding = {name: named.get(name, found) for name, found in self.deciding.items()}
        return replace(self, precisions=self.precisions | named, deciding=deciding)


def read(compiled: Path, device: str, model: Description) -> Placement:
    """Read where each operation runs at the model's default shapes."""
    operations = [
        vars(op) | {"cost": cost, "runs": runs} for op, cost, runs in _load(compiled, device, model)
    ]
    return placement(operations, device, model.deciding, is_program=bool(model.precisions))


@replayable("coreml plan")
def placement(
    operations: list[dict[str, Any]], device: str, deciding: dict[str, str | None], is_program: bool
) -> Placement:
    """Turn the plan's operations, each with its device, cost and runs, into kernels."""
    planned = [
        (Operation(name=o["name"], op_type=o["op_type"], device=o["device"]), o["cost"], o["runs"])
        for o in operations
    ]
    has_costs = any(cost for _, cost, _ in planned)
    kernels = []
    for op, cost, runs in planned:
        # A neural network has no types. On the Neural Engine it runs in fp16.
        untyped = "fp16" if op.device == "ane" and not is_program else None
        precision = deciding.get(op.name, untyped)
        macs = None if op.name in deciding or not deciding else 0
        cost = (cost or 0.0) if has_costs else None
        kernels.append(
            protocol.Kernel(device=op.device, precision=precision, macs=macs, cost=cost, runs=runs)
        )
    elsewhere = [op for op, _, _ in planned if device not in (op.device, ANY_DEVICE)]
    return Placement(kernels=kernels, off_device=elsewhere if planned else None)


def costs(compiled: Path, device: str, model: Description) -> protocol.Steps:
    steps = [
        protocol.Step(
            name=op.name,
            op_type=op.op_type,
            time_ms=cost or 0.0,
            precision=model.precisions.get(op.name),
            device=op.device,
            origins=[op.name],
            reads=model.reads.get(op.name, []),
        )
        for op, cost, _ in _load(compiled, device, model)
    ]
    if not any(step.time_ms for step in steps):
        raise UnsupportedError("Core ML's compute plan has no costs for it")
    return protocol.Steps(steps=steps, are_weights=True)


def read_at_shapes(package: Path, shapes: Shapes, device: str, model: Description) -> Placement:
    """Read the plan of a copy of a flexible model, which has the case's shapes as its default."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, package.name)
        (shutil.copytree if package.is_dir() else shutil.copyfile)(package, copy)
        file = next(copy.rglob("*.mlmodel")) if package.is_dir() else copy
        spec = ct.utils.load_spec(str(file))
        functions = (each for each in spec.description.functions if each.name == model.function)
        for feature in next(functions, spec.description).input:
            if feature.type.HasField("multiArrayType") and feature.name in shapes:
                array, shape = feature.type.multiArrayType, shapes[feature.name]
                array.shape[:] = shape
                array.enumeratedShapes.shapes.sort(key=lambda choice: choice.shape != shape)
        file.chmod(0o600)
        file.write_bytes(spec.SerializeToString())
        compiled = ct.utils.compile_model(str(copy), str(Path(folder, "copy.mlmodelc")))
        return read(Path(compiled), device, model)


def _load(compiled: Path, device: str, model: Description) -> Planned:
    plan = MLComputePlan.load_from_path(str(compiled), UNITS[device])
    return _walk(plan, plan.model_structure, model.function)


def _walk(plan: Any, structure: Any, function: str) -> Planned:
    if structure.program:
        yield from _walk_block(plan, structure.program.functions[function].block)
    for layer in structure.neuralnetwork.layers if structure.neuralnetwork else []:
        if usage := plan.get_compute_device_usage_for_neuralnetwork_layer(layer):
            device = DEVICES[type(usage.preferred_compute_device)]
            yield Operation(name=layer.name, op_type=layer.type, device=device), None, 1
    for _, part in structure.pipeline.sub_models if structure.pipeline else []:
        yield from _walk(plan, part, "main")


def _walk_block(plan: Any, block: Any, runs: int | None = 1) -> Planned:
    for op in block.operations:
        for inner in op.blocks:
            yield from _walk_block(plan, inner, None)
        op_type = op.operator_name.rpartition(".")[2]  # such as ios17.conv
        if op_type.startswith("const"):
            continue
        if usage := plan.get_compute_device_usage_for_mlprogram_operation(op):
            cost = plan.get_estimated_cost_for_mlprogram_operation(op)
            name = op.outputs[0].name if op.outputs else op_type
            device = DEVICES[type(usage.preferred_compute_device)]
            yield Operation(name=name, op_type=op_type, device=device), cost and cost.weight, runs
