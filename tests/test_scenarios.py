import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import small_models
from backbench import BackbenchError
from backbench.models.cache import Cache
from backbench.scenario import loading, selection
from backbench.scenario.plan import make_plans
from backbench.scenario.schema import Scenario

CLEAN = """model = "m.onnx"
targets = ["openvino:cpu"]
precisions = ["fp16", "int8"]
[accuracy.fp16]
min_cosine = 0.9
"""
MLP = 'model = "mlp.onnx"\n'


@pytest.fixture(autouse=True)
def models():
    small_models.mlp(rows="rows")
    small_models.embedding()


def read(content):
    Path("s.toml").write_bytes(content)
    return loading.read(Path("s.toml")).scenario


def labels(planned):
    return [contest.point.label for contest in planned.contests]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("fp16", "Float16").replace("int8", "INT8"),
        CLEAN.replace('["openvino:cpu"]', '"OpenVINO:CPU"'),
    ],
)
def test_a_file_as_users_save_it_reads_like_a_clean_one(saved):
    assert read(saved.encode()) == read(CLEAN.encode())


def test_utf16_is_refused_by_name():
    with pytest.raises(BackbenchError, match="save it as UTF-8"):
        read(CLEAN.encode("utf-16"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`model` is required"),
        ("model = ", "not valid TOML"),
        (MLP + "precision = 'fp32'", "unknown key `precision`; did you mean 'precisions'"),
        (MLP + "dims.rows.maxx = 3", "`dims.rows.maxx`; did you mean 'max'"),
        (MLP + "[target.'openvino:cpu']\nthread = 1", "did you mean 'threads'"),
        (MLP + "[[suite.a]]\ntarget = 'ov:cpu'", "did you mean 'targets'"),
        (MLP + "precisions = ['fp61']", "unknown precision 'fp61'"),
        (MLP + "targets = ['openvno:cpu']", "did you mean 'openvino:cpu'"),
        (MLP + "dims.rows = {min = 9, max = 3}", r"min \(9\) is above max \(3\)"),
        (MLP + "dims.rows = {max = 8, measure = [9]}", "9, outside the profile"),
        (MLP + "dims.rows = {min = true}", "found True"),
        (MLP + "dims.row = 3", "no input has a dimension 'row'; did you mean 'rows'"),
        (MLP + "inputs.X.fill = 1", "no input 'X'; did you mean 'x'"),
        (MLP + "inputs.x.shape = [1, 2, 3]", r"the model has \[1, 'rows', 64\]"),
        (MLP + "accuracy.min_cosine = nan", "finite"),
        (MLP + "[accuracy.fp16]\n[accuracy.half]", "mean the same"),
        (MLP, "nothing sets the size of rows .* --dim rows=N"),
        (MLP + "dims.rows = 2000000000", "the limit is 8 GiB"),
        (MLP + "dims.rows = 1\ndata = 'nowhere'", "no such folder"),
        ("model = 'embedding.onnx'\ndims.seq = 2\ninputs.ids.fill = 50", "a table of 50 rows"),
        (MLP + "dims.rows = 1\ninputs.x.fill = [1, 2]", "2 values don't fit the last axis"),
        (MLP + "inputs.x.fill = 'size'", "go together"),
        (MLP + "inputs.x = {fill = 'size', of = 'row'}", "did you mean 'rows'"),
        (
            "model = 'embedding.onnx'\ndims.seq = 50\ninputs.ids = {fill='size', of='seq'}",
            "50 rows",
        ),
        ("model = 'builtin:vae'", "no built-in workload 'vae'"),
        ("model = " + "[" * 5000, "nested too deeply|not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file(plan, text, message):
    with pytest.raises(BackbenchError, match=message) as raised:
        plan(text)
    assert "case.toml" in str(raised.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"dims": ["rows=9"]}, r"rows=9 is outside the profile \(max 8\)"),
        ({"shapes": ["x=1x9x64"]}, "outside the profile"),
        ({"shapes": ["x=1x4x63"]}, r"expected \[1, 'rows', 64\]"),
        ({"shapes": ["xx=1x4x64"]}, "did you mean 'x'"),
        ({"dims": ["row=4"]}, "did you mean 'rows'"),
        ({"dims": ["rows=0"]}, "expected sizes from 1"),
        ({"dims": ["rows"]}, "expected NAME=N"),
        ({"dims": ["rows=2"], "shapes": ["x=1x4x64"]}, "both --dim and --shape"),
    ],
)
def test_a_mistaken_flag_is_named(plan, flags, message):
    with pytest.raises(BackbenchError, match=message):
        plan(MLP + "dims.rows.max = 8", **flags)


