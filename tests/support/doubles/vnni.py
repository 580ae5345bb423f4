"""Stands in for a CPU with VNNI: the activations of compressed products are rounded in the graph.

The kernels stay fp32, as the real ones say that they are. The setting `weights` lists the types of
weights that qualify, and so an empty list makes a CPU without VNNI.
"""

import json
import os

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from backbench_runners.openvino.runner import OpenVinoRunner

GROUP_SIZE = "DYNAMIC_QUANTIZATION_GROUP_SIZE"


def stored_type(port):
    node = port.get_node()
    while node.get_type_name() in ("Convert", "Subtract", "Multiply", "Reshape"):
        node = node.input_value(0).get_node()
    return node.get_output_element_type(0).get_type_name()


def rounded(activations, group_size):
    groups = ops.reshape(activations, np.array([-1, group_size]), False)
    peaks = ops.reduce_max(ops.absolute(groups), np.array([1]), True)
    steps = ops.divide(ops.maximum(peaks, np.array(1e-9, "f")), np.array(127, "f"))
    values = ops.multiply(ops.round(ops.divide(groups, steps), "half_to_even"), steps)
    return ops.reshape(values, ops.shape_of(activations), False).output(0)


class Core(ov.Core):
    def compile_model(self, model, device, config):
        qualifying = json.loads(os.environ.get("DOUBLE", "{}")).get("weights", ["u8", "i8"])
        model, group_size = model.clone(), int(config.get(GROUP_SIZE, 32))
        for op in model.get_ops():
            if op.get_type_name() != "MatMul" or stored_type(op.input_value(1)) not in qualifying:
                continue
            width = op.get_input_shape(1)[op.get_attributes()["transpose_b"]]
            if group_size and group_size % 16 == 0 and width >= 16:
                op.input(0).replace_source_output(
                    rounded(op.input_value(0), min(group_size, width))
                )
        real = super().compile_model(model, device, config | {GROUP_SIZE: "0"})
        read = real.get_property
        real.get_property = lambda name: group_size if name == GROUP_SIZE else read(name)
        return real


class Runner(OpenVinoRunner):
    def __init__(self):
        super().__init__()
        self._core = Core()
