"""A row has its model's facts in every format, before anything has run."""

from pathlib import Path

import openvino as ov
import pytest

import chained_models
import decoders
import small_models as models
from backbench.backends.catalog import installed
from backbench.measure.preparation import planned_parts
from backbench.measure.probe import open_probe
from backbench.records.row import NO_RUN, Row, Status
from backbench.scenario import selection
from backbench.scenario.plan import cases_of
from mil_texts import FLEXIBLE, PROGRAM

pytestmark = pytest.mark.runtime
MLP_PARAMETERS = 64 * 128 + 128 + 128 * 32 + 32
MLP_MACS = 8 * (64 * 128 + 128 * 32)


def planned_row(source, target="onnxruntime:cpu", precisions=("fp32",)):
    chosen = selection.parse(installed(), [str(source)], [target], list(precisions))
    with open_probe(chosen) as probe:
        case = cases_of(probe.plan(chosen))[0]
    return Row.of(*planned_parts(case), NO_RUN, Status(status="ok"))


def facts(row):
    return row.gmacs and round(row.gmacs * 1e9), row.parameters, row.model_mib * 2**20


def size(*files):
    return sum(Path(file).stat().st_size for file in files)


def test_external_data_counts_in_the_size_and_the_hash():
    model, data = models.mlp_with_external_data()
    before = planned_row(model, "npu:emulated", ["int16"])
    assert facts(before) == (MLP_MACS, MLP_PARAMETERS, size(model, data))
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert planned_row(model).model_hash != before.model_hash


def test_an_ir_has_the_facts_of_the_model_that_it_was_made_from():
    ov.save_model(ov.Core().read_model(models.mlp()), "mlp.xml", compress_to_fp16=False)
    row = planned_row("mlp.xml", "openvino:cpu")
    assert facts(row) == (MLP_MACS, MLP_PARAMETERS, size("mlp.xml", "mlp.bin"))


@pytest.mark.parametrize("is_static", [True, False])
def test_a_core_ml_model_has_arithmetic_only_if_its_shapes_are_fixed(is_static):
    Path("m.mlmodelc").mkdir()
    text = PROGRAM.replace(FLEXIBLE, "").replace("?", "8") if is_static else PROGRAM
    Path("m.mlmodelc/model.mil").write_text(text)
    macs = 8 * 64 * 128 if is_static else None
    row = planned_row("m.mlmodelc", "coreml:cpu", [])
    assert facts(row) == (macs, 64 * 128, size("m.mlmodelc/model.mil"))


def test_a_pipeline_and_a_generation_sum_their_files():
    chained_models.write()
    Path("p.toml").write_text("dims = { seq = 4 }\n" + chained_models.PIPELINE)
    files = ("encode.onnx", "denoise.onnx", "decode.onnx")
    assert facts(planned_row("p.toml"))[1:] == (8 * 16 + 16 * 16 + 16 * 4, size(*files))
    files = list(decoders.write(Path("t5"), "encoder_split").glob("*.onnx"))
    generate = "generate = { prompt_tokens = 5, new_tokens = 3 }"
    Path("g.toml").write_text(f'model = "t5/decoder_model.onnx"\n{generate}')
    row, of_files = planned_row("g.toml"), installed().formats[0].inspect
    assert facts(row)[1:] == (sum(of_files(file).parameters for file in files), size(*files))
