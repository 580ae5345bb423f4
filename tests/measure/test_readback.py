"""What the real CPU runtimes are found to have run, in models that hide their arithmetic."""

from pathlib import Path

import numpy as np
import onnx
import openvino as ov
import pytest

import nested_models
from backbench.measure.shares import shares, with_node_macs
from backbench.models.convert.service import ConvertService
from backbench.models.onnx_analysis import graph_at
from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.openvino.kernels import KernelReader
from backbench_runners.openvino.runner import OpenVinoRunner
from backbench_runners.protocol import LoadSpec
from nested_models import LIGHT, NESTED, STEERED

pytestmark = pytest.mark.runtime
on_both = pytest.mark.parametrize("runner", [OnnxRuntimeRunner, OpenVinoRunner])


def read_back(runner, source, precision):
    inputs, path = nested_models.sample(source), source
    shapes = {name: list(values.shape) for name, values in inputs.items()}
    if precision == "int8":
        np.savez("sample.npz", **inputs)
        Path("int8").mkdir()
        ConvertService().calibrate(source, [Path("sample.npz")], 1, Path())
        ConvertService().to_int8(source, path := Path("int8/model.onnx"), Path(), False, 7)
    every = dict.fromkeys(("shapes", "min_shapes", "opt_shapes", "max_shapes"), shapes)
    fixed = {"device": "cpu", "threads": 1, "fixed_dims": {}, "output_names": ["y"]}
    (loaded := runner()).load(LoadSpec(model=str(path), precision=precision, **fixed, **every))
    kernels = with_node_macs(loaded.placement(inputs).kernels, {})
    found, _ = shares(kernels, "cpu", precision, graph_at(onnx.load(source), shapes).macs)
    return found.ran_precision, found.precision_share


@on_both
@pytest.mark.parametrize("name", LIGHT)
def test_flags_masks_and_indices_are_not_arithmetic(runner, name):
    assert read_back(runner, nested_models.save(LIGHT[name]), "fp32") == ("fp32", 1)


@on_both
@pytest.mark.parametrize("name", NESTED)
def test_a_float_body_counts_times_its_trips(runner, name):
    text, products = NESTED[name]
    quantized = {"function": 2, "loop that collects": 5}.get(name, 1)
    _, share = read_back(runner, nested_models.save(text), "int8")
    assert share == pytest.approx(quantized / products)


@on_both
def test_the_branch_that_the_sample_takes_is_the_one_that_counts(runner):
    assert read_back(runner, nested_models.save(STEERED["branch"]), "int8") == ("fp32", 0.25)


def test_a_row_whose_loop_has_unknown_trips_carries_the_doubt(measure):
    path = nested_models.save(STEERED["loop"])
    profiled, hidden = measure(path, ["onnxruntime:cpu", "openvino:cpu"], ["int8"])
    assert (profiled.reason_code, profiled.ran_precision) == ("precision_fallback", "fp32")
    assert (hidden.ran_precision, hidden.precision_share, hidden.gmacs) == (None, None, None)
    assert "doesn't say how much of it ran in int8" in hidden.reason
    assert hidden.doubt == "the runtime doesn't say how much of it ran in int8"
    assert hidden.timed_region == "pageable host to host"


def test_openvino_runs_a_model_with_local_functions(measure):
    (row,) = measure(nested_models.save(NESTED["function"][0]), ["openvino:cpu"])
    assert (row.status, row.ran_precision, row.recipe) == ("ok", "fp32", "local functions inlined")
    assert row.gmacs == pytest.approx(2 * nested_models.PRODUCT / 1e9)


def test_under_a_16_bit_hint_a_bodys_precision_comes_from_compiling_it():
    core, path = ov.Core(), nested_models.save(NESTED["loop"][0])

    def in_fp32(model):
        return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    runtime = in_fp32(core.read_model(path)).get_runtime_model()
    found = KernelReader("cpu", "bf16", in_fp32).kernels(core.read_model(path), runtime, {})
    assert [(k.precision, k.runs) for k in found if k.macs] == [("fp32", 1), ("fp32", 5)]
