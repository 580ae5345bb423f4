"""What backbench reads from an IR's XML is what OpenVINO itself reads."""

import os
import re
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
from openvino import opset13 as ops

import small_models
from backbench.backends.openvino.backend import OpenVinoFormat
from backbench.errors import BackbenchError
from backbench.models.cache import Cache
from backbench.models.sources import open_model
from inspected import ir

pytestmark = pytest.mark.runtime


def opened(name):
    return open_model(name, Path(), Cache(), [OpenVinoFormat()])


def test_inputs_have_their_types_shapes_and_table_sizes():
    ov.save_model(ov.Core().read_model(small_models.embedding()), "m.xml")
    model = opened("m.xml")
    assert [(i.name, i.dtype, i.shape, i.table_size) for i in model.inputs] == [
        ("ids", np.int64, (1, "ids_1"), 50),
        ("attention_mask", np.int64, (1, "attention_mask_1"), None),
    ]
    analysis = model.analyse({"ids": [1, 3], "attention_mask": [1, 3]})
    assert (analysis.macs, analysis.fixed_outputs) == (3 * 8 * 8, {"y"})


@pytest.mark.parametrize("version", ["10", "11"])
@pytest.mark.parametrize("left_out", ["nothing", "output_names"])
def test_names_and_types_are_those_that_openvino_gives(version, left_out):
    x = ops.parameter([2], np.float16, name="layer")
    noise = ops.random_uniform(np.array([2]), np.float16(0), np.float16(1), "f16")
    halves = ops.split(x, 0, 2, name="halves")
    source = ov.Model([ops.add(x, noise).output(0), halves.output(1)], [x])
    source.input(0).set_names({"z", "m,b"})
    source.output(0).set_names({"noisy", "y"})
    source.output(1).set_names({"second"})
    ov.save_model(source, "m.xml")
    text = Path("m.xml").read_text().replace('version="11"', f'version="{version}"')
    Path("m.xml").write_text(re.sub(f' {left_out}="[^"]*"', "", text))
    model, truth = opened("m.xml"), ov.Core().read_model("m.xml")
    (found,), (port,) = model.inputs, truth.inputs
    assert (found.name, found.dtype) == (port.any_name, port.element_type.to_dtype())
    assert model.outputs == tuple(port.any_name for port in truth.outputs)
    assert model.random_outputs == {truth.output(0).any_name}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: Path("mlp.xml").write_text("<net version='11'><layers>"), ""),
        (lambda text: Path("mlp.xml").write_text(text[:-200]), ""),
        (lambda text: Path("mlp.xml").write_text(re.sub("<edge .*", "", text)), ""),
        (lambda text: os.truncate("mlp.bin", 10), ""),
        (lambda text: Path("mlp.bin").unlink(), "its weights, mlp.bin, are missing"),
    ],
)
def test_a_damaged_ir_is_refused(damage, cause):
    damage(ir())
    with pytest.raises(BackbenchError, match=f"mlp.xml: not a readable OpenVINO IR: {cause}"):
        opened("mlp.xml")
