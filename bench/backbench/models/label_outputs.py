"""Tells a model's integer outputs that are labels, such as classes, from those that are amounts."""

from backbench.models.model import Model

_FLOAT = 1  # TensorProto.FLOAT, whose module takes long to import
_MAKES_LABELS = {
    *("ArgMax", "ArgMin", "ArrayFeatureExtractor", "CategoryMapper", "LabelEncoder"),
    *("LinearClassifier", "NonMaxSuppression", "NonZero", "SVMClassifier", "TopK"),
    "TreeEnsembleClassifier",
}
_MAKES_AMOUNTS = {
    *("Ceil", "Conv", "ConvInteger", "ConvTranspose", "CumSum", "Exp", "Floor", "Gemm", "MatMul"),
    *("MatMulInteger", "QuantizeLinear", "ReduceMean", "ReduceSum", "Round", "Shape", "Sigmoid"),
    *("Size", "Softmax", "Tanh"),
}
_PICKS = ("Compress", "Gather", "GatherElements", "GatherND")
_HIDES_ITS_WORK = ("If", "Loop", "Scan")


def label_outputs(model: Model) -> dict[str, bool]:
    """Say of each output whether it holds labels, if an ONNX graph shows how it is made."""
    if model.assembly and (last := model.assembly.last_part):
        return label_outputs(last.model)
    if model.outline is None:
        return {}
    graph = model.outline.graph
    if all(value.type.tensor_type.elem_type == _FLOAT for value in graph.output):
        return {}
    known: dict[str, bool] = {}
    for node in graph.node:
        read = [known[name] for name in node.input if name in known]
        if node.op_type in _MAKES_LABELS:
            known |= dict.fromkeys(node.output, True)
            if node.op_type == "TopK":  # its first output holds the values
                known[node.output[0]] = known.get(node.input[0], False)
        elif node.op_type in _MAKES_AMOUNTS:
            known |= dict.fromkeys(node.output, False)
        elif node.op_type in _PICKS and node.input[0] in known:
            known[node.output[0]] = known[node.input[0]]
        elif read and node.op_type not in _HIDES_ITS_WORK and "." not in node.domain:
            data = read[:1] if node.op_type in ("Expand", "Reshape", "Slice") else read
            known |= dict.fromkeys(node.output, any(data))
    return {name: known[name] for name in model.outputs if name in known}