def test_a_mistaken_suite_is_named():
    with pytest.raises(
        BackbenchError, match="no scenario is tagged 'nighly'; did you mean 'nightly'"
    ):
        loading.find([], "nighly", Path())


def test_shapes_come_from_the_profile_or_the_flags(plan):
    text = MLP + "dims.rows = {min = 2, opt = 4, max = 8}"
    assert labels(plan(text)) == ["rows=2", "rows=4", "rows=8"]
    assert labels(plan(text, quick=True)) == ["rows=2"]
    assert labels(plan(text, quick=True, dims=["rows=7", "rows=5"])) == ["rows=5", "rows=7"]
    assert labels(plan(text, shapes=["x=1X3x64"])) == ["rows=3"]


def test_a_suite_narrows_all_but_what_the_command_line_names(plan):
    text = MLP + "tags = 'a'\ndims.rows = [2, 4]\nsuite.a = {dims.rows = 4, precisions = 'int8'}"
    assert len(plan(text).cases) == 8
    assert [c.id for c in plan(text, suite="A").cases] == ["case/onnxruntime:cpu/int8/rows=4"]
    named = plan(text, suite="a", dims=["rows=3"], precisions=["fp32"])
    assert [c.id for c in named.cases] == ["case/onnxruntime:cpu/fp32/rows=3"]


def test_generated_inputs_are_valid_and_repeatable(plan):
    first, again, other = (
        plan(f"model = 'embedding.onnx'\ndims.seq = 999\nseed = {seed}").contests[0].samples[0]
        for seed in (0, 0, 1)
    )
    tensors = first.tensors()
    assert set(tensors["ids"].ravel()) == set(range(50))
    assert list(tensors["attention_mask"][0]) == [1] * 750 + [0] * 249
    assert np.array_equal(tensors["ids"], again.tensors()["ids"])
    assert not np.array_equal(tensors["ids"], other.tensors()["ids"])


def test_a_length_follows_its_dimension_and_a_guess_reaches_the_answer(plan, cli):
    text = """m (float[1, n] x, int64[1] lengths, float[2] scales) => (float[1, 2] y) {
        total = ReduceSum(x, last)
        count = Cast<to = 1>(lengths)
        mean = Div(total, count)
        y = Mul(mean, scales)
    }"""
    small_models.save("m.onnx", text, last=np.array([1]))
    fills = "[inputs]\nlengths = {fill = 'size', of = 'n'}\nscales.fill = [0.5, 2]"
    contests = plan(f"model = 'm.onnx'\ndims.n = [3, 7]\n{fills}").contests
    made = [contest.samples[0].tensors() for contest in contests]
    assert [(*one["lengths"], *one["scales"]) for one in made] == [(3, 0.5, 2), (7, 0.5, 2)]
    guessed = cli("run", "m.onnx", "--dim", "n=3", "-t", "ort:cpu", "-p", "fp32", "--quick")
    assert "lengths was filled with ones" in guessed.stdout


