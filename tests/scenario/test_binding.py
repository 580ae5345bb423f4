import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import backbench
import small_models
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError, CaseError
from marks import needs_rtx

STEP = 'model = "step.onnx"\nprecisions = ["fp32", "int8"]\n'
W = small_models.MLP_WEIGHTS["w1"]


def named(path, **names):
    """Give axes the names that ONNX's text syntax can't spell."""
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in names:
                dim.dim_param = names[dim.dim_param]
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def step():
    text = """step (float[past, 64] cache, float[new, 64] x, float[all, 1] gain)
              => (float[all, 128] y, float[past, 128] old) {
        old = MatMul(cache, w)
        fresh = MatMul(x, w)
        both = Concat<axis = 0>(old, fresh)
        y = Mul(both, gain)
    }"""
    named(small_models.save("step.onnx", text, w=W), all="past + new")


def sizes(planned):
    return [tuple(group.point.sizes.values()) for group in planned.groups]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("", {"dims": ["past=8", "new=1"]}, [(8, 1, 9)]),
        ("", {"dims": ["past=8", "new=1", "past + new=9"]}, [(8, 1, 9)]),
        ("", {"dims": ["past=0,8", "new=1,2"]}, [(0, 1, 1), (0, 2, 2), (8, 1, 9), (8, 2, 10)]),
        ("", {"dims": ["past=0,8", "new=1,9", "past + new=9"]}, [(0, 9, 9), (8, 1, 9)]),
        ("", {"shapes": ["cache=0x64", "x=3x64"]}, [(0, 3, 3)]),
        ("dims = {past = [2, 4], new = 1}", {"dims": ["past + new=5"]}, [(4, 1, 5)]),
        ("dims = {past = 2, new = 1, 'past + new' = 3}", {"dims": ["past=7"]}, [(7, 1, 8)]),
        ("dims.new = 2\ninputs.cache.shape = [0, 64]", {}, [(2, 2)]),
        ("dims = {p = 3, new = 2}\ninputs.cache.shape = ['p', 64]", {}, [(3, 2, 5)]),
        ("dims = {past = 3, new = 2, t = 1}\ninputs.gain.shape = ['t', 1]", {}, [(3, 2, 1)]),
    ],
)
def test_an_expression_follows_its_parts(plan, text, flags, expected):
    assert sizes(plan(STEP + text, **flags)) == expected


def test_a_profile_has_the_expression_at_each_end(plan):
    text = STEP + "dims.past = {min = 0, opt = 0, max = 8}\ndims.new = {min = 1, max = 8}\n"
    free, capped = plan(text), plan(text + "dims.'past + new'.max = 9")
    assert [shapes["gain"][0] for shapes in free.profile.bounds] == [1, 8, 16]
    assert [shapes["gain"][0] for shapes in capped.profile.bounds] == [1, 8, 9]
    assert sizes(capped) == [(0, 1, 1), (0, 8, 8), (8, 1, 9)]
    calibrated = {len(sample.tensors()["gain"]) for sample in free.cases[-1].calibration}
    assert calibrated == {1, 8}


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("", {"dims": ["past=8", "new=1", "past + new=7"]}),
        ("", {"dims": ["past=8", "new=1", "past + new=7,9"]}),
        ("", {"dims": ["past=6,8", "new=1", "past + new=7"]}),
        ("", {"dims": ["past=8", "new=1"], "shapes": ["gain=7x1"]}),
        ("", {"shapes": ["cache=8x64", "x=1x64", "gain=7x1"]}),
        ("dims = {past = 8, new = 1, 'past + new' = 7}", {}),
        ("dims = {past.opt = 8, new.opt = 1, 'past + new'.opt = 7}", {}),
    ],
)
def test_a_size_that_contradicts_its_parts_is_refused(plan, text, flags):
    with pytest.raises(BackbenchError, match=r"'past \+ new' is given as 7, but is 9 at past=8"):
        plan(STEP + text, **flags)


def test_samples_may_be_empty_and_may_lack_the_computed_input(plan):
    caches = [np.ones((rows, 64), "f") for rows in (0, 5)]
    small_models.samples("data", cache=caches, x=[np.ones((2, 64), "f")] * 2)
    text = STEP + "data = 'data'\ninputs.gain.fill = 1"
    assert sizes(plan(text)) == [(0, 2, 2), (5, 2, 7)]


