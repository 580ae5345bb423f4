"""Conversions to 16 bits that leave chosen layers in fp32."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import small_models
from backbench.models.convert.service import ConvertService
from small_models import MLP_WEIGHTS, normal, sqnr_db

pytestmark = pytest.mark.runtime
X = normal(1, 8, 64)


def run(convert, source, layers):
    Path("out").mkdir(exist_ok=True)
    convert(source, path := Path("out/model.onnx"), layers)
    onnx.checker.check_model(path, full_check=True)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(onnx.load(path)).run(None, {"x": X})[0]


def test_values_beyond_fp16_pass_between_layers_in_float():
    source, convert = small_models.overflowing(), ConvertService().to_fp16
    assert not np.isfinite(run(convert, source, ["square", "sum"])).all()
    mended = run(convert, source, ["square", "sum", "root"])
    assert 55 < sqnr_db(mended, np.sqrt(2) * np.abs(X @ MLP_WEIGHTS["w1"])) < 80


@pytest.mark.parametrize("convert", [ConvertService().to_fp16, ConvertService().to_bf16])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_layer_in_float_keeps_its_input_its_output_and_a_shared_weight_exact(convert, is_named):
    text = """m (float[1, 8, 64] x) => (float[1, 8, 128] y, float[1, 8, 128] z) {
        y = MatMul(x, w)
        z = MatMul(x, w)
    }"""
    model = onnx.load(source := small_models.save("m.onnx", text, w=MLP_WEIGHTS["w1"]))
    for node in [] if is_named else model.graph.node:
        node.name = ""
    onnx.save(model, source)
    truth = X.astype(np.float64) @ MLP_WEIGHTS["w1"]
    assert sqnr_db(run(convert, source, ["y"]), truth) > 120
    assert 40 < sqnr_db(run(convert, source, ["z"]), truth) < 80
    with pytest.raises(ValueError, match="'gone'"):
        run(convert, source, ["gone"])
