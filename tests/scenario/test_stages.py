import graphlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chained_models
import masked_models
import task_models
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.measure.preparation import planned_parts
from backbench.models.padding_masks import padding_of
from backbench.records.row import Accuracy
from backbench.scenario import loading
from backbench.scenario.parts import part_cases
from backbench.scenario.stage_order import run_order
from chained_models import DECODE, DENOISE, ENCODE, PIPELINE, save

SIZED = "dims.seq = 5\nprecisions = 'fp32'\n"


@pytest.fixture(autouse=True)
def models():
    chained_models.write()


def stage(name, model=None, rest=""):
    return f'[[stage]]\nname = "{name}"\nmodel = "{model or name}.onnx"\n{rest}\n'


def shapes(case):
    return {name: part.point.shapes for name, part in part_cases(case).items()}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("encode.hidden", "encod.hidden", "'denoise': input 'cond' .* did you mean 'encode'"),
        ("encode.hidden", "encode.hiden", "'encode' has no output 'hiden'; did you mean 'hidden'"),
        ("encode.hidden", "hidden", 'expected "STAGE.OUTPUT"'),
        ("{ cond", "{ cnd", "'denoise': `feed`: its model has no input 'cnd'; did you mean 'cond'"),
        ("{ cond", "{ a.cond", "put quotes around"),
        ("encode.hidden", "decode.y", "cycle: .*'decode.y' feeds input 'cond' of stage 'denoise'"),
        ('name = "decode"', 'name = "Encode"', "two stages are named 'Encode'"),
        ('name = "decode"', 'name = "de.code"', "a dot ends the name"),
        ("repeat = 3", "repeat = 1001", "less than or equal to 1000"),
        ("repeat = 3", "repeat = 2", r"has 3 values; expected one for each repeat \(2\)"),
        ("repeat = 3", "repeats = 3", "did you mean 'repeat'"),
        ("[3, 2, 1]", "[3, 2.5, 1]", "`schedule.t`: 2.5 doesn't fit int64"),
        ("[3, 2, 1]", "[3, '2', 1]", "found '2'; expected a number"),
        ("{ t =", "{ x =", "in both `feed` and `schedule`"),
        ("repeat = 3", "repeat = 3\nfirst.cond = 'encode.hidden'", "doesn't feed to itself"),
        ("repeat = 3", "repeat = 3\nfirst.z = 'encode.hidden'", "`feed` does that for 'x'"),
        (', x = "denoise.x_next" }', "}\nfirst.x = 'encode.hidden'", 'add `feed.x = "denoise.OUT'),
        ("repeat = 3", "repeat = 3\ntarget = 'openvno:cpu'", "did you mean 'openvino:cpu'"),
        ("decode.onnx", "absent.onnx", "stage 'decode': .*absent.onnx"),
        ("dims", "model = 'encode.onnx'\ndims", "found both `model` and"),
        ("dims", "variant.a.model = 'encode.onnx'\ndims", "can't stand for a pipeline"),
        ("dims", "inputs.cond.fill = 1\ndims", "no effect: .* comes from 'encode.hidden'"),
        (
            "dims",
            "inputs = {prompt.shape = [1, 'seq', 8], x.shape = [1, 7, 16]}\ndims",
            "at seq=5: .*'cond' .* with rows=7, as in 'x'",
        ),
    ],
)
def test_a_mistake_is_named_by_stage_and_tensor(plan, old, new, message):
    with pytest.raises(BackbenchError, match=message):
        plan((SIZED + PIPELINE).replace(old, new))


@pytest.mark.parametrize(
    ("declared", "problem"),
    [
        ("double[1, n, 16]", "is float32; expected float64"),
        ("float[n, 16]", "has shape [1, 5, 16]; expected [n, 16]"),
        ("float[1, 4, 16]", "has shape [1, 5, 16]; expected [1, 4, 16]"),
    ],
)
def test_a_feed_must_fit_at_every_shape(plan, declared, problem):
    save("decode", f"({declared} z) => ({declared} y)", "y = Neg(z)")
    message = f"stage 'decode': input 'z' is fed 'encode.hidden', which {problem}"
    text = ENCODE + DECODE.replace("denoise.x_next", "encode.hidden")
    with pytest.raises(BackbenchError, match=re.escape(message)):
        plan(text, dims=["seq=4,5" if "4" in declared else "seq=5"])


