"""Tests examples/backbench-litert, which is installed as another package would be."""

import importlib
import re
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from backbench_runners.protocol import LoadSpec, UnsupportedError
from backbench_runners.tensor_files import read_tensors
from backbench_runners.timing import time_calls
from tflite_graphs import Graph, schema

pytestmark = pytest.mark.runtime

EXAMPLE = Path(__file__).parents[2] / "examples" / "backbench-litert"
PRECISIONS = ["fp32", "fp16-weights", "int8-weights", "int8-dynamic", "int8"]
# Multiples of 1/64 are exact in fp16, and in int8 with this scale.
WEIGHT_SCALE, INPUT_SCALE, OUTPUT_SCALE = 1 / 64, 1 / 32, 1 / 4
INT8_WEIGHTS = np.random.default_rng(0).integers(-32, 32, (48, 64), dtype=np.int8)
WEIGHTS = INT8_WEIGHTS * np.float32(WEIGHT_SCALE)


def dense(precision="fp32", batch=-1, then=None, custom_name=None):
    """Make y = x @ WEIGHTS.T, and then another operator if one is named."""
    graph = Graph()
    if precision == "int8":
        x = graph.tensor("x", [batch, 64], "int8", INPUT_SCALE, zero_point=3)
        y = graph.tensor("y", [batch, 48], "int8", OUTPUT_SCALE, zero_point=-5)
    else:
        x, y = graph.tensor("x", [batch, 64]), graph.tensor("y", [batch, 48])
    if precision == "int4":
        weights = graph.tensor("w", WEIGHTS.shape, "int4", 1.0, content=b"\x11" * (48 * 32))
    elif precision.startswith("int8"):
        weights = graph.constant(INT8_WEIGHTS, WEIGHT_SCALE)
    else:
        weights = graph.constant(WEIGHTS.astype("float32" if precision == "fp32" else "float16"))
    if precision.endswith("-weights"):
        weights = graph.op("DEQUANTIZE", [weights], graph.tensor("w", WEIGHTS.shape))
    graph.op("FULLY_CONNECTED", [x, weights, -1], y)
    if then:
        y = graph.op(then, [y], graph.tensor("z", [batch, 48]), custom_name)
    graph.graph.inputs, graph.graph.outputs = [x], [y]
    return graph


def sample(batch):
    steps = np.random.default_rng(batch).integers(-64, 64, (batch, 64))
    return (steps * INPUT_SCALE).astype(np.float32)


@pytest.fixture(autouse=True)
def plugin(install_plugin):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    install_plugin("\n".join(lines), EXAMPLE / "src")


@pytest.fixture
def runner(plugin):
    return importlib.import_module("backbench_litert.runner").LiteRtRunner()


def load(runner, graph, shapes, outputs=("y",), threads=1, **fields):
    spec = LoadSpec(
        model=str(graph.save()),
        device="cpu",
        precision="as-built",
        threads=threads,
        shapes=shapes,
        min_shapes=shapes,
        opt_shapes=shapes,
        max_shapes=shapes,
        fixed_dims={},
        output_names=list(outputs),
        **fields,
    )
    runner.load(spec)


def test_each_half_imports_only_its_public_module():
    for file in (EXAMPLE / "src" / "backbench_litert").glob("*.py"):
        text = file.read_text(encoding="utf-8")
        modules = set(re.findall(r"^ *(?:from|import) ([\w.]+)", text, re.MULTILINE))
        if file.name == "backend.py":
            assert modules == {"backbench.plugin"}
        else:
            core = {m for m in modules if m.split(".")[0] in ("backbench", "backbench_runners")}
            assert core <= {"backbench_runners.protocol"}


@pytest.mark.parametrize("profile", [None, "."])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_outputs_match_numpy_at_each_shape_and_on_a_second_call(runner, precision, profile):
    load(runner, dense(precision), {"x": [3, 64]}, profile=profile)
    tolerance = {"int8": OUTPUT_SCALE, "int8-dynamic": 0.1}.get(precision, 1e-5)
    for x in map(sample, (3, 7, 1)):
        call = runner.bind({"x": x})
        for _ in range(2):
            np.testing.assert_allclose(runner.outputs(call())["y"], x @ WEIGHTS.T, atol=tolerance)


