"""What a layer costs in float, from made-up profiles, and the forecast of a mix's error."""

import pytest

from backbench.backends.promotion import Layer, Search
from backbench.jobs.optimize import layer_costs
from backbench.jobs.optimize.forecast import Forecast
from backbench.models.model import Graph, Node
from backbench.models.rounding import BY_PRECISION
from backbench.records.profiles import Op, OperatorProfile


def node(op_type, output, *inputs, macs=0):
    return Node(name=f"/{output}", op_type=op_type, inputs=[*inputs], outputs=[output], macs=macs)


GRAPH = Graph(
    [
        node("Conv", "a", "x", "w1", macs=100),
        node("Relu", "r", "a"),
        node("Conv", "b", "r", "w2", macs=300),
        node("Softmax", "s", "b"),
        node("MatMul", "c", "s", "w3", macs=200),
        node("MatMul", "d", "s", "w4", macs=200),
        node("MatMul", "y", "c", "d", macs=999),
    ],
    frozenset({"x"}),
    {"x": 1000, "r": 4000, "s": 1000, "w1": 2**20, "w2": 2**21},
)
LAYERS = layer_costs.convertible(GRAPH, BY_PRECISION["int8"], is_onnx=True)


def profile(own, before=(), after=()):
    def op(name, ms, nodes):
        return Op(node=f"/{name}", nodes=nodes, op_type="any", kernel=name, time_ms=ms, share=0)

    ops = [op(name, ms, []) for name, ms in before]
    ops += [op(name, ms, [f"/{name}"]) for name, ms in own.items()]
    ops += [op(name, ms, []) for name, ms in after]
    return OperatorProfile.model_construct(timing="measured", latency_ms=99, ops=ops)


def test_the_layers_are_those_with_weights_and_an_ir_names_its_operations():
    assert [layer.name for layer in LAYERS] == ["a", "b", "c", "d"]
    of_ir = layer_costs.convertible(GRAPH, BY_PRECISION["int8-dynamic"], is_onnx=False)
    assert [layer.name for layer in of_ir] == ["/c", "/d"]


def test_a_cost_is_the_time_saved_after_the_conversions():
    wide = profile({"a": 2, "b": 6, "c": 4, "d": 1})
    narrow = profile({"a": 1, "b": 2, "c": 1, "d": 1}, [("a", 0.5), ("c", 0.5)], [("b", 1)])
    times = layer_costs.layer_times(LAYERS, wide, narrow)
    costs = layer_costs.in_time(LAYERS, GRAPH, times, saved_ms=7, is_chained=True)
    assert costs.own == {"a": 0.5, "b": 3, "c": 2.75, "d": -0.25}
    assert costs.measured == {"a", "b", "c", "d"}
    # Only b reads integers, and its operand is four times the size of those that are converted.
    assert costs.borders == {"a": {"b": 2.0}, "b": {"a": 2.0}}


def test_without_a_profile_the_saving_is_shared_by_the_work():
    costs = layer_costs.in_time(LAYERS, GRAPH, {}, saved_ms=8, is_chained=False)
    assert (costs.own, costs.measured) == ({"a": 1, "b": 3, "c": 2, "d": 2}, set())


def test_in_memory_a_layer_costs_the_rest_of_its_weights_bytes():
    assert layer_costs.in_memory(LAYERS[:2], BY_PRECISION["int4-weights"]).own == {"a": 3.5, "b": 7}


@pytest.mark.parametrize("unexplained", [0, 0.4, 0.7])
def test_the_forecast_reaches_a_pass_although_some_error_belongs_to_no_layer(unexplained):
    shares = {str(at): 0.1 * 0.9**at / (1 - 0.9**60) for at in range(60)}

    def real_error(floats):
        return unexplained + 5 * sum(share for name, share in shares.items() if name not in floats)

    forecast = Forecast(shares, real_error([]))
    search = Search([Layer(name, name, {"fp32": 1}) for name in shares], forecast)
    for _ in range(3):
        plan, _ = search.run(is_thorough=True)
        if (error := real_error(plan)) <= 1:
            break
        forecast.add(plan, error, passes=False)
    assert 0.8 < error <= 1
