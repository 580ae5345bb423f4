"""Each limit is met before its parser starts, and no text within it is refused."""

import json
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench import parser_limits
from backbench.backends.catalog import installed
from backbench.backends.npu import config
from backbench.data import samples
from backbench.errors import BackbenchError
from backbench.models.cache import Cache
from backbench.models.sources import open_model
from backbench.parser_limits import LimitError, check_json, check_toml
from backbench.scenario import loading
from backbench.tensors import ModelInput
from inspected import read

PATH = Path("file")
AWKWARD = st.text("a.\"'\\#[]{},= \n/*", max_size=40)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a." * 30000 + "a = 1", "line 1: a dotted key .* at most 16 parts"),
        ('x = """\n\n"""\n[' + '"a#" . ' * 16 + "'b']", "line 4: .* 16 parts"),
        ("[[" + "''\t.\t" * 999 + "a]]", "16 parts"),
        ("x = {y = '#', " + '"=".' * 999 + "a = 1}", "16 parts"),
        ("x = " + "[{a=" * 33, "nested too deeply; the limit is 64"),
        ("seed = 0x" + "f" * 9999, "at most 1,000 characters"),
        ("#" * 2**20 + "\n", "at most 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_toml_past_a_limit_never_reaches_the_parser(text, said, monkeypatch):
    catalog = installed()
    monkeypatch.setattr(tomllib, "loads", pytest.fail)
    Path("s.toml").write_text(text)
    with pytest.raises(LimitError, match=said):
        loading.read(Path("s.toml"), catalog)


def toml_strings(text):
    basic = json.dumps(text)
    forms = [basic, '"""' + basic[1:-1].replace('\\"', '"', 1) + '\n"""']
    return forms + ([f"'''{text}'''"] if "'''" not in text else [])


@given(st.lists(AWKWARD, min_size=14, max_size=18), AWKWARD, st.integers(0, 2))
def test_only_the_dots_between_a_keys_parts_count(parts, value, form):
    string = (toml_strings(value) * 2)[form]
    key = " . ".join(map(json.dumps, parts))
    text = f"v = [{string}, {'1.5, ' * 20}] # {'.[' * 99}'\n{key} = {string}"
    assert tomllib.loads(text)
    if len(parts) <= 16:
        check_toml(text, PATH)
    else:
        with pytest.raises(LimitError, match="16 parts"):
            check_toml(text, PATH)


@given(st.lists(st.none() | AWKWARD, min_size=62, max_size=67), AWKWARD)
def test_only_the_brackets_outside_json_strings_count(keys, leaf):
    document = leaf
    for key in keys:
        document = ["", leaf, document] if key is None else {key: document}
    for check in check_json, parser_limits.check_json_with_comments:
        if len(keys) <= 64:
            check(json.dumps(document), PATH)
        else:
            with pytest.raises(LimitError, match="nested too deeply"):
                check(json.dumps(document), PATH)


def test_json_has_a_limit_on_its_values(monkeypatch):
    monkeypatch.setattr(parser_limits, "MAX_JSON_VALUES", 10)
    check_json(json.dumps([",,,"] * 10), PATH)
    with pytest.raises(LimitError, match="at most 10 values"):
        check_json(json.dumps([0] * 11), PATH)


MERGES = "a0: &a0 {k: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("c.json", "{}\n" + "/* " * 10**5, "the comment in line 2 has no end"),
        ("c.json", '"' + '\\"' * 10**5, "the string in line 1 has no end"),
        ("c.json", json.dumps("x" * 100_001), "at most 100,000 characters"),
        ("c.yaml", "? [[1]]\n: 2", "not valid YAML"),
        ("c.yaml", MERGES, "at most 250,000 values"),
        ("c.yaml", "- " * 70 + "a", "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_quant_config_that_would_stall_its_parser_is_refused(name, text, said):
    Path(name).write_text(text)
    with pytest.raises(BackbenchError, match=said):
        config.read(Path(name))


@pytest.mark.parametrize(
    ("header", "said"),
    [
        (" " * 10**6, "at most 10,000 bytes"),
        ("(" * 9000, "not a readable"),
        ("-" * 9000 + "1", "not a readable"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (-1, 99999999999)}", "has the shape"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999,)}", "at most 8 GiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_samples_header_is_bounded(header, said):
    with zipfile.ZipFile("0.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        length = len(header).to_bytes(4, "little")
        archive.writestr("x.npy", b"\x93NUMPY\x02\x00" + length + header.encode())
    with pytest.raises(BackbenchError, match=said):
        samples.scan(Path(), [ModelInput("x", np.dtype("float32"), (1,))], [])


@pytest.mark.parametrize(
    ("piece", "times", "said"),
    [("<a>", 99, "nested more than 64"), ("<!-- <a> ", 2**19, "a comment holds at most 4 MiB")],
)
def test_an_ir_past_a_limit_is_not_handed_to_openvino_either(piece, times, said, monkeypatch):
    monkeypatch.setattr("backbench.backends.openvino.reader._load", pytest.fail)
    Path("m.xml").write_text('<net version="11">' + piece * times)
    with pytest.raises(LimitError, match=said):
        open_model("m.xml", Path(), Cache(), installed().formats)


def test_subgraphs_past_protobufs_limit_are_refused():
    graph = (model := onnx.ModelProto(ir_version=8)).graph
    for _ in range(40):
        graph = graph.node.add().attribute.add().g
    with pytest.raises(BackbenchError, match=r"nested too deeply|corrupt"):  # by protobuf's version
        read("m.onnx", model.SerializeToString())
