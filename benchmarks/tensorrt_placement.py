"""Counts what TensorRT's int8 graph quantizes, beside what NVIDIA's rules ask. Nothing is timed.

The counting shares no code with the converter, and the numbers that are asked for come from each
model's published architecture.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from backbench.backends import recipes
from backbench.jobs.build import build
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.records.schema import Selection
from backbench.scenario.cases import Case
from backbench.scenario.plan import cases_of
from backbench.wording import count
from benchmarks.common import Finding
from benchmarks.optimizing.photos import write_crops

_TARGET = "tensorrt:cuda"
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_MOVES = ("Cast", "Constant", "Flatten", "Gather", "Identity", "Reshape", "Shape", "Transpose")
KINDS = {
    "layer": "inputs of convolutions and dense layers",
    "weights": "their weights",
    "residual": "residual inputs of an Add after a convolution",
    "average": "inputs of average pooling",
    "attention": "inputs of attention's products",
    "other": "other inputs, where a quantizer would break a fusion",
}
# ResNet-50 has 53 convolutions, 1 dense layer and 16 blocks. The encoder has 12 blocks, each with
# 6 dense layers and 2 products of activations.
_RESNET = {"layer": 54, "weights": 54, "residual": 16, "average": 1}
_ENCODER = {"layer": 72, "weights": 72, "attention": 48}


def quantized_inputs(graph: onnx.GraphProto) -> Counter[str]:
    """Count, by the keys of `KINDS`, the nodes' inputs that come from a DequantizeLinear."""
    writers = {name: node for node in graph.node for name in node.output}
    stored = {tensor.name for tensor in graph.initializer}

    def written_by(name: str) -> str:
        return writers[name].op_type if name in writers else ""

    def is_weight(name: str) -> bool:
        return written_by(name) == "DequantizeLinear" and writers[name].input[0] in stored

    def kind(node: onnx.NodeProto, at: int) -> str:
        if node.op_type in _WEIGHTED and is_weight(node.input[1]):
            return ("layer", "weights", "other")[at]
        if node.op_type == "Add" and written_by(node.input[1 - at]) == "Conv":
            return "residual"
        if node.op_type.endswith("AveragePool"):
            return "average"
        return "attention" if node.op_type == "MatMul" else "other"

    return Counter(
        kind(node, at)
        for node in graph.node
        for at, name in enumerate(node.input)
        if written_by(name) == "DequantizeLinear"
    )


def results_by_type(model: onnx.ModelProto) -> Counter[str]:
    """Count the nodes that compute something by the type of their result."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    computing = (n for n in graph.node if n.op_type not in _MOVES and "uantize" not in n.op_type)
    return Counter(onnx.TensorProto.DataType.Name(types[n.output[0]]) for n in computing)


def check(folder: Path) -> Iterator[Finding]:
    yield from encoder(folder)
    yield from resnet(folder)


def encoder(folder: Path) -> Iterator[Finding]:
    scenario = folder / "encoder.toml"
    scenario.write_text("model = 'builtin:text-encoder'\ndims.seq = 128\n")
    yield from _findings("the text encoder", scenario, _ENCODER)


def resnet(folder: Path) -> Iterator[Finding]:
    scenario, source = folder / "resnet.toml", "hf://microsoft/resnet-50"
    shapes = {"pixel_values": [[1, 3, 224, 224]]}
    selection = Selection(scenarios=[source], targets=[_TARGET], precisions=["fp32"], shapes=shapes)
    with open_probe(selection) as probe:
        (plan,) = probe.plan(selection)
        path = recipes.as_stored(cases_of([plan])[0].model, probe.workspace).make()
        write_crops(path, folder / "photos", 24)
    scenario.write_text(f"model = '{source}'\ndata = 'photos'\n")
    yield from _findings("ResNet-50", scenario, _RESNET)


def _findings(name: str, scenario: Path, asked: dict[str, int]) -> Iterator[Finding]:
    selection = Selection(scenarios=[str(scenario)], targets=[_TARGET], precisions=["int8", "fp8"])
    with open_probe(selection) as probe:
        (plan,) = probe.plan(selection)
        for case in cases_of([plan]):
            path = Preparer(probe).artifact(case, to_run=False).make()
            source = recipes.as_stored(case.model, probe.workspace).make()
            model = onnx.load(path, load_external_data=False)
            if case.precision == "int8":
                found = quantized_inputs(model.graph)
                for kind, words in KINDS.items():
                    wanted = asked.get(kind, 0)
                    yield Finding(
                        f"{name}, {words}: {wanted}", str(found[kind]), found[kind] == wanted
                    )
            types, label = results_by_type(model), f"{name} in {case.precision}"
            floats = f"{types['FLOAT16']} in fp16, {types['FLOAT']} in fp32"
            yield Finding(f"{label}, nodes", floats, None)
            yield Finding(f"{label}, on the CPU", _cosines(case, source, path), None)
    for built in build(selection, scenario.with_suffix(""), lambda _: None):
        outcome = built.reason or built.status
        yield Finding(f"{name} in {built.precision} builds", outcome, built.file is not None)


def _cosines(case: Case, source: Path, converted: Path) -> str:
    """Run both graphs node by node, and compare their first outputs on the judged samples."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    samples, results = [sample.tensors() for sample in case.samples[:8]], []
    for path in source, converted:
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        results.append([session.run(None, sample)[0].ravel() for sample in samples])
    cosines = [a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(*results, strict=True)]
    return f"worst cosine {min(cosines):.4f} of {count(len(cosines), 'sample')}"
