"""The work that a profile's kernels are credited with, in loops and functions."""

import onnx
import pytest

import nested_models
from backbench.analysis.attribution import attribute
from backbench.models.onnx_analysis import graph_at
from backbench_runners.protocol import Step
from nested_models import NESTED, PRODUCT


def macs(name, *kernels):
    graph = graph_at(onnx.load(nested_models.save(NESTED[name][0])), {"x": [8, 32]})
    steps = [Step(name=own, op_type=kind, time_ms=1, origins=[own]) for own, kind in kernels]
    return [op.gmacs and op.gmacs * 1e9 for op in attribute(steps, graph)]


def test_a_loop_has_the_work_of_all_its_trips():
    assert macs("loop", ("/z", "MatMul"), ("/y", "Loop")) == pytest.approx([PRODUCT, 5 * PRODUCT])


def test_no_kernel_of_an_inlined_function_gets_the_whole_functions_work():
    assert macs("function", ("/z/product", "MatMul"), ("/z", "LeakyRelu")) == [None, None]
