"""Dynamic int8 as `onnxruntime.quantization` makes it."""

from collections.abc import Collection
from pathlib import Path

from onnx import TensorProto

from backbench.backends.onnxruntime.convert.rewriting import Product, Rewriter
from backbench.models import onnx_reader, weights
from backbench_runners.protocol import UnsupportedError

OPSET = 13


def fuse_attention(source: Path, destination: Path) -> None:
    """Apply ONNX Runtime's offline fusions for transformers, after which one kernel attends."""
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(source), "bert", opt_level=0)
    if not fused.get_nodes_by_op_type("Attention"):
        raise UnsupportedError("ONNX Runtime's optimizer finds no attention that it can fuse")
    fused.save_model_to_file(str(destination), use_external_data_format=True)


def plain_products(rewriter: Rewriter) -> None:
    """Make each product a MatMul that reads its weights directly, as the quantizer needs."""

    def write(product: Product) -> None:
        name = rewriter.plain_name(product.matrix)
        rewriter.emit("MatMul", [product.operand, name], product.result, product.node.name)

    rewriter.replace_products(write)


def chosen_nodes(
    rewriter: Rewriter, with_convolutions: bool, float_layers: Collection[str]
) -> list[str]:
    """Name the nodes to quantize, or raise UnsupportedError if there are none."""
    op_types = ["LSTM", "Attention", *(["Conv"] if with_convolutions else [])]
    others = (
        node
        for node in weights.nodes(rewriter.model.graph)
        if node.op_type in op_types and rewriter.weight_count(node)
    )
    nodes = [*(product.node for product in rewriter.products()), *others]
    if names := [
        node.name for node in nodes if not any(n in float_layers for n in node.output[:1])
    ]:
        return names
    raise UnsupportedError("the model has no convolution, matrix or LSTM weights to quantize")


def quantize(
    source: Path, destination: Path, nodes: list[str], bits: int, is_unsigned: bool
) -> None:
    """Quantize the named nodes. The folder of `source` takes the intermediate files."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantized = source.with_name("quantized.onnx")
    quantize_dynamic(
        source,
        quantized,
        op_types_to_quantize=["MatMul", "LSTM", "Attention", "Conv"],
        nodes_to_quantize=nodes,
        per_channel=True,
        reduce_range=bits == 7,
        weight_type=QuantType.QUInt8 if is_unsigned else QuantType.QInt8,
        use_external_data_format=True,
        # ONNX can't infer the types that follow ONNX Runtime's own operators.
        extra_options={"EnableSubgraph": True, "DefaultTensorType": TensorProto.FLOAT},
    )
    weights.ModelWriter(destination).save(onnx_reader.parse(quantized), quantized.parent)
