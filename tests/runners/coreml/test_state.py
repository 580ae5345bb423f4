"""A package with a state, with a double for macOS's predict."""

from pathlib import Path

import pytest

import small_models

pytest.importorskip("onnx2coreml")

import coremltools as ct
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types


def test_each_sample_starts_from_an_empty_state(measure, double):
    specs = [mb.TensorSpec((4, 8), types.fp16), mb.StateTensorSpec((4, 8), types.fp16)]

    @mb.program(specs, opset_version=ct.target.iOS18)
    def program(x, total):
        summed = mb.add(x=mb.read_state(input=total), y=x)
        return mb.relu(x=mb.coreml_update_state(state=total, value=summed), name="y")

    package = ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
    package.save("own.mlpackage")
    small_models.save("m.onnx", "m (float[4, 8] x) => (float[4, 8] y) { y = Relu(x) }")
    own = "target.'coreml:cpu'.model = 'own.mlpackage'"
    Path("s.toml").write_text(f"model = 'm.onnx'\naccuracy.samples = 2\n{own}")
    double("coreml", "mac")
    (row,) = measure("s.toml", ["coreml:cpu"], ["fp16"])
    assert (row.status, row.resets_state) == ("ok", True), row.reason
    assert row.sqnr_db > 55
