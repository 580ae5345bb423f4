"""Graph edits that the conversions share."""

import graphlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from onnx import inliner, version_converter

from backbench.models import onnx_reader, weights


def load(path: Path, least_opset: int = 1) -> onnx.ModelProto:
    """Load a model at this opset or later, with its axes named and its weights constant."""
    model = onnx_reader.parse(path)
    replace(model.graph.input, onnx_reader.real_inputs(model.graph))
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    onnx_reader.name_dims(model.graph)
    if opset(model) >= least_opset:
        return model
    for tensor in weights.tensors(model):
        if weights.byte_size(tensor) <= 8 * weights.SMALL_ELEMENTS:
            weights.embed(tensor, path.parent)
    model = version_converter.convert_version(inlined(model), least_opset)
    needed = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    return model


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Put each local function's nodes in place of its calls, where a conversion can reach them."""
    return inliner.inline_local_functions(model) if model.functions else model


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, or that the nodes in its bodies read."""
    nodes = list(graph.node)
    sources = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = {}
    for at, node in enumerate(nodes):
        reads = list(node.input)
        for body in weights.bodies(node):
            sort_nodes(body)
            reads += _outer_reads(body)
        needs[at] = [sources[name] for name in reads if name in sources]
    replace(graph.node, [nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()])


def _outer_reads(body: onnx.GraphProto) -> list[str]:
    """List the tensors that a body takes from the graphs around it."""
    own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
    own.update(name for node in body.node for name in node.output)
    reads = [value.name for value in body.output]
    for node in body.node:
        reads += [*node.input, *(n for inner in weights.bodies(node) for n in _outer_reads(inner))]
    return [name for name in reads if name not in own]


def opset(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)


def replace(field: object, items: Iterable[object]) -> None:
    """Set a repeated protobuf field from items that may belong to it."""
    kept = list(items)
    del field[:]  # type: ignore[attr-defined]
    field.extend(kept)  # type: ignore[attr-defined]


def drop_unused_weights(graph: onnx.GraphProto) -> None:
    used = {name for node in weights.nodes(graph) for name in node.input}
    used |= {value.name for g in weights.graphs(graph) for value in g.output}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def fold(model: onnx.ModelProto, folder: Path, destination: Path) -> None:
    """Write the model with its constants and batch norms folded."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(destination)
    key = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(key, weights.WEIGHTS_FILE)
    # Moving a DequantizeLinear with no zero point past a Reshape clips a signed tensor at zero.
    disabled = ["MatMulAddFusion", "QDQPropagationTransformer"]
    open_session(model, folder, options, disabled_optimizers=disabled)


def open_session(model: onnx.ModelProto, folder: Path, options: Any, **arguments: Any) -> Any:
    """Load a model whose weights lie in `folder` into ONNX Runtime, on the CPU."""
    from onnxruntime import InferenceSession

    options.log_severity_level = 3
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(folder))
    providers = ["CPUExecutionProvider"]
    return InferenceSession(model.SerializeToString(), options, providers, **arguments)