@pytest.mark.parametrize("precision", [*PRECISIONS, "int4"])
def test_the_precision_is_read_from_the_model_and_agrees_with_its_kernel(runner, precision):
    load(runner, dense(precision), {"x": [5, 64]}, profile=".")
    runner.bind({"x": sample(5)})()
    label = precision if precision in PRECISIONS else None
    assert runner.describe(Path("model.tflite"), "cpu").precision == label
    matrix_work = [(k.precision, k.macs) for k in runner.placement({}).kernels if k.macs]
    assert matrix_work == [(label, 5 * 64 * 48)]
    steps = [step for step in runner.profile().steps if step.op_type == "Fully Connected"]
    assert [step.precision for step in steps] == ["fp32" if "weights" in precision else label]


@pytest.mark.parametrize(("hint", "label"), [(b"fp16accfp16", None), (b"fp16accfp32", "fp32")])
def test_the_precision_is_unknown_if_the_model_lets_the_cpu_choose(runner, hint, label):
    graph = dense()
    graph.model.metadata = [schema.MetadataT("reduced_precision_support", graph.buffer(hint))]
    assert runner.describe(graph.save(), "cpu").precision == label


@pytest.mark.parametrize("threads", [1, 3])
def test_the_threads_are_set_and_counted(runner, threads):
    load(runner, dense(), {"x": [1, 64]}, threads=threads)
    assert runner.placement({}).threads == threads


def test_the_profile_has_the_kernels_of_xnnpack_and_of_litert(runner):
    load(runner, dense(then="ZEROS_LIKE"), {"x": [256, 64]}, ["z"], profile=".")
    call = runner.bind({"x": sample(256)})
    for _ in range(3):
        call()
    found = runner.profile()
    *_, product, last = found.steps
    assert (product.origins, last.origins) == (["Fully Connected #1"], ["ZEROS_LIKE #1"])
    assert product.time_ms > 0
    assert not found.are_weights


def test_a_signature_names_the_inputs_and_outputs(runner):
    graph = dense().sign("serving_default", "features", "scores")
    found = runner.describe(graph.save(), "cpu")
    assert ([port.name for port in found.inputs], found.outputs) == (["features"], ["scores"])
    load(runner, graph, {"features": [2, 64]}, ["scores"], profile=".")
    outputs = runner.outputs(runner.bind({"features": sample(2)})())
    np.testing.assert_allclose(outputs["scores"], sample(2) @ WEIGHTS.T, atol=1e-5)


@pytest.mark.parametrize(
    ("graph", "fields", "reason"),
    [
        (dense(batch=1), {}, r"'x' can't be \[2, 64\]; it takes \[1, 64\]"),
        (dense().sign("a", "x", "y").sign("b", "x", "y"), {}, r"several signatures \(a, b\)"),
        (dense(then="CUSTOM", custom_name="Mine"), {}, "custom op: Mine"),
        (dense(), {"options": {"fast": "1"}}, "takes no `options`; found fast"),
    ],
)
def test_what_cannot_run_as_asked_is_skipped_with_the_reason(runner, graph, fields, reason):
    with pytest.raises(UnsupportedError, match=reason):
        load(runner, graph, {"x": [2, 64]}, **fields)


def test_integers_that_the_input_cannot_hold_are_an_error(runner):
    load(runner, dense("int8"), {"x": [1, 64]})
    with pytest.raises(ValueError, match="'x' has values that int8 can't hold"):
        runner.bind({"x": np.full((1, 64), 200)})


def test_a_file_of_another_kind_is_named_as_such(runner):
    Path("page.tflite").write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match="lacks the identifier TFL3"):
        runner.describe(Path("page.tflite"), "cpu")


def test_devices_lists_the_target_and_says_why_it_is_not_checked(cli):
    done = cli("devices", "--check", "-t", "litert:cpu", "--json")
    (device,), (check,) = done.json["devices"], done.json["checks"]
    assert (done.code, device["usable"], check["passed"]) == (0, True, None)
    assert set(device["precisions"]) == set(PRECISIONS)


def test_run_needs_no_target_or_precision(cli):
    model = dense("fp16-weights").save()
    flags = ["--quick", "--dim", "x_0=4", "--threads", "2", "--save-outputs", "saved", "--json"]
    done = cli("run", model, *flags)
    (row,) = done.json["cases"]
    assert (done.code, row["target"], row["status"]) == (0, "litert:cpu", "ok")
    assert (row["precision"], row["ran_precision"]) == ("fp16-weights", "fp16-weights")
    assert (row["threads"], row["cosine"]) == (2, None)
    saved = read_tensors(row["outputs_file"])
    assert saved["x"].shape == (4, 64)
    np.testing.assert_allclose(saved["y"], saved["x"] @ WEIGHTS.T, atol=1e-4)


