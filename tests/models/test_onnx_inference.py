"""The work and the shapes of models with loops, branches and functions."""

import onnx
import pytest

import nested_models
from backbench.models.onnx_analysis import graph_at
from nested_models import LIGHT, NESTED, PRODUCT, STEERED


def graph_of(text):
    path = nested_models.save(text)
    shapes = {name: list(value.shape) for name, value in nested_models.sample(path).items()}
    return graph_at(onnx.load(path), shapes)


@pytest.mark.parametrize("name", NESTED)
def test_nested_work_counts_times_its_trips(name):
    text, products = NESTED[name]
    graph = graph_of(text)
    assert (graph.macs, graph.fixed_outputs) == (products * PRODUCT, {"y"})


@pytest.mark.parametrize("name", STEERED)
def test_work_that_the_data_decides_is_unknown(name):
    graph = graph_of(STEERED[name])
    assert graph.macs is None
    assert set(graph.nodes[-1].nested_macs.values()) == {None}


@pytest.mark.parametrize(("name", "products"), [("branches", 1), ("einsum", 1), ("lstm", 8)])
def test_equal_branches_and_fused_operators_are_counted(name, products):
    assert graph_of(LIGHT[name]).macs == products * PRODUCT


def test_a_state_that_grows_is_followed_trip_by_trip():
    graph = graph_of("""(float[8, 32] x) => (float[rows, 32] y) {
        y = Loop<body = step (int64 i, bool go, float[a, 32] h) => (bool again, float[b, 32] next) {
            again = Identity(go)
            product = MatMul(h, v)
            next = Concat<axis = 0>(product, x)
        }>(five, yes, x)
    }""")
    assert (graph.macs, graph.elements["y"]) == ((1 + 2 + 3 + 4 + 5) * PRODUCT, 6 * 8 * 32)


def test_a_function_that_calls_itself_has_unknown_work():
    graph = graph_of("""(float[8, 32] x) => (float[8, 32] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["": 17, "local": 1]>
        Again(a) => (b) { b = local.Again(a) }""")
    assert graph.macs is None