def test_a_part_need_not_be_an_axis(plan):
    named(small_models.mlp(rows="rows"), rows="height // 8")
    for dim in "height=32", "height // 8=4":
        assert plan("model = 'mlp.onnx'", dims=[dim]).cases[0].point.shapes == {"x": [1, 4, 64]}
    with pytest.raises(BackbenchError, match="Add --dim height=N, or"):
        plan("model = 'mlp.onnx'")


@pytest.mark.runtime
@pytest.mark.parametrize("name", ["batch size", "it's $HOME"])
def test_a_hint_can_be_pasted(plan, name):
    named(small_models.mlp(rows="rows"), rows=name)
    with pytest.raises(BackbenchError) as raised:
        plan("model = 'mlp.onnx'")
    assert shlex.split(re.search("Add (.*), or --shape", str(raised.value))[1])[1] == f"{name}=N"
    with pytest.raises(BackbenchError, match="Add `dims=`, or `shapes=`"):
        backbench.run("mlp.onnx", targets="ort:cpu")


def test_a_zero_that_leaves_no_work_is_never_timed(plan, caplog):
    small_models.mlp(rows="rows")
    planned = plan("model = 'mlp.onnx'\ndims.rows = {min = 0, max = 4}", quick=True)
    assert sizes(planned) == [(4,)] and "nothing to compute at rows=0" in caplog.text
    assert planned.profile.bounds[0] == {"x": [1, 0, 64]}
    with pytest.raises(BackbenchError, match="nothing to time"):
        plan("model = 'mlp.onnx'", dims=["rows=0"])
    with pytest.raises(BackbenchError, match="a call has no items"):
        plan(STEP + "dims = {past = 0, new = 1}\nthroughput.batch_dim = 'past'")
    with pytest.raises(BackbenchError, match=r"outside the profile \(max 0\)"):
        plan(STEP + "dims = {past.max = 0, new = 1}", dims=["past=1"])


def test_an_empty_cache_runs(measure):
    rows = measure("step.onnx", ["ort:cpu", "npu:emulated"], ["int8"], dims=["past=0", "new=8"])
    assert [row.status for row in rows] == ["ok"] * 2
    for row in rows:
        with np.load(row.outputs_file) as saved:
            assert saved["old"].shape == (0, 128)
            assert small_models.sqnr_db(saved["y"], saved["x"] @ W * saved["gain"]) > 25


@needs_rtx
def test_an_engine_takes_a_profile_from_zero(measure, double):
    double("tensorrt", "nvidia")
    Path("s.toml").write_text(STEP + "shape_mode = 'dynamic'\ndims = {past = [0, 4], new = 2}")
    (row,) = measure("s.toml", ["tensorrt:cuda"])
    assert (row.status, row.shape) == ("ok", "past=0,new=2,past + new=2")


def test_core_ml_skips_an_empty_input(plan):
    case = plan(STEP + "dims = {past = 0, new = 1}").cases[0]
    with pytest.raises(CaseError, match=r"no empty input, such as cache \[0, 64\]"):
        installed().backend("coreml:cpu").prepare("coreml-fp16", case, None)


def test_init_and_inspect_ask_only_for_the_parts(cli, plan):
    text = cli("init", "step.onnx").stdout
    assert list(tomllib.loads(text)["dims"]) == ["past", "new"]
    assert sizes(plan(text.replace('= "FILL IN"', "= 2"))) == [(2, 2, 4)]
    found = cli("inspect", "step.onnx", "--dim", "past=0", "--dim", "new=3", "--json").json
    assert found["gmacs"] == 3 * 64 * 128 / 1e9
    shapes = ("min", 0, 1), ("opt", 0, 1), ("max", 8, 9)
    flags = (f"--{end}Shapes=cache:{a}x64,x:1x64,gain:{b}x1" for end, a, b in shapes)
    Path("build.sh").write_text(f"trtexec {' '.join(flags)}")
    drafted = cli("init", "build.sh", "--model", "step.onnx").stdout
    assert sizes(plan(drafted)) == [(0, 1, 1), (8, 1, 9)]
