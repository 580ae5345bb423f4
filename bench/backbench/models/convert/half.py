"""Converts a graph to fp16 or bf16, between fp32 inputs and outputs."""

from collections.abc import Collection
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from backbench.models import weights
from backbench.models.convert import editing

BF16_OPSET = {"MatMul": 13, "Gemm": 13, "Conv": 22}
"""The operators that are converted to bf16, each with the first opset that allows it."""


def to_fp16(
    model: onnx.ModelProto,
    folder: Path,
    float_layers: Collection[str] = (),
    narrow_ports: Collection[str] = (),
) -> onnx.ModelProto:
    """Convert all nodes but those whose first outputs are `float_layers`.

    What passes between two such nodes stays in fp32, so it may lie beyond fp16's range.
    The inputs and outputs in `narrow_ports` become fp16 too. A decoder would otherwise cast its
    whole cache twice in every step.
    """
    from onnxruntime.transformers.float16 import convert_float_to_float16

    kept = _nodes_writing(model.graph, float_layers)
    for node in kept:  # the converter goes by the nodes' names, which ONNX leaves optional
        node.name = node.name or f"{node.output[0]}/fp32"
    kept_names = [node.name for node in kept]
    _copy_constants(model.graph, kept)
    # Inferred before the weights come in: past 2 GiB, protobuf can't carry them.
    model = onnx.shape_inference.infer_shapes(model)
    for tensor in weights.tensors(model):
        weights.embed(tensor, folder)
    own_casts = {node.name for node in model.graph.node if node.op_type == "Cast"}
    ports = (value.name for value in (*model.graph.input, *model.graph.output))
    in_fp32 = [name for name in ports if name not in narrow_ports]
    model = convert_float_to_float16(
        model, keep_io_types=in_fp32, disable_shape_infer=True, node_block_list=kept_names
    )
    if kept_names:
        _skip_round_trips(model.graph, own_casts)
        editing.drop_unused_weights(model.graph)
    editing.sort_nodes(model.graph)
    return model


def _nodes_writing(graph: onnx.GraphProto, layers: Collection[str]) -> list[onnx.NodeProto]:
    by_output = {node.output[0]: node for node in graph.node}
    if unknown := [name for name in layers if name not in by_output]:
        raise ValueError(f"no node writes {unknown[0]!r}, which was to stay in float")
    return [by_output[name] for name in layers]


def _copy_constants(graph: onnx.GraphProto, readers: list[onnx.NodeProto]) -> None:
    """Give these nodes constants of their own, since the converter rounds any that are shared."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
    copied = set()
    for node in readers:
        for index, name in enumerate(node.input):
            if name in constants and constants[name].data_type == TensorProto.FLOAT:
                node.input[index] = f"{name}/fp32"
                if name not in copied:
                    graph.initializer.append(constants[name])
                    graph.initializer[-1].name = node.input[index]
                    copied.add(name)


def _skip_round_trips(graph: onnx.GraphProto, own_casts: set[str]) -> None:
    """Remove each cast to fp16 and back that the converter has put between two fp32 nodes."""
    added = [node for node in graph.node if node.op_type == "Cast" and node.name not in own_casts]
    narrowed = {
        node.output[0]: node.input[0]
        for node in added
        if helper.get_node_attr_value(node, "to") == TensorProto.FLOAT16
    }
    for node in added:
        if node.input[0] in narrowed:
            node.op_type, node.input[0] = "Identity", narrowed[node.input[0]]
            node.ClearField("attribute")
    used = {name for node in weights.nodes(graph) for name in node.input}
    used |= {value.name for part in weights.graphs(graph) for value in part.output}
    unused = narrowed.keys() - used
    editing.replace(graph.node, [node for node in graph.node if node.output[0] not in unused])


def to_bf16(
    model: onnx.ModelProto,
    folder: Path,
    writer: weights.ModelWriter,
    float_layers: Collection[str] = (),
) -> None:
    """Convert only convolutions and matrix products, since few others have bf16 kernels."""
    graph = model.graph
    kept = {node.output[0] for node in _nodes_writing(graph, float_layers)}
    typed = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*typed.input, *typed.value_info)}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    types |= {name: tensor.data_type for name, tensor in stored.items()}
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    nodes, converted = [], set()
    for node in graph.node:
        is_fp32 = TensorProto.FLOAT in map(types.get, node.input)
        if node.op_type not in BF16_OPSET or not is_fp32 or node.output[0] in kept:
            nodes.append(node)
            continue
        for index, name in enumerate(filter(None, node.input)):
            node.input[index] = narrow = f"{name}/bf16"
            if name in stored and name not in converted:
                values = weights.read(stored[name], folder).astype(dtype)
                graph.initializer.append(writer.tensor(narrow, values))
            elif name not in converted:
                nodes.append(helper.make_node("Cast", [name], [narrow], to=TensorProto.BFLOAT16))
            converted.add(name)
        result = node.output[0]
        node.output[0] = f"{result}/from_bf16"
        nodes += [node, helper.make_node("Cast", node.output, [result], to=TensorProto.FLOAT)]
    editing.replace(graph.node, nodes)
    editing.drop_unused_weights(graph)
