"""What the parent prepares for a worker whose CPU is not its own. tests/arm runs the result."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import small_models
from backbench.backends import recipes
from backbench.backends.catalog import installed
from backbench.backends.openvino import offers
from backbench.models.convert.service import ConvertService
from backbench_runners.cpu_facts import CpuFacts
from backbench_runners.tensor_files import write_tensors


def cpu(family, features):
    return CpuFacts(family=family, model="another", features=features, is_emulated=False)


def case_of(plan, path):
    text = f"model = '{path}'\ntargets = ['openvino:cpu']\nprecisions = ['int8']"
    return plan(text).groups[0].cases[-1]


@pytest.mark.parametrize("parent_saturates", [False, True])
def test_the_workers_cpu_decides_the_recipe(plan, workspace, monkeypatch, parent_saturates):
    monkeypatch.setattr(recipes, "int8_saturates", lambda _: parent_saturates)
    case, backend = case_of(plan, small_models.cnn()), installed().backend("openvino:cpu")

    def recipe(own):
        elsewhere = replace(workspace, cpu_of=lambda _: own)
        text = backend.prepare("int8-asymmetric", case, elsewhere).description
        return "7-bit" in text, "int8 around convolutions" in text

    assert recipe(cpu("arm", None)) == (False, True)
    assert recipe(cpu("x86", ["avx2"])) == (True, False)
    assert recipe(cpu("x86", ["avx_vnni"])) == (False, False)
    assert recipe(cpu("x86", None)) == (parent_saturates, False)


def test_a_worker_on_arm_is_offered_no_groups_of_activations(plan, workspace):
    case = replace(case_of(plan, small_models.mlp()), precision="fp32")
    for family in ("arm", "x86"):
        elsewhere = replace(workspace, cpu_of=lambda _, family=family: cpu(family, None))
        has_groups = any(one.settings for one in offers.candidates(case, elsewhere))
        assert has_groups == (family == "x86")


def test_no_plain_convolution_is_left_with_a_zero_point_or_a_change_of_type():
    source, converter = small_models.inverted_residual(), ConvertService()
    inputs = {"x": small_models.normal(1, 3, 16, 16)}
    write_tensors(Path("x.npz"), inputs)
    converter.calibrate(source, [Path("x.npz")], 1, Path())
    converter.to_int8(source, Path("int8.onnx"), Path(), False, 7, signs_convolutions=True)

    onnx.checker.check_model("int8.onnx", full_check=True)
    graph = onnx.load("int8.onnx").graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    writers = {node.output[0]: node for node in graph.node}
    readers = {node.input[0]: node for node in graph.node}
    types = {}
    for node in (one for one in graph.node if one.op_type == "Conv" and one.name != "/f"):
        zero, after = stored[writers[node.input[0]].input[2]], readers[node.output[0]]
        assert (zero, after.op_type) == (0, "QuantizeLinear")
        assert stored[after.input[2]].dtype == zero.dtype
        types[node.name] = zero.dtype.name
    assert types == {"/a": "int8", "/c": "uint8", "/d": "int8", "/h": "uint8", "/j": "int8"}

    exact, found = (
        onnxruntime.InferenceSession(path).run(None, inputs)[0] for path in (source, "int8.onnx")
    )
    assert np.linalg.norm(found - exact) < 0.04 * np.linalg.norm(exact)