def test_a_fed_back_value_keeps_its_shape_whatever_its_axes_are_called(plan):
    save("grow", "(float[n] x) => (float[n] y)", "y = Concat<axis = 0>(x, x)")
    with pytest.raises(BackbenchError, match=r"\[6\]; expected \[3\], as in the first repeat"):
        plan("dims.n = 3\n" + stage("grow", rest="repeat = 2\nfeed.x = 'grow.y'"))


def test_one_dimension_sizes_stages_that_are_written_in_any_order(plan):
    small, large = plan(SIZED + DECODE + DENOISE + ENCODE, dims=["seq=2,6"]).cases
    assert (small.id, large.shape) == ("case/onnxruntime:cpu/fp32/seq=2", "seq=6")
    assert list(shapes(large).items()) == [
        ("encode", {"prompt": [1, 6, 8]}),
        ("denoise", {"x": [1, 6, 16], "cond": [1, 6, 16], "t": [1]}),
        ("decode", {"z": [1, 6, 16]}),
    ]
    assert large.source.outputs == ("y",)
    assert large.model.analyse(large.point.shapes).macs == 6 * 16 * (8 + 3 * 16 + 4)


def test_a_dynamic_case_compiles_each_stage_for_the_whole_profile(plan):
    case, _ = plan("shape_mode = 'dynamic'\n" + SIZED.replace("5", "[2, 6]") + PIPELINE).cases
    part = part_cases(case)["decode"]
    assert part.dynamic
    assert [end["z"][1] for end in part.bounds] == [2, 6, 6]


def test_stages_share_an_input_until_it_is_named_by_stage(plan):
    save("wide", "(float[1, seq, 9] prompt) => (float[1, seq, 9] y)", "y = Neg(prompt)")

    def names(text):
        return list(plan(SIZED + text).cases[0].samples[0].tensors())

    assert names(ENCODE + stage("other", "encode")) == ["prompt"]
    assert names(ENCODE + stage("wide")) == ["encode.prompt", "wide.prompt"]
    apart = "inputs.'other.prompt'.fill = 1\n" + ENCODE + stage("other", "encode")
    assert names(apart) == ["prompt", "other.prompt"]


def test_an_input_answers_to_its_stages_name_everywhere(plan):
    (case,) = plan("precisions = 'fp32'\n" + PIPELINE, shapes=["encode.prompt=1x3x8"]).cases
    assert case.shape == "seq=3"
    (case,) = plan(SIZED + "inputs.'denoise.x'.fill = 2\n" + PIPELINE).cases
    assert (case.samples[0].tensors()["x"] == 2).all()
    Path("data").mkdir()
    np.savez("data/a.npz", **{"encode.prompt": np.full((1, 5, 8), 7)})
    (case,) = plan(SIZED + "data = 'data'\n" + PIPELINE).cases
    tensors = case.samples[0].tensors()
    assert (tensors["prompt"] == 7).all()
    assert tensors["x"].shape == (1, 5, 16)


def test_a_row_names_the_stages_that_differ_and_is_not_held_to_fp32(plan):
    text = "dims.seq = 5\naccuracy.int8.min_cosine = 0.9\n" + PIPELINE + "precision = 'INT8'"
    mixed, plain = plan(text, precisions=["fp32,int8"]).cases
    assert mixed.id == "case/onnxruntime:cpu/mixed/seq=5/decode=int8,others=fp32"
    assert plain.id == "case/onnxruntime:cpu/int8/seq=5"
    (gate,) = (
        part for part in planned_parts(mixed) if isinstance(part, Accuracy) and part.min_cosine
    )
    assert (gate.required, gate.min_cosine) == (False, 0.9)
    assert mixed.calibration