@pytest.mark.parametrize(
    "extra", ["dims.rows = 3", "data = 'data'", "data = 'data'\ncalibration = 'more'"]
)
def test_calibration_never_sees_a_judged_sample(plan, extra):
    values = [small_models.normal(1, 3, 64, seed=seed) for seed in range(6)]
    small_models.samples("data", x=[*values[:4], values[0]])
    small_models.samples("more", x=values[2:])
    planned = plan(MLP + extra)
    judged, calibrating = (
        {sample.tensors()["x"].tobytes() for sample in group}
        for group in (planned.contests[0].samples, planned.calibration)
    )
    assert judged and calibrating and not judged & calibrating
    assert labels(planned) == ["rows=3"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"idz": [[[1]]], "attention_mask": [[[1]]]}, "did you mean 'ids'"),
        ({"ids": [[[1]]]}, "'attention_mask' is missing"),
        ({"ids": [[[50]]], "attention_mask": [[[1]]]}, "index 50, but its table has 50 rows"),
        ({"ids": [[[1.5]]], "attention_mask": [[[1]]]}, "don't fit the model's int64"),
        ({"ids": [[[1, 2]]], "attention_mask": [[[1]]]}, "seq is both"),
        ({"ids": [np.array([[{}]])], "attention_mask": [[[1]]]}, "holds object; expected numbers"),
    ],
)
def test_a_bad_sample_is_named(plan, columns, message):
    small_models.samples("data", **columns)
    with pytest.raises(BackbenchError, match=rf"0\.npz.*{message}"):
        plan("model = 'embedding.onnx'\ndata = 'data'")


names = st.text(min_size=1).filter(lambda name: name == name.strip())
sizes = st.lists(st.integers(1, 2**31 - 1), min_size=1, max_size=6)


@given(names, sizes, st.sampled_from("xX,"))
def test_any_shape_flag_reads_back(name, shape, separator):
    assert selection.parse_shapes([f"{name}={separator.join(map(str, shape))}"]) == {name: [shape]}


@given(st.text("ab=x,0123 -²["))
def test_any_dim_flag_gives_positive_sizes_or_a_message(text):
    with contextlib.suppress(BackbenchError):
        assert all(size > 0 for found in selection.parse_dims([text]).values() for size in found)


keys = st.sampled_from([*Scenario.model_fields, "min", "max", "shape", "fill", "ov:cpu", "int8"])
leaves = st.sampled_from(["1", "-1", "0.5", "true", "'fp32'", "''", "inf", "2026-01-01"])
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.tuples(keys, inner).map(lambda pair: f"{{'{pair[0]}' = {pair[1]}}}")
    ),
)


@given(key=keys, value=values)
def test_any_toml_gives_a_scenario_or_a_message(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(f"{MLP}'{key}' = {value}")
    try:
        assert loading.read(path).scenario.model == "mlp.onnx"
    except BackbenchError as error:
        assert str(error).startswith(str(path))


def test_the_shipped_schema_is_current():
    shipped = json.loads((loading.SHIPPED / "scenario.schema.json").read_bytes())
    assert set(shipped["properties"]) == set(Scenario.model_fields)
    assert shipped == Scenario.model_json_schema(), "run `backbench schema` into that file"


def test_the_default_suite_has_the_large_cases_and_needs_no_network():
    targets = ["onnxruntime:cpu", "openvino:cpu"]
    shipped = loading.find([], "default", Path())
    plans = make_plans(shipped, selection.parse([], suite="default"), Cache(), lambda: targets)
    assert all(plan.scenario.model.startswith("builtin:") for plan in plans)
    assert {case.id for plan in plans for case in plan.cases} >= {
        *(
            f"vae-decoder/openvino:cpu/{precision}/side=64"
            for precision in ("fp32", "bf16", "int8")
        ),
        *(f"text-encoder/{target}/fp32/seq=256" for target in targets),
        "text-encoder/npu:emulated/int16/seq=256",
        "action-dit-170m/openvino:cpu/fp32/fixed",
    }
