"""Small ONNX models whose outputs are more than tensors of floats."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import small_models
from small_models import normal

W = normal(64, 16, seed=1, scale=0.125)
CLASSES = [f"class {index}" for index in range(16)]


def save(path, outputs, nodes, **weights):
    """Save a model that computes `y` from `x`, and then some more outputs."""
    text = f"m (float[8, 64] x) => (float[8, 16] y, {outputs}) {{ y = MatMul(x, w)\n{nodes} }}"
    return small_models.save(path, text, 18, w=W, **weights)


def drowned_list(path="drowned.onnx"):
    """Save a model in whose list int8 leaves only zeros, since another row sets the scale."""
    gains = np.array([[5000]] + [[1]] * 7, np.float32)
    nodes = """scaled = Mul(x, gains)
        product = MatMul(scaled, v)
        rest = Gather(product, later)
        states = SequenceConstruct(y, rest)"""
    weights = {"gains": gains, "v": normal(64, 16, seed=2), "later": np.arange(1, 8)}
    return save(path, "seq(float[]) states", nodes, **weights)


def classifier(path="classifier.onnx"):
    """Save a classifier with the outputs that scikit-learn's converter gives: names, and maps."""
    nodes = """p = Softmax(y)
        best = ArgMax<axis = 1, keepdims = 0>(p)
        label = Gather(names, best)"""
    model = onnx.load(save(path, "string[8] label", nodes, names=np.array(CLASSES, object)))
    model.graph.node.append(
        helper.make_node(
            "ZipMap", ["p"], ["chances"], domain="ai.onnx.ml", classlabels_strings=CLASSES
        )
    )
    chance = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, chance))
    model.graph.output.append(helper.make_value_info("chances", maps))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path)
    return Path(path)
