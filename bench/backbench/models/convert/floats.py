"""fp16 and bf16 graphs, for runtimes that take their precision from the model's types."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

from backbench.models import weights
from backbench.models.convert import editing

_BF16_OPSET = {"MatMul": 13, "Gemm": 13, "Conv": 22}


def to_fp16(source: Path, destination: Path) -> None:
    """The whole graph in fp16, between fp32 inputs and outputs."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    # Inferred before the weights come in: past 2 GiB, protobuf can't carry them.
    model = onnx.shape_inference.infer_shapes(editing.load(source))
    for tensor in weights.tensors(model):
        weights.embed(tensor, source.parent)
    model = convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=True)
    OnnxModel.graph_topological_sort(model.graph)
    weights.ModelWriter(destination).save(model, source.parent)


def to_bf16(source: Path, destination: Path) -> None:
    """Convolutions and matrix products in bf16. Few other operators have bf16 kernels."""
    ops = {node.op_type for node in editing.load(source).graph.node}
    model = editing.load(source, max(_BF16_OPSET.get(op, 13) for op in ops))
    graph, writer = model.graph, weights.ModelWriter(destination)
    typed = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*typed.input, *typed.value_info)}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    types |= {name: tensor.data_type for name, tensor in stored.items()}
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    nodes, converted = [], set()
    for node in graph.node:
        if node.op_type not in _BF16_OPSET or TensorProto.FLOAT not in map(types.get, node.input):
            nodes.append(node)
            continue
        for index, name in enumerate(filter(None, node.input)):
            node.input[index] = narrow = f"{name}/bf16"
            if name in stored and name not in converted:
                values = weights.read(stored[name], source.parent).astype(dtype)
                graph.initializer.append(writer.tensor(narrow, values))
            elif name not in converted:
                nodes.append(helper.make_node("Cast", [name], [narrow], to=TensorProto.BFLOAT16))
            converted.add(name)
        result = node.output[0]
        node.output[0] = f"{result}/from_bf16"
        nodes += [node, helper.make_node("Cast", node.output, [result], to=TensorProto.FLOAT)]
    editing.replace(graph.node, nodes)
    editing.drop_unused_weights(graph)
    writer.save(model, source.parent)
