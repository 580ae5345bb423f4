from types import SimpleNamespace

import numpy as np
import onnx

import odd_outputs
from backbench.models.label_outputs import label_outputs


def test_labels_and_amounts_are_told_by_how_they_are_made():
    nodes = """best = ArgMax<axis = 1, keepdims = 0>(y)
        mask = Cast<to = 2>(best)
        scores, places = TopK(y, two)
        kind = Mod(places, two)
        whole = Round(y)
        picked = GatherElements<axis = 1>(whole, places)
        pixels = Cast<to = 7>(picked)"""
    outputs = "uint8[8] mask, int64[8, 2] kind, int64[8, 2] pixels"
    outline = onnx.load(odd_outputs.save("m.onnx", outputs, nodes, two=np.array([2])))
    model = SimpleNamespace(outline=outline, outputs=("mask", "kind", "pixels"), assembly=None)
    found = label_outputs(model)
    assert found == {"mask": True, "kind": True, "pixels": False}
