import logging
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.models.cache import Cache
from backbench.records.schema import Selection
from backbench.scenario import compared_files
from backbench.scenario.plan import Planner, cases_of
from file_forms import WEIGHTS, forms, product
from small_models import save


def planned(*files, reference=None, has_fp16=False, **flags):
    runtimes = SimpleNamespace(
        usable_targets=lambda: ["onnxruntime:cpu"],
        lacks_arithmetic=lambda target, precision: not has_fp16,
        describe=mock.Mock(side_effect=AssertionError),
        start_service=None,
        activity=None,
    )
    flags = {"dims": {"rows": [4]}} | flags
    selection = Selection(scenarios=list(files), reference=reference, **flags)
    return cases_of(Planner(selection, installed(), Cache(), runtimes).plan())


def summary(cases):
    return [(case.file_name, case.precision, case.file_role) for case in cases]


@pytest.mark.parametrize("spelled", [[], ["model.onnx"], ["./model.onnx"], ["link.onnx"]])
def test_each_file_runs_once_as_stored_however_the_reference_is_spelled(spelled):
    others = forms()[1:]
    Path("link.onnx").symlink_to("model.onnx")
    cases = planned(*others, *spelled, f"./{others[0]}", reference="model.onnx")
    assert summary(cases) == [
        ("model.onnx", "fp32", "reference"),
        ("model_fp16.onnx", "fp16-weights", "compared"),
        ("model_int8.onnx", "int8-weights", "compared"),
    ]
    assert {case.scenario for case in cases} == {"model"}


def test_an_fp16_file_runs_in_fp16_where_the_target_can():
    forms()
    cases = planned("model_fp16.onnx", reference="model.onnx", has_fp16=True)
    assert [case.precision for case in cases] == ["fp32", "fp16"]


def test_a_named_precision_converts_only_the_reference():
    cases = planned(*forms(), reference="model.onnx", precisions=["int8", "fp32"])
    assert summary(cases)[:2] == [
        ("model.onnx", "fp32", "reference"),
        ("model.onnx", "int8", "converted"),
    ]
    assert [case.file_role for case in cases[2:]] == ["compared", "compared"]


def test_a_scenario_in_another_folder_brings_its_shapes():
    forms()
    Path("sub").mkdir()
    Path("sub/s.toml").write_text('model = "../model.onnx"\ndims.rows = 7')
    cases = planned("model.onnx", "model_int8.onnx", reference="sub/s.toml", dims={})
    assert [case.id for case in cases] == [
        "s/onnxruntime:cpu/fp32/rows=7",
        "s/onnxruntime:cpu/int8-weights/rows=7/model_int8",
    ]


def test_files_are_told_apart_by_as_much_of_their_paths_as_that_takes():
    files = ["x/a/model.onnx", "y/a/model.onnx", "b/model.onnx", "a,b [1].onnx", "a b_1 .onnx"]
    for file in "model.onnx", "dynamic.onnx", *files:
        product(file)
    cases = planned(*files, "./dynamic.onnx", reference="model.onnx")
    assert [case.file_name for case in cases] == ["model.onnx", *files, "dynamic.onnx"]
    labels = ["", "x_a_model", "y_a_model", "b_model", "a_b_1_", "a_b_1_-2", "dynamic-2"]
    assert [case.variant for case in cases] == labels


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=1, max_size=6))
def test_no_two_paths_get_one_name(parts):
    paths = list(dict.fromkeys("/".join(own) for own in parts))
    names = compared_files._told_apart(paths)
    assert len(set(names.values())) == len(paths)
    assert all(path.endswith(names[path]) for path in paths)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("(float[n, 64] pixels) => (float[n, 64] y)", r"has the inputs pixels \(float32\); exp"),
        ("(uint8[n, 64] x) => (float[n, 64] y)", r"has the inputs x \(uint8\); expected x \(flo"),
        ("(float[n, 64] x) => (float[n, 64] z)", "other.onnx has no output 'y'"),
        ("(float[n, 32] x) => (float[n, 32] y)", r"input 'x' has shape \['n', 32\], but in model"),
        ("(float[n, 64] x) => (float[n, 10] y)", "output 'y' has shape .* not forms of one model"),
        ("(float[1, 64] x) => (float[1, 64] y)", r"can't take \[4, 64\]; choose sizes"),
    ],
)
def test_another_interface_is_refused(signature, message):
    forms()
    taken, given = (side.split()[-1].rstrip(")") for side in signature.split(" => "))
    save("other.onnx", f"g {signature} {{ {given} = Cast<to=1>({taken}) }}")
    with pytest.raises(BackbenchError, match=message):
        planned("other.onnx", reference="model.onnx")


@pytest.mark.parametrize(
    ("files", "reference", "message"),
    [
        ([], "model.onnx", "name a model to compare with it"),
        (["./model.onnx"], "model.onnx", "name a model to compare with it"),
        (["model.onnx"], "none.onnx", "none.onnx: no such file"),
        (["model.onnx"], "", "--reference: found nothing"),
        (["s.toml"], "model.onnx", "s.toml: found a scenario.*make it the reference"),
        (["model.onnx"], ".", "has 2 scenarios; name one"),
    ],
)
def test_a_mistaken_reference_is_refused(files, reference, message):
    forms()
    for name in "s.toml", "t.toml":
        Path(name).write_text('model = "model_int8.onnx"')
    with pytest.raises(BackbenchError, match=message):
        planned(*files, reference=reference)


def test_a_scenarios_variant_with_other_input_types_is_never_converted():
    forms()
    Path("s.toml").write_text('model = "model.onnx"\nvariant.half.model = "model_fp16.onnx"')
    cases = planned("s.toml", precisions=["int8"])
    assert [(case.variant, case.precision) for case in cases] == [
        ("", "int8"),
        ("half", "fp16-weights"),
    ]


def test_a_file_must_have_the_output_that_the_task_is_scored_on():
    product()
    text = "g (float[rows, 64] x) => (float[rows, 64] y, float[rows, 64] logits)"
    save("both.onnx", text + " { y = Relu(x)  logits = Neg(x) }")
    Path("data").mkdir()
    np.savez("data/0.npz", x=WEIGHTS[:4])
    keys = {"task.kind": "classification", "data": "data"}
    with pytest.raises(BackbenchError, match="has no output 'logits', which the task is scored"):
        planned("model.onnx", reference="both.onnx", scenario_keys=keys)


def test_files_that_are_alike_get_one_hint_and_stay_apart(caplog):
    _, *others = forms()
    product("my model.onnx")
    with caplog.at_level(logging.WARNING):
        cases = planned(*others, "my model.onnx", precisions=["fp32"], dims={"rows": [4], "n": [4]})
    (hint,) = caplog.messages
    assert hint.endswith("add --reference 'my model.onnx'")
    assert [case.scenario for case in cases] == ["model_fp16", "model_int8", "my model"]
    assert not any(case.file_role for case in cases)


def test_different_models_get_no_hint(caplog):
    product("model.onnx")
    text = "g (float[rows, 64] x) => (float[rows, 8] y) { y = MatMul(x, w) }"
    save("other.onnx", text, w=np.ascontiguousarray(WEIGHTS[:, :8]))
    with caplog.at_level(logging.WARNING):
        planned("model.onnx", "other.onnx")
    assert caplog.messages == []
