"""The cases of a file that is already quantized or in 16 bits."""

import pytest

from stored_models import MODELS


@pytest.mark.parametrize(
    ("name", "asked", "cases"),
    [
        ("per-axis", [], {"int8-weights": "fp32", "fp16": "fp16", "bf16": "bf16"}),
        ("per-axis", ["fp32", "int8-weights"], {"int8-weights": "fp32"}),
        ("fp16-graph", ["fp32", "fp16"], {"fp16-weights": "fp32", "fp16": "fp16"}),
        ("dynamic", [], {"int8-dynamic": "int8"}),
        ("qdq", [], {"int8": "int8"}),
        ("mask", ["fp32", "int8-weights"], {"fp32": "fp32", "int8-weights": "int8-weights"}),
    ],
)
def test_the_case_that_runs_a_file_as_stored_bears_its_name(plan, name, asked, cases):
    planned = plan(f"model = '{MODELS[name].save()}'", precisions=asked).cases
    assert {case.precision: case.arithmetic for case in planned} == cases
    assert len(planned) == len(cases)


@pytest.mark.parametrize(
    ("asked", "of_variant"), [(["fp32", "int8"], ["int8-dynamic"]), (["fp32"], ["fp32"])]
)
def test_a_quantized_variant_gets_no_float_case_beside_its_own(plan, asked, of_variant):
    source, variant = MODELS["mask"].save("float.onnx"), MODELS["dynamic"].save()
    text = f"model = '{source}'\nvariant.small.model = '{variant}'"
    cases = plan(text, precisions=asked).cases
    assert [case.precision for case in cases if not case.variant] == asked
    assert [case.precision for case in cases if case.variant] == of_variant
