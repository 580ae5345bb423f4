from pathlib import Path
from types import SimpleNamespace

import pytest

import small_models
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.models.cache import Cache
from backbench.scenario import loading, selection
from backbench.scenario.plan import Planner

MLP = 'model = "mlp.onnx"\n'


@pytest.fixture(autouse=True)
def models():
    small_models.mlp(rows="rows")
    small_models.embedding()


def labels(planned):
    return [group.point.label for group in planned.groups]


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
        (MLP + "dims.rows = 1\ndata = 'nowhere'", "no such file or folder"),
        ("model = 'embedding.onnx'\ndims.seq = 2\ninputs.ids.fill = 50", "a table of 50 rows"),
        (MLP + "dims.rows = 1\ninputs.x.fill = [1, 2]", "2 values don't fit the last axis"),
        (MLP + "inputs.x.fill = 'size'", "go together"),
        (MLP + "inputs.x = {fill = 'size', of = 'row'}", "did you mean 'rows'"),
        (
            "model = 'embedding.onnx'\ndims.seq = 50\ninputs.ids = {fill='size', of='seq'}",
            "50 rows",
        ),
        ("model = 'builtin:vae'", "no built-in \\w+ 'vae'"),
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
        ({"dims": ["rows=-1"]}, "expected sizes from 0"),
        ({"dims": ["rows"]}, "expected NAME=N"),
        ({"dims": ["rows=2"], "shapes": ["x=1x4x64"]}, "both --dim and --shape"),
    ],
)
def test_a_mistaken_flag_is_named(plan, flags, message):
    with pytest.raises(BackbenchError, match=message):
        plan(MLP + "dims.rows.max = 8", **flags)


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


def test_the_default_suite_has_the_large_cases_and_needs_no_network():
    targets = ["onnxruntime:cpu", "openvino:cpu"]
    shipped = loading.find([], "default", Path(), installed())
    plans = Planner(
        selection.parse(installed(), [], suite="default"),
        installed(),
        Cache(),
        SimpleNamespace(
            usable_targets=lambda: targets,
            precisions=lambda target: ["fp32", "int8-weights"],
            describe=print,
            start_service=print,
            activity=print,
        ),
    ).plan(shipped)
    for scenario in (loaded.scenario for loaded in shipped):
        assert all(one.model.startswith("builtin:") for one in scenario.stage or [scenario])
    assert {case.id for plan in plans for case in plan.cases} >= {
        *(
            f"vae-decoder/openvino:cpu/{precision}/side=64"
            for precision in ("fp32", "bf16", "int8")
        ),
        *(f"text-encoder/{target}/fp32/seq=256" for target in targets),
        "text-encoder/npu:emulated/int16/seq=256",
        "action-dit-170m/openvino:cpu/fp32/fixed",
        *(f"decoder/{target}/fp32/prompt_tokens=32,new_tokens=32" for target in targets),
        "text-to-image/openvino:cpu/fp32/seq=32,side=8",
    }