def test_cases_that_no_stage_follows_are_one(plan, caplog):
    text = "dims.seq = 5\n" + ENCODE + "target = 'ov:cpu'\nprecision = 'int8'"
    (case,) = plan(text, targets=["ort:cpu,ov:gpu"]).cases
    assert case.id == "case/openvino:cpu/int8/seq=5"
    assert "every stage has its own `target`" in caplog.text


def test_an_emulated_stage_gets_its_setup_and_no_case_under_load(plan):
    text = SIZED + "throughput.requests = 2\n" + PIPELINE
    assert [case.variant for case in plan(text).cases] == ["", "requests=2"]
    (case,) = plan(text + "target = 'npu:emulated'\nprecision = 'int16'").cases
    assert case.variant == "decode=npu:emulated+int16,others=fp32"
    assert [bool(part.setup) for part in part_cases(case).values()] == [False, False, True]
    assert case.calibration


def test_the_first_stage_tokenizes_and_the_last_has_the_task(plan):
    task_models.per_token("tokens", "BertModel", "states")
    task_models.write_config("head", "BertForSequenceClassification", id2label={0: "a", 1: "b"})
    signature = "(float[batch, seq, 40] states) => (float[batch, 2] logits)"
    body = "top = ReduceMax<keepdims = 0>(states, axis) logits = MatMul(top, w)"
    save("head/head", signature, f"axis = Constant<value_ints = [1]>() {body}", w=(40, 2))
    Path("texts.csv").write_text("text,label\nw1 w2,a\nw3,b\n")
    text = stage("head", "head/head", "feed.states = 'body.states'") + stage("body", "model/tokens")
    (case,) = plan("data = 'texts.csv'\nprecisions = 'fp32'\n" + text).cases
    assert (case.task.kind, case.task.output) == ("classification", "logits")
    assert case.samples[0].tensors()["input_ids"][0, :3].tolist() == [3, 4, 0]


def test_padding_is_followed_along_the_feeds(plan):
    masked_models.encoder()
    save("turn", "(float[b, s, 8] x) => (float[b, 8, s] y)", "y = Transpose<perm = [0, 2, 1]>(x)")
    text = stage("encoder") + stage("turn", rest="feed.x = 'encoder.states'")
    (case,) = plan("dims = {batch = 2, seq = 4}\nprecisions = 'fp32'\n" + text).cases
    padding = padding_of(case.source, lambda: masked_models.sample("1100", "1110"))
    assert padding.real("y", (2, 8, 4))[:, 0].tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]


def test_moving_a_scenario_moves_its_stages():
    Path("case.toml").write_text(PIPELINE)
    loaded = loading.read(Path("case.toml"), installed())
    moved = loaded.moved(lambda key, path: f"{key}/{path.name}", installed()).scenario
    assert [one.model for one in moved.stage][::2] == ["model/encode.onnx", "model/decode.onnx"]


_NAMES = "abcdef"


@given(st.permutations(_NAMES), st.sets(st.tuples(*[st.sampled_from(_NAMES)] * 2), max_size=9))
def test_stages_run_after_their_feeds_unless_they_form_a_cycle(written, edges):
    needs = {name: sorted(giver for giver, taker in edges if taker == name) for name in written}
    links = {(a, b) for a, b in edges if a != b}
    reach = set(links)
    for _ in _NAMES:
        reach |= {(a, d) for a, b in reach for c, d in links if b == c}
    if any(a == b for a, b in reach):
        with pytest.raises(graphlib.CycleError) as raised:
            run_order(needs)
        cycle = raised.value.args[1]
        assert {*zip(cycle, cycle[1:], strict=False)} <= links  # noqa: RUF007
        return
    order = run_order(needs)
    assert sorted(order) == list(_NAMES)
    assert all(order.index(giver) < order.index(taker) for giver, taker in links)
    assert order[-1] == [name for name in written if all(a != name for a, _ in links)][-1]