def test_an_onnx_model_is_the_reference_for_a_quantized_file(cli):
    # The .tflite file calls these tensors x and y.
    text = "g (float[batch, 64] rows) => (float[batch, 48] out) { out = MatMul(rows, w) }"
    source = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {text}')
    source.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS.T, "w"))
    onnx.save(source, "model.onnx")
    scenario = f'model = "model.onnx"\n[target."litert:cpu"]\nmodel = "{dense("int8").save()}"'
    Path("case.toml").write_text(scenario)
    done = cli("run", "case.toml", "-t", "litert:cpu", "--dim", "batch=8", "--quick", "--json")
    (row,) = done.json["cases"]
    assert row["ran_precision"] == "int8"
    assert 20 < row["sqnr_db"] < 40


def test_run_says_that_a_truncated_file_is_damaged(cli):
    model = dense().save()
    model.write_bytes(model.read_bytes()[:200])
    done = cli("run", model, "--quick")
    assert done.code
    assert "model.tflite is damaged" in " ".join((done.stdout + done.stderr).split())


def test_profile_gives_measured_times(cli):
    done = cli(
        "profile", dense("int8").save(), "--quick", "--no-roofline", "--shape", "x=256x64", "--json"
    )
    (found,), ops = done.json["profiles"], {op["op_type"]: op for op in done.json["ops"]}
    assert (done.code, found["timing"], found["precision"]) == (0, "measured", "int8")
    assert ops["Fully Connected"]["ran_precision"] == "int8"


def test_ab_times_both_files_and_sees_that_the_outputs_differ(cli):
    base, head = dense().save("base.tflite"), dense(then="NEG")
    head.graph.tensors[1].name, head.graph.tensors[-1].name = "product", "y"
    flags = ["--quick", "--budget=1", "--threshold=900%", "--threads=1", "--no-profile", "--json"]
    done = cli("ab", base, head.save("head.tflite"), *flags)
    by_metric = {found["metric"]: found for found in done.json["comparisons"]}
    assert min(by_metric["latency"]["base"], by_metric["latency"]["head"]) > 0
    assert by_metric["accuracy"]["output_cosine"] == pytest.approx(-1)


def test_a_recurrent_layer_starts_every_call_from_zeros(runner):
    graph = Graph()
    x, hidden, y = (graph.tensor(name, [2, 64]) for name in "xhy")
    graph.graph.tensors[hidden].isVariable = True
    identity, bias = (graph.constant(w.astype("f")) for w in (np.eye(64), np.zeros(64)))
    graph.op("RNN", [x, identity, identity, bias, hidden], y)
    graph.options("RNNOptions")
    graph.graph.inputs, graph.graph.outputs = [x], [y]
    load(runner, graph, {"x": [2, 64]})
    time_calls(runner.bind({"x": sample(2)}), 10**12, 3)
    np.testing.assert_array_equal(runner.outputs(None)["y"], sample(2))


def test_each_sample_starts_from_a_resource_variables_initial_value(runner):
    graph = Graph()

    def handle():
        tensor = graph.op("VAR_HANDLE", [], graph.tensor("total", [], "resource"))
        graph.options("VarHandleOptions", container="", sharedName="total")
        return tensor

    graph.op("CALL_ONCE", [], None)
    graph.options("CallOnceOptions", initSubgraphIndex=1)
    x, total = graph.tensor("x", [2, 64]), handle()
    before = graph.op("READ_VARIABLE", [total], graph.tensor("before", [2, 64]))
    y = graph.op("ADD", [x, before], graph.tensor("y", [2, 64]))
    graph.op("ASSIGN_VARIABLE", [total, y], None)
    graph.graph.inputs, graph.graph.outputs = [x], [y]
    graph.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[], outputs=[])
    graph.model.subgraphs.append(graph.graph)
    graph.op("ASSIGN_VARIABLE", [handle(), graph.constant(np.ones((2, 64), "f"))], None)
    load(runner, graph, {"x": [2, 64]})
    for _ in range(2):
        np.testing.assert_array_equal(
            runner.outputs(runner.bind({"x": sample(2)})())["y"], sample(2) + 1
        )
