"""Reading a quant_config, and the effect of each of its keys."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.errors import BackbenchError
from backbench.models import workloads
from backbench.npu import config, idle_rules, losses, thresholds
from backbench.npu.assignment import assign
from backbench.npu.audit import audit
from backbench.scenario.loading import SHIPPED
from backbench_runners.npu.nodes import nodes_of
from npu_programs import assigned, compiled, everything, in_float, sqnr_db
from small_models import MLP_WEIGHTS, mlp, normal, save

SHARED = Path(__file__).parents[2] / "shared"
SAMPLES = [{"x": normal(1, 8, 64, seed=seed)} for seed in range(4)]
X = SAMPLES[0]


def read(text, name="config.json"):
    Path(name).write_bytes(text.encode())
    return config.read(Path(name))


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside the checkout")
    return config.read(SHARED / name)


CLEAN = {
    "model_config": {"all_node_type": "dual-int16", "activation": {"calibration_type": "kl"}},
    "node_config": {"/a//b": {"InputType0": "int16", "OutputType": "float16"}},
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "config.json",
            '\ufeff// note\r\n{"Model_Config": {"all_node_type": "Dual_INT16", /* a\r\n b */'
            '"activation": {"calibration_type": ["KL"]}},\r\n'
            '"node_config": {"/a//b": {"input0": "int16", "outputtype": "fp16"},},} // end',
        ),
        ("compile.yaml", f"calibration_parameters:\r\n  quant_config: {json.dumps(CLEAN)}\r\n"),
        ("compile.YML", f"calibration_parameters:\n  quant_config: '{json.dumps(CLEAN)}'"),
        ("compile.yaml", "calibration_parameters:\n  quant_config: ./clean.json"),
    ],
)
def test_every_way_of_writing_it_gives_the_same_config(name, text):
    Path("clean.json").write_text(json.dumps(CLEAN))
    assert read(text, name).config.document() == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"model_confg": {}}', "unknown key `model_confg`; did you mean 'model_config'"),
        ('{"all_node_type": "int16"}', "`all_node_type` belongs in `model_config`"),
        ('{"model_config": {"per_channel": true}}', "belongs in `model_config.activation`"),
        ('{"model_config": {"node_config": {}}}', "`node_config` belongs at the top"),
        ('{"node_config": {"/a": {"qtyp": "int8"}}}', "did you mean 'qtype'"),
        ('{"node_config": {"/a": {"qtype": "int4"}}}', "unknown type 'int4'"),
        ('{"op_config": {"Conv": {"qtype": "int16-ec"}}}', "unknown type 'int16-ec'"),
        ('{"op_config": {"Conv": {"input1": "dual-int16"}}}', "unknown type 'dual-int16'"),
        ('{"op_config": {"Conv": {}, "conv": {}}}', "'Conv' and 'conv' mean the same"),
        ('{"node_config": {"/a": {"input0": "int8", "InputType0": "int8"}}}', "mean the same"),
        ('{"node_config": {"/a": {}, "/a": {}}}', "'/a' appears twice"),
        ('{"model_config": {"activation": {"max_percentile": 99.9}}}', "found 99.9"),
        ('{"model_config": {"modelwise_search": {"metric": "l2"}}}', "unknown metric 'l2'"),
        ('{"model_config": {"all_node_type" "int8"}}', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "expected a table"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_refused_by_name(text, message):
    with pytest.raises(BackbenchError, match=r"^config\.json: ") as caught:
        read(text)
    assert message in str(caught.value)


def test_yaml_runs_no_code_and_tells_what_it_leaves_out():
    with pytest.raises(BackbenchError, match="not valid YAML"):
        read("a: !!python/object/apply:os.mkdir [made]", "c.yaml")
    assert not Path("made").exists()
    loaded = read("calibration_parameters: {calibration_type: kl, quant_config: {}}", "c.yaml")
    assert "`calibration_parameters.calibration_type` has no effect" in loaded.notes[0]


KEYS = st.sampled_from(
    ["model_config", "activation", "node_config", "subgraph_config", "qtype", "input0", "num_bin"]
)
JUNK = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["int8", "max", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
)


@given(JUNK)
def test_any_document_is_read_whole_or_refused(tmp_path_factory, document):
    (path := tmp_path_factory.getbasetemp() / "junk.json").write_text(json.dumps(document))
    try:
        loaded = config.read(path).config
    except BackbenchError as error:
        assert str(error).startswith(str(path))
    else:
        assert config.QuantConfig.model_validate(loaded.document()) == loaded


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("paraformer_predictor_int16.yaml", "int16"),
        ("vendor_dual_int16_fp16.json", "int16"),
        ("vendor_input0_input1.json", "int16"),
        ("vit_softmax_int32.yaml", None),
    ],
)
def test_real_files_load(name, default):
    assert shared(f"samples/quant/{name}").config.settings.all_node_type == default


def test_the_real_1b_config_matches_and_the_shipped_one_has_its_effect(tmp_path):
    real = shared("artifacts/action_dit_1b.quant_config.json")
    matched = assign(real, nodes_of(workloads.build("builtin:action-dit-1b").outline())).matched
    assert [matched[op] for op in ("MatMul", "Softmax", "Gemm")] == [310, 56, 4]

    graph = workloads.build("builtin:action-dit-1b?width=32&depth=2&heads=4&image_tokens=10")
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


def test_precedence():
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
    own = made.blueprint.ranges["y"]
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


def layer(weights=MLP_WEIGHTS["w1"]):
    text = "m (float[1, rows, 64] x) => (float[1, rows, 128] y) { y = MatMul(x, w) }"
    return save("layer.onnx", text, w=weights)


def with_an_outlier():
    values = normal(1, 2000, 64)
    values[0, 0, 0] = 60
    return [{"x": values}]


def test_percentile_and_kl_clip_an_outlier_and_max_does_not():
    samples = with_an_outlier()

    def threshold(**activation):
        made = compiled(layer(), everything("int8", activation=activation), samples)[1]
        return made.blueprint.ranges["x"].high

    assert threshold() == 60
    wanted = np.quantile(np.abs(samples[0]["x"]), 0.999)
    assert threshold(max_percentile=0.999) == pytest.approx(wanted, rel=2e-3)
    assert 3 < threshold(calibration_type="kl", num_bin=4096) < 8
    assert threshold(calibration_type="kl", num_bin=256) >= 30  # no fewer than 128 of the bins

    samples.insert(0, {"x": normal(1, 10, 64)})  # which sets a bin width that the outlier outgrows
    assert threshold(calibration_type="kl", num_bin=256) < 8
    assert threshold(calibration_type="kl", num_bin=256, max_num_bin=256) >= 30


@given(st.integers(0, 99), st.integers(128, 300))
def test_kl_picks_the_least_divergence(seed, bins):
    values = np.float32(np.abs(np.random.default_rng(seed).standard_t(3, 3000)))
    leading = values.view(np.uint32) >> thresholds.DROPPED_BITS
    histogram = thresholds.Histogram(*np.unique(leading, return_counts=True))
    grid = np.linspace(0, peak := float(values.max()), bins + 1)
    counts = np.diff([*np.interp(grid[:-1], *histogram.cumulative()), values.size])
    counts[0] = counts[1]

    def divergence(end):
        p, q = counts[:end].copy(), np.zeros(end)
        p[-1] += counts[end:].sum()
        for level in range(128):
            part = slice(end * level // 128, end * (level + 1) // 128)
            q[part] = (p[part] > 0) * counts[part].sum() / max((p[part] > 0).sum(), 1)
        p, q = p / p.sum(), (q / counts[:end].sum()).clip(1e-12)
        return (p[p > 0] * np.log(p[p > 0] / q[p > 0])).sum()

    chosen = round(thresholds.least_divergent(histogram, peak, bins) / peak * bins)
    assert divergence(chosen) <= min(map(divergence, range(128, bins + 1, 7))) + 1e-9


def gain_db(path, samples, **settings):
    want = in_float(path, samples[0])["y"]
    plain, own = (
        sqnr_db(compiled(path, document, samples)[0].run(samples[0])["y"], want)
        for document in (everything("int8"), everything("int8", **settings))
    )
    return own - plain


def test_per_channel_scales_fold_into_the_weights():
    spread = np.logspace(-2, 2, 64, dtype=np.float32)
    path, samples = layer(MLP_WEIGHTS["w1"] / spread[:, None]), [{"x": X["x"] * spread}]
    assert gain_db(path, samples, activation={"per_channel": True}) > 25


def test_asymmetry_gains_a_bit_on_positive_values():
    path, samples = layer(np.eye(64, 128, dtype=np.float32)), [{"x": np.abs(X["x"])}]
    assert gain_db(path, samples, activation={"asymmetric": True}) == pytest.approx(6, abs=1)


def test_bias_correction_takes_off_each_channel_s_mean_error():
    path, samples = layer(), [{"x": 10 + 0.1 * normal(1, 50, 64)}]
    document = everything("int16", weight={"bias_correction": {"metric": "mae"}})
    want = in_float(path, samples[0])["y"]
    before, after = (
        (compiled(path, one, samples)[0].run(samples[0])["y"] - want).mean(axis=1)
        for one in (everything("int16"), document)
    )
    assert np.abs(after).max() < 1e-4 < 0.02 < np.abs(before).max()


@pytest.mark.parametrize(("metric", "clips"), [("mae", True), ("chebyshev", False)])
@pytest.mark.parametrize("search", ["modelwise_search", "layerwise_search"])
def test_a_search_follows_its_metric(search, metric, clips):
    settings = {"activation": {"max_percentile": [1.0, 0.9999]}, search: {"metric": metric}}
    made = compiled(layer(), everything("int8", **settings), with_an_outlier())[1]
    assert (made.blueprint.ranges["x"].high < 10) == clips


def test_a_layerwise_search_picks_per_node_and_wins():
    text = "m (float[1, n, 64] x, float[1, n, 64] z) => (float[] y) {"
    text += "a = MatMul(x, w) b = MatMul(z, w) y = Add(a, b) }"
    path = save("m.onnx", text, w=MLP_WEIGHTS["w1"])
    samples = [with_an_outlier()[0] | {"z": normal(1, 2000, 64, seed=3)}]
    searches = dict.fromkeys(("modelwise_search", "layerwise_search"), {"metric": "mae"})  # noqa: RUF024
    document = everything("int8", activation={"max_percentile": [1.0, 0.99]}, **searches)
    made = compiled(path, document, samples)[1]
    assert made.blueprint.ranges["x"].high < 3 < 4 < made.blueprint.ranges["z"].high
    assert "layerwise_search wins" in made.notes[0]


def test_each_metric():
    want, got = normal(300_000), normal(300_000) + normal(300_000, seed=1, scale=0.1)
    gap = np.abs(got.astype(np.float64) - want)
    difference = losses.compare(got, want)
    assert {metric: difference.loss(metric) for metric in config.METRICS} == pytest.approx(
        {
            "cosine-similarity": 1 - got @ want / np.linalg.norm(got) / np.linalg.norm(want),
            "mse": np.mean(gap**2),
            "mae": gap.mean(),
            "mre": np.mean(gap / np.abs(want)),
            "sqnr": -sqnr_db(got, want),
            "chebyshev": gap.max(),
        },
        rel=1e-3,
    )


@pytest.mark.parametrize(
    ("document", "note"),
    [
        (everything("int8", activation={"num_bin": 2048}), "num_bin` has no effect"),
        (
            everything("int8", activation={"calibration_type": "kl", "max_percentile": 0.9}),
            "max_percentile` has no effect",
        ),
        (everything("int16", activation={"asymmetric": [True]}), "asymmetric` has no effect"),
        (everything("float16", activation={"per_channel": True}), "per_channel` has no effect"),
        (everything("float16", weight={"bias_correction": {}}), "bias_correction` has no effect"),
        (everything("int8", modelwise_search={}), "there is only one candidate"),
        (everything("int8") | {"op_config": {"Conv": {"qtype": "int16"}}}, "it matches no node"),
        (
            {"op_config": {"Relu": {"qtype": "int16"}}, "node_config": {"/c": {"qtype": "int8"}}},
            "`op_config.Relu` has no effect: rules of higher precedence",
        ),
        ({"node_config": {"/c": {"input1": "int16"}}}, "input 1 is not one that is quantized"),
    ],
)
def test_a_key_without_an_effect_is_reported(document, note):
    program, made = compiled(mlp(), document, SAMPLES)
    assignment = assigned(mlp(), document)
    notes = assignment.notes + made.notes + idle_rules.notes(assignment.loaded.config, program)
    assert len(notes) == 1
    assert note in notes[0]


def test_the_audit_counts_what_saturates():
    program, _ = compiled(layer(), everything("int16"), [{"x": X["x"].clip(-1, 1)}])
    found = audit(program, X)
    (node,) = found.nodes
    assert f"Up to {np.mean(np.abs(X['x']) > 1):.1%} of the values saturate" in found.findings[-1]
    assert node.input_thresholds[0] == pytest.approx(1)
    assert node.saturated_share == np.mean(np.abs(X["x"]) > 1)
    want = in_float(layer(), X)["y"]
    assert node.alone_sqnr_db == pytest.approx(sqnr_db(program.run(X)["y"], want))
