"""Which types a quant_config's rules give to a model's nodes."""

import numpy as np
import pytest

from backbench.backends.npu import config
from backbench.backends.npu.setup import assign
from backbench.errors import BackbenchError
from backbench.models import builtin
from backbench.scenario.loading import SHIPPED
from backbench_runners.npu.nodes import nodes_of
from npu_oracle import COMPILES_KERNELS
from npu_programs import SAMPLES, X, assigned, compiled, everything, in_float, shared, sqnr_db
from small_models import MLP_WEIGHTS, mlp, normal, save

pytestmark = COMPILES_KERNELS


def test_the_real_1b_config_matches_and_the_shipped_one_has_its_effect(tmp_path):
    real = shared("artifacts/action_dit_1b.quant_config.json")
    matched = assign(real, nodes_of(builtin.build("builtin:action-dit-1b").outline())).matched
    assert [matched[op] for op in ("MatMul", "Softmax", "Gemm")] == [310, 56, 4]

    graph = builtin.build("builtin:action-dit-1b?width=32&depth=2&heads=4&image_tokens=10")
    graph.save(path := tmp_path / "model.onnx")
    shapes = {"x": (65, 32), "lang_c": (64, 32), "img_c": (10, 32), "lang_mask": (64,)}
    sample = {name: normal(1, *shape) for name, shape in shapes.items()}
    sample |= {"t": np.int32([700]), "freq": np.int32([25])}
    theirs, ours = (
        compiled(path, loaded.config.document(), [sample])[0]
        for loaded in (real, config.read(SHIPPED / "npu/action-dit.json"))
    )
    assert np.array_equal(theirs.run(sample)["actions"], ours.run(sample)["actions"])
    in_floats = {node.op for node, step in theirs.steps.items() if step.unit == "float"}
    assert in_floats == {"Mul", "Sin", "Cos", "Concat"}


def types_of(document):
    program, _ = compiled(mlp(), document, SAMPLES)
    return {node.name: list(step.types.values()) for node, step in program.steps.items()}


def test_a_rule_for_fewer_nodes_takes_precedence():
    document = everything("int16") | {
        "op_config": {"matmul": {"qtype": "dual-int16"}, "ADD": {"InputType1": "int32"}},
        "subgraph_config": {"middle": {"inputs": ["/b"], "outputs": ["d"], "qtype": "int8"}},
        "node_config": {"/c": {"qtype": "float16"}, "/d": {"input0": "int16"}},
    }
    assert types_of({})["/a"] == ["int8", "int8"]
    assert types_of(everything("int16"))["/a"] == ["int16", "int8"]
    assert types_of(document) == {
        "/a": ["int16", "int16"],
        "/b": ["int8", "int8"],
        "/c": ["float16"],
        "/d": ["int16", "int8"],
        "/y": ["int16", "int32"],
    }


@pytest.mark.parametrize(
    "document",
    [
        everything("int16") | {"node_config": {"/aa": {"qtype": "int8"}}},
        {"op_config": {"Conv": {"qtype": "int16"}}},
        {"subgraph_config": {"s": {"inputs": ["/d"], "outputs": ["/a"], "qtype": "int16"}}},
    ],
)
def test_a_config_that_matches_no_node_is_an_error(document):
    with pytest.raises(BackbenchError, match="matches no node"):
        assigned(mlp(), document)


@pytest.mark.parametrize(
    "document",
    [
        everything("dual-int16", model_output_type="int8"),
        everything("dual-int16") | {"node_config": {"/y": {"OutputType": "int8"}}},
        everything("float32") | {"node_config": {"/y": {"OutputType": "int8"}}},
    ],
)
def test_an_output_type_puts_the_output_on_its_grid(document):
    program, made = compiled(mlp(), document, SAMPLES)
    own = made.spec.ranges["y"]
    steps = program.run(X)["y"] / (max(own.high, -own.low) / 127)
    assert np.abs(steps - np.rint(steps)).max() < 1e-4


def test_float16_rounds_and_int32_helps_a_softmax():
    text = "m (float[1, 8, 64] x) => (float[1, 8, 128] y) { a = MatMul(x, w1) y = Softmax(a) }"
    path = save("m.onnx", text, w1=20 * MLP_WEIGHTS["w1"])

    def softmax_in(kind):
        document = everything("dual-int16") | {"op_config": {"softmax": {"qtype": kind}}}
        return compiled(path, document, SAMPLES)[0].run(X)["y"]

    halves = softmax_in("float16")
    assert np.array_equal(halves, halves.astype(np.float16))
    want = in_float(path, X)["y"]
    assert sqnr_db(softmax_in("int32"), want) > sqnr_db(softmax_in("int8"), want) + 20
