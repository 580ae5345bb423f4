"""What a run reads from a compiled Core ML model."""

import json
import shutil
from pathlib import Path

import pytest

from backbench.backends.coreml import interface
from backbench.errors import CaseError
from mil_texts import PROGRAM

SAMPLES = Path(__file__).parents[4] / "shared" / "samples" / "mil"


@pytest.fixture
def compiled():
    (folder := Path("m.mlmodelc")).mkdir()
    return folder


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_compiled_programs_text_gives_its_shapes(compiled, line_end):
    (compiled / "model.mil").write_text(PROGRAM, newline=line_end)
    model = interface.describe(compiled)
    (port,) = model.inputs
    assert (port.low, port.shape, port.high) == ([1, 2, 64], [1, 8, 64], [1, 32, 64])
    assert (port.dtype, model.outputs) == ("float32", ["y"])
    facts = interface.facts(compiled)
    assert (facts["deciding"], facts["reads"]["y"]) == ({"y": "fp16"}, ["w", "half"])
    assert json.loads(json.dumps(facts)) == facts


def test_a_state_is_not_an_input(compiled):
    text = PROGRAM.replace("> x)", "> x, state<tensor<fp16, [2]>> cache)")
    (compiled / "model.mil").write_text(text)
    facts = interface.facts(compiled)
    assert ([port["name"] for port in facts["inputs"]], facts["has_state"]) == (["x"], True)


def test_a_program_that_is_cut_off_is_not_run(compiled):
    (compiled / "model.mil").write_text(PROGRAM[: PROGRAM.index("linear")])
    with pytest.raises(CaseError, match="is cut off"):
        interface.describe(compiled)


def write_metadata(compiled, *inputs):
    facts = {"inputSchema": inputs, "outputSchema": [{"name": "y"}]}
    (compiled / "metadata.json").write_text(json.dumps([facts]))


def test_xcodes_metadata_gives_the_shapes(compiled):
    feature = {"name": "x", "type": "MultiArray", "dataType": "Float16", "shape": "[1, 4]"}
    feature |= {"enumeratedShapes": "[[1, 4], [1, 16]]", "isOptional": "0"}
    picture = {"name": "p", "type": "Image", "height": "6", "width": "8", "isColor": "1"}
    write_metadata(compiled, feature, picture, {"name": "o", "type": "String", "isOptional": "1"})
    array, image = interface.describe(compiled).inputs
    assert (array.takes([1, 16]), array.takes([1, 8]), image.shape) == (True, False, [6, 8, 3])
    assert interface.facts(compiled)["images"] == ["p"]


def test_an_input_that_is_no_tensor_is_unsupported(compiled):
    write_metadata(compiled, {"name": "text", "type": "String"})
    with pytest.raises(CaseError, match="input 'text' is of type String") as raised:
        interface.describe(compiled)
    assert raised.value.skips


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are not here")
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("minilm_enumerated_fp16", "fp16"),
        ("minilm_enumerated_int8_blockwise", "int8"),  # its activations are quantized too
        ("silero_vad_ios15_lstm", "fp16"),
    ],
)
def test_programs_that_apples_compiler_wrote_are_read(compiled, name, precision):
    shutil.copyfile(SAMPLES / f"{name}.mil", compiled / "model.mil")
    model = interface.describe(compiled)
    assert model.precision == precision
    if name.startswith("minilm"):
        for port in model.inputs:
            assert (port.shape, port.takes([8, 64]), port.takes([3, 64])) == ([1, 32], True, False)


def test_with_unknown_syntax_a_run_takes_the_metadata_and_claims_no_precision(compiled, caplog):
    text = PROGRAM.replace('string("y")]', 'string("y"), hint = @new<1>]')
    (compiled / "model.mil").write_text(text)
    with pytest.raises(CaseError, match="not a valid MIL program: at line"):
        interface.describe(compiled)
    feature = {"name": "x", "type": "MultiArray", "dataType": "Float32", "shape": "[1, 8, 64]"}
    write_metadata(compiled, feature)
    model = interface.describe(compiled)
    assert (model.inputs[0].shape, model.outputs, model.precision) == ([1, 8, 64], ["y"], None)
    assert "precision is therefore not known" in caplog.text


def test_a_neural_networks_outputs_and_optional_inputs_need_no_details(compiled):
    feature = {"name": "x", "type": "MultiArray", "dataType": "Double", "shape": "[4]"}
    write_metadata(compiled, feature, {"name": "mask", "type": "Image", "isOptional": "1"})
    model = interface.describe(compiled)
    assert ([port.dtype for port in model.inputs], model.outputs) == (["float64"], ["y"])
    assert model.precision is None


def test_a_programs_input_that_is_no_array_is_refused(compiled):
    text = PROGRAM.replace("> x)", "> x, list<tensor<fp32, [1]>, 2> rest)")
    (compiled / "model.mil").write_text(text)
    with pytest.raises(CaseError, match="input 'rest' has no type"):
        interface.describe(compiled)
