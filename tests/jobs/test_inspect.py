"""`inspect` reads small files of every kind, whole or damaged."""

import json
from collections import Counter
from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import small_models
from backbench.errors import BackbenchError
from backbench.records.inspection import Tensor
from inspected import COMMAND, FLEXIBLE, MIL, RANGES, ir, read


@pytest.mark.runtime
def test_one_model_reads_alike_in_onnx_and_as_an_ir():
    ir()
    Path("mlp.bin").unlink()
    for found, stored in (read("mlp.onnx"), "float32"), (read("mlp.xml"), "float16"):
        assert found.inputs == [Tensor(name="x", dtype="float32", shape=[1, 8, 64])]
        assert [(tensor.name, tensor.shape) for tensor in found.outputs] == [("y", [1, 8, 32])]
        assert found.weight_precisions == {
            stored: sum(w.size for w in small_models.MLP_WEIGHTS.values())
        }
        assert (found.gmacs, found.ops["MatMul"], found.complete) == (8 * 128 * 96 / 1e9, 2, True)


@pytest.mark.runtime
def test_gmac_waits_for_the_dynamic_sizes():
    ir(rows="n")
    assert (read("mlp.onnx").gmacs, read("mlp.xml").gmacs) == (None, None)
    assert (
        read("mlp.onnx", dims=["n=3"]).gmacs
        == read("mlp.onnx", shapes=["x=1x3x64"]).gmacs
        == 36864e-9
    )
    (x,) = read("mlp.xml").inputs
    assert (x.shape, x.min, x.max) == ([1, None, 64], [1, 2, 64], [1, 16, 64])


def test_onnx_needs_no_weights():
    onnx.save(
        onnx.load(small_models.mlp()),
        "m.onnx",
        save_as_external_data=True,
        location="w",
        size_threshold=0,
    )
    Path("w").unlink()
    found = read("m.onnx")
    assert (found.parameters, found.details["missing_weights"]) == (
        read("mlp.onnx").parameters,
        ["w"],
    )


@pytest.mark.parametrize(
    "name", ["m.mil", pytest.param("m.xml", marks=pytest.mark.runtime), "m.pbtxt", "m.sh"]
)
def test_a_file_as_windows_saves_it_reads_the_same(name):
    text = {"m.mil": MIL, "m.pbtxt": RANGES, "m.sh": COMMAND}.get(name) or ir()
    saved = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    assert read(name.replace(name[1:], name[1:].upper()), saved) == read(name, text)


@pytest.mark.runtime
@pytest.mark.parametrize("name", ["m.mil", "m.xml"])
def test_a_file_cut_anywhere_never_passes_for_whole(name):
    text = (MIL if name == "m.mil" else ir()).rstrip()
    whole, partial = read(name, text), 0
    for end in range(1, len(text), len(text) // 150):
        try:
            found = read(name, text[:end])
        except BackbenchError:
            assert not partial, end
        else:
            partial += 1
            assert (found.complete, found.parameters, found.gmacs) == (False, None, None)
            assert Counter(found.ops) <= Counter(whole.ops)
    assert partial > 100


@given(st.data())
def test_a_damaged_file_is_read_or_refused(data):
    name, text = data.draw(
        st.sampled_from([("a.mil", MIL), ("b.mil", FLEXIBLE), ("c.txt", RANGES), ("d.sh", COMMAND)])
    )
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 8))
    try:
        found = read(
            name,
            text[:at] + data.draw(st.text("[](){}<>,;=\"'x1 -", max_size=3)) + text[at + length :],
        )
    except BackbenchError as error:
        assert name in str(error)
    else:
        assert json.loads(found.model_dump_json())["format"]


BOMB = '<!DOCTYPE net [<!ENTITY a "aaaa">]><net version="11"><layers>&a;</layers></net>'


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("m.xml", BOMB, "DTD or entities"),
        ("m.xml", "<html/>", "expected an IR's <net>"),
        ("m.xml", '<net version="7"/>', "IR version 7"),
        ("m.xml", '<net version="11">\n<layers></net>', "mismatched tag: line 2"),
        ("m.xml", '<net version="11">' + "<a>" * 10**5, "nested more than 64"),
        ("m.mil", MIL.replace("= linear(", "= linear(("), "line 9, column"),
        ("m.mil", "program(1.0) [a = " + "[" * 10**6, "nested too deeply"),
        ("m.mil", "", "an empty file"),
        ("m.mil", MIL.encode("utf-16"), "not UTF-8"),
        ("m.pbtxt", RANGES.replace("opt_shape: 4", "opt_shape: x"), "line 10, column"),
        ("m.pbtxt", RANGES * 2, "appears twice"),
        ("m.pbtxt", 'node { name: "a" }', "another kind of text"),
        ("m.sh", "trtexec --minShapes=x:1", "or --optShapes or --shapes alone"),
        ("m.sh", "trtexec --shapes=x:1xa", "expected NAME:1x3x224x224"),
        ("m.sh", COMMAND.replace("1x4x", "1x40x"), "min <= opt <= max"),
        ("m.json", '{"name": "a package"}', "unknown key `name`"),
        ("m.onnx", "text", "not an ONNX model"),
        ("m.mlmodel", "text", "not a Core ML model"),
        ("m.engine", "text", "expected ONNX"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(name, text, said):
    with pytest.raises(BackbenchError, match=said):
        read(name, text)


def test_a_file_past_the_limit_is_refused():
    for name in "m.mil", "m.xml":
        with Path(name).open("wb") as file:
            file.truncate(65 * 2**20)
        with pytest.raises(BackbenchError, match="at most 64 MiB"):
            read(name)
