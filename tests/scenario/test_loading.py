import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.scenario import loading
from backbench.scenario.loading import scenario_type

CLEAN = """model = "m.onnx"
targets = ["openvino:cpu"]
precisions = ["fp16", "int8"]
[accuracy.fp16]
min_cosine = 0.9
"""


MLP = 'model = "mlp.onnx"\n'


def read(content):
    Path("s.toml").write_bytes(content)
    return loading.read(Path("s.toml"), installed()).scenario


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("fp16", "Float16").replace("int8", "INT8"),
        CLEAN.replace('["openvino:cpu"]', '"OpenVINO:CPU"'),
    ],
)
def test_a_file_as_users_save_it_reads_like_a_clean_one(saved):
    assert read(saved.encode()) == read(CLEAN.encode())


def test_utf16_is_refused_by_name():
    with pytest.raises(BackbenchError, match="save it as UTF-8"):
        read(CLEAN.encode("utf-16"))


def test_a_mistaken_suite_is_named():
    with pytest.raises(
        BackbenchError, match="no scenario is tagged 'nighly'; did you mean 'nightly'"
    ):
        loading.find([], "nighly", Path(), installed())


keys = st.sampled_from(
    [*scenario_type(installed()).model_fields, "min", "max", "shape", "fill", "ov:cpu", "int8"]
)


leaves = st.sampled_from(["1", "-1", "0.5", "true", "'fp32'", "''", "inf", "2026-01-01"])


values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.tuples(keys, inner).map(lambda pair: f"{{'{pair[0]}' = {pair[1]}}}")
    ),
)


@given(key=keys, value=values)
def test_any_toml_gives_a_scenario_or_a_message(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(f"{MLP}'{key}' = {value}")
    try:
        assert loading.read(path, installed()).scenario.model == "mlp.onnx"
    except BackbenchError as error:
        assert str(error).startswith(str(path))


def test_the_shipped_schema_is_current():
    shipped = json.loads((loading.SHIPPED / "scenario.schema.json").read_bytes())
    assert set(shipped["properties"]) == set(scenario_type(installed()).model_fields)
    assert shipped == scenario_type(installed()).model_json_schema(), (
        "run `backbench schema` into that file"
    )
