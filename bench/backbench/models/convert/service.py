"""The conversions of an ONNX model that the recipes ask a worker for."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

from backbench.models import builtin, weights
from backbench.models.convert import editing, int8
from backbench.models.convert.float_layers import follow_names
from backbench_runners.service import read_tensors, write_tensors

_BF16_OPSET = {"MatMul": 13, "Gemm": 13, "Conv": 22}
_FOLDED = "folded.onnx"
_RANGES = "ranges.npz"


class ConvertService:
    def write_builtin(self, source: str, destination: Path) -> None:
        builtin.build(source).save(destination)

    def name_dims(self, source: Path, destination: Path) -> None:
        weights.ModelWriter(destination).save(editing.load(source), source.parent)

    def inline_functions(self, source: Path, destination: Path) -> None:
        weights.ModelWriter(destination).save(editing.inlined(editing.load(source)), source.parent)

    def to_fp16(self, source: Path, destination: Path) -> None:
        """Convert the whole graph to fp16, between fp32 inputs and outputs."""
        from onnxruntime.transformers.float16 import convert_float_to_float16

        # Inferred before the weights come in: past 2 GiB, protobuf can't carry them.
        model = onnx.shape_inference.infer_shapes(editing.inlined(editing.load(source)))
        for tensor in weights.tensors(model):
            weights.embed(tensor, source.parent)
        model = convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=True)
        editing.sort_nodes(model.graph)
        weights.ModelWriter(destination).save(model, source.parent)

    def to_bf16(self, source: Path, destination: Path) -> None:
        """Convert only convolutions and matrix products, since few others have bf16 kernels."""
        ops = {node.op_type for node in editing.inlined(editing.load(source)).graph.node}
        model = editing.inlined(editing.load(source, max(_BF16_OPSET.get(op, 13) for op in ops)))
        graph, writer = model.graph, weights.ModelWriter(destination)
        typed = onnx.shape_inference.infer_shapes(model).graph
        types = {v.name: v.type.tensor_type.elem_type for v in (*typed.input, *typed.value_info)}
        stored = {tensor.name: tensor for tensor in graph.initializer}
        types |= {name: tensor.data_type for name, tensor in stored.items()}
        dtype = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
        nodes, converted = [], set()
        for node in graph.node:
            if node.op_type not in _BF16_OPSET or TensorProto.FLOAT not in map(
                types.get, node.input
            ):
                nodes.append(node)
                continue
            for index, name in enumerate(filter(None, node.input)):
                node.input[index] = narrow = f"{name}/bf16"
                if name in stored and name not in converted:
                    values = weights.read(stored[name], source.parent).astype(dtype)
                    graph.initializer.append(writer.tensor(narrow, values))
                elif name not in converted:
                    nodes.append(
                        helper.make_node("Cast", [name], [narrow], to=TensorProto.BFLOAT16)
                    )
                converted.add(name)
            result = node.output[0]
            node.output[0] = f"{result}/from_bf16"
            nodes += [node, helper.make_node("Cast", node.output, [result], to=TensorProto.FLOAT)]
        editing.replace(graph.node, nodes)
        editing.drop_unused_weights(graph)
        writer.save(model, source.parent)

    def calibrate(self, source: Path, samples: list[Path], threads: int, folder: Path) -> None:
        """Write to the folder what `to_int8` needs: the activations' ranges on the samples."""
        model = editing.load(source, int8.PER_CHANNEL_OPSET)
        if int8.needs_folding(model):
            editing.fold(model, source.parent, folder / _FOLDED)
            source = folder / _FOLDED
            model = editing.load(source)
        tensors = map(read_tensors, samples)
        ranges = int8.measure_ranges(model, source.parent, tensors, threads)
        write_tensors(folder / _RANGES, ranges)

    def to_int8(
        self,
        source: Path,
        destination: Path,
        calibrated: Path,
        symmetric: bool,
        weight_bits: int,
        float_layers: list[str] | None = None,
    ) -> None:
        path = calibrated / _FOLDED if (calibrated / _FOLDED).exists() else source
        model = editing.load(path, int8.PER_CHANNEL_OPSET)
        ranges, writer = read_tensors(calibrated / _RANGES), weights.ModelWriter(destination)
        kept: set[str] = set()
        if float_layers:
            kept = follow_names(float_layers, editing.load(source).graph, model.graph)
        graph, folder = model.graph, path.parent
        int8.Quantizer(graph, folder, ranges, writer, symmetric, weight_bits, kept).apply()
        writer.save(model, path.parent)
