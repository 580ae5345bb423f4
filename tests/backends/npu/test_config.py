"""Reading a quant_config."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.backends.npu import config
from backbench.errors import BackbenchError
from npu_programs import (
    shared,
)


def read(text, name="config.json"):
    Path(name).write_bytes(text.encode())
    return config.read(Path(name))


CLEAN = {
    "model_config": {"all_node_type": "dual-int16", "activation": {"calibration_type": "kl"}},
    "node_config": {"/a//b": {"InputType0": "int16", "OutputType": "float16"}},
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "config.json",
            '\ufeff// note\r\n{"Model_Config": {"all_node_type": "Dual_INT16", /* a\r\n b */'
            '"activation": {"calibration_type": ["KL"]}},\r\n'
            '"node_config": {"/a//b": {"input0": "int16", "outputtype": "fp16"},},} // end',
        ),
        ("compile.yaml", f"calibration_parameters:\r\n  quant_config: {json.dumps(CLEAN)}\r\n"),
        ("compile.YML", f"calibration_parameters:\n  quant_config: '{json.dumps(CLEAN)}'"),
        ("compile.yaml", "calibration_parameters:\n  quant_config: ./clean.json"),
    ],
)
def test_every_way_of_writing_it_gives_the_same_config(name, text):
    Path("clean.json").write_text(json.dumps(CLEAN))
    assert read(text, name).config.document() == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"model_confg": {}}', "unknown key `model_confg`; did you mean 'model_config'"),
        ('{"all_node_type": "int16"}', "`all_node_type` belongs in `model_config`"),
        ('{"model_config": {"per_channel": true}}', "belongs in `model_config.activation`"),
        ('{"model_config": {"node_config": {}}}', "`node_config` belongs at the top"),
        ('{"node_config": {"/a": {"qtyp": "int8"}}}', "did you mean 'qtype'"),
        ('{"node_config": {"/a": {"qtype": "int4"}}}', "unknown type 'int4'"),
        ('{"op_config": {"Conv": {"qtype": "int16-ec"}}}', "unknown type 'int16-ec'"),
        ('{"op_config": {"Conv": {"input1": "dual-int16"}}}', "unknown type 'dual-int16'"),
        ('{"op_config": {"Conv": {}, "conv": {}}}', "'Conv' and 'conv' mean the same"),
        ('{"node_config": {"/a": {"input0": "int8", "InputType0": "int8"}}}', "mean the same"),
        ('{"node_config": {"/a": {}, "/a": {}}}', "'/a' appears twice"),
        ('{"model_config": {"activation": {"max_percentile": 99.9}}}', "found 99.9"),
        ('{"model_config": {"modelwise_search": {"metric": "l2"}}}', "unknown metric 'l2'"),
        ('{"model_config": {"all_node_type" "int8"}}', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "expected a table"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_refused_by_name(text, message):
    with pytest.raises(BackbenchError, match=r"^config\.json: ") as caught:
        read(text)
    assert message in str(caught.value)


def test_yaml_runs_no_code_and_tells_what_it_leaves_out():
    with pytest.raises(BackbenchError, match="not valid YAML"):
        read("a: !!python/object/apply:os.mkdir [made]", "c.yaml")
    assert not Path("made").exists()
    loaded = read("calibration_parameters: {calibration_type: kl, quant_config: {}}", "c.yaml")
    assert "`calibration_parameters.calibration_type` has no effect" in loaded.notes[0]


KEYS = st.sampled_from(
    ["model_config", "activation", "node_config", "subgraph_config", "qtype", "input0", "num_bin"]
)
JUNK = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["int8", "max", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
)


@given(JUNK)
def test_any_document_is_read_whole_or_refused(tmp_path_factory, document):
    (path := tmp_path_factory.getbasetemp() / "junk.json").write_text(json.dumps(document))
    try:
        loaded = config.read(path).config
    except BackbenchError as error:
        assert str(error).startswith(str(path))
    else:
        assert config.QuantConfig.model_validate(loaded.document()) == loaded


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("paraformer_predictor_int16.yaml", "int16"),
        ("vendor_dual_int16_fp16.json", "int16"),
        ("vendor_input0_input1.json", "int16"),
        ("vit_softmax_int32.yaml", None),
    ],
)
def test_real_files_load(name, default):
    assert shared(f"samples/quant/{name}").config.settings.all_node_type == default
