from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator

import nested_models
import small_models
from backbench.models.convert.service import ConvertService
from backbench.stats.accuracy import compare


@pytest.mark.runtime
@pytest.mark.parametrize(
    ("convert", "low", "high"),
    [(ConvertService().to_fp16, 60, 80), (ConvertService().to_bf16, 40, 60)],
)
def test_a_float_conversion_changes_outputs_only_by_rounding(convert, low, high):
    Path("out").mkdir()
    convert(small_models.mlp_with_external_data()[0], Path("out/model.onnx"))
    x = small_models.normal(1, 8, 64)
    (y,) = ReferenceEvaluator(onnx.load("out/model.onnx")).run(None, {"x": x})
    assert y.dtype == np.float32
    assert low < compare(y, small_models.mlp_in_numpy(x)).sqnr_db < high


@pytest.mark.runtime
@pytest.mark.parametrize("name", ["constant branch", "loop in a loop", "function"])
def test_fp16_reaches_into_bodies_and_functions(name):
    source = nested_models.save(nested_models.NESTED[name][0])
    Path("out").mkdir()
    ConvertService().to_fp16(source, path := Path("out/model.onnx"))
    onnx.checker.check_model(path, full_check=True)
    inputs = nested_models.sample(source)
    got, want = (ort.InferenceSession(each).run(None, inputs)[0] for each in (path, source))
    assert 45 < compare(got, want).sqnr_db < 80
