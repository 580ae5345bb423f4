"""`inspect` and `init`, on small files of our own and on real ones."""

import json
import re
import shlex
import sys
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import openvino as ov
import pytest
from hypothesis import given
from hypothesis import strategies as st

import small_models as models
from backbench import BackbenchError
from backbench.inspection import files, shape_flags
from backbench.inspection.records import Tensor
from backbench.scenario import selection

MIL = """program(1.3)
[buildInfo = dict<string, string>({{"coremlc-version", "1"}})]
{
    func other<ios18>(tensor<fp32, [1]> a) { } -> (a);
    func main<ios18>(tensor<fp16, [2, 8]> x, state<tensor<fp16, [2, 4]>> kept) {
        tensor<int8, [4, 8]> q = const()[name = string("a;b"), val = tensor<int8, [4, 8]>(BLOBFILE(path = string("w.bin"), offset = uint64(64)))];
        tensor<fp16, [4, 1]> s = const()[val = tensor<fp16, [4, 1]>([[0x1p-3], [-0x1.8p+0], [inf], [-inf]])];
        tensor<fp16, [4, 8]> w = constexpr_blockwise_shift_scale(data = q, scale = s)[name = string("w")];
        tensor<fp16, [2, 4]> y = linear(weight = w, x = x)[name = string("y")];
        write_state(data = y, input = kept)[name = string("write")];
        tensor<fp16, [2, 2]> a, tensor<fp16, [2, 2]> b = split(axis = int32(1), x = y);
        tensor<fp16, [4, 4]> z = matmul(transpose_x = bool(true), x = y, y = y);
        tensor<fp16, [2, 4]> c = concat(values = (a, b));
    } -> (z, c);
}"""  # noqa: E501
FLEXIBLE = """program(1.0) { func main<ios16>(tensor<fp32, [1, ?]> x)
[FlexibleShapeInformation = tuple<tuple<tensor<string, []>, dict<tensor<string, []>, tensor<int32, [?]>>>>((
("DefaultShapes", {{"x", [1, 5]}}), ("RangeDims", {{"x", [[1, 1], [2, -1]]}})))] {
  tensor<fp32, [1, ?]> y = while_loop(loop_vars = (x))[name = tensor<string, []>("y")]
    (tensor<fp32, [1, ?]> i) { tensor<bool, []> go = less(x = i, y = i); } -> (go)
    (tensor<fp32, [1, ?]> i) { tensor<fp32, [1, ?]> j = add(x = i, y = i); } -> (j);
} -> (y); }"""  # noqa: E501
RANGES = "".join(
    f'shape_range_info {{\n  name: "{name}"\n'
    + "".join(f"  {end}_shape: {size}\n" for end, n in ends.items() for size in (1, n, 64))
    + "}\n"
    for name in ("relu_0.tmp_0", "feed")
    for ends in [{"min": 2, "max": 16, "opt": 4}]
)
COMMAND = (
    "trtexec --onnx=mlp.onnx --minShapes=x:1x2x64 \\\n --optShapes=x:1x4x64 --maxShapes x:1x16x64"
)


def read(name, text=None, inputs=(), **flags):
    if text is not None:
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return files.read(str(name), list(inputs), selection.parse(None, **flags))


def ir(rows="8"):
    model = ov.convert_model(models.mlp(rows=rows))
    if rows != "8":
        model.reshape(ov.PartialShape([1, ov.Dimension(2, 16), 64]))
    ov.save_model(model, "mlp.xml")
    return Path("mlp.xml").read_text()


def test_one_model_reads_alike_in_onnx_and_as_an_ir():
    ir()
    Path("mlp.bin").unlink()
    for found, stored in (read("mlp.onnx"), "float32"), (read("mlp.xml"), "float16"):
        assert found.inputs == [Tensor(name="x", dtype="float32", shape=[1, 8, 64])]
        assert [(one.name, one.shape) for one in found.outputs] == [("y", [1, 8, 32])]
        assert found.weight_precisions == {stored: sum(w.size for w in models.MLP_WEIGHTS.values())}
        assert (found.gmacs, found.ops["MatMul"], found.complete) == (8 * 128 * 96 / 1e9, 2, True)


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
        onnx.load(models.mlp()),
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


def test_mil_text():
    found = read("m.mil", MIL)
    assert [(one.name, one.shape) for one in found.outputs] == [("z", [4, 4]), ("c", [2, 4])]
    assert (found.ops["const"], found.ops["write_state"], sum(found.ops.values())) == (2, 1, 8)
    assert (found.weight_precisions, found.gmacs) == ({"int8": 32}, (2 * 4 * 8 + 4 * 4 * 2) / 1e9)
    looping = read("m.mil", FLEXIBLE)
    assert looping.ops == {"less": 1, "add": 1, "while_loop": 1}
    assert [(x.min, x.opt, x.max) for x in looping.inputs] == [([1, 2], [1, 5], [1, None])]


def test_mil_that_a_web_page_has_stripped():
    found = read(
        "m.txt", re.sub(r"<[^>]*>", "", MIL.replace(", state<tensor<fp16, [2, 4]>> kept", ""))
    )
    assert (found.complete, found.ops) == (False, read("m.mil", MIL).ops)
    assert (found.inputs, found.parameters, found.gmacs) == ([Tensor(name="x")], None, None)


@pytest.mark.parametrize("name", ["m.mil", "m.xml", "m.pbtxt", "m.sh"])
def test_a_file_as_windows_saves_it_reads_the_same(name):
    text = {"m.mil": MIL, "m.xml": ir(), "m.pbtxt": RANGES, "m.sh": COMMAND}[name]
    saved = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    assert read(name.replace(name[1:], name[1:].upper()), saved) == read(name, text)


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


SIZES = st.lists(st.lists(st.integers(1, 999), min_size=3, max_size=3).map(sorted), max_size=4)


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][\w.:/$ ]{0,6}\w", fullmatch=True), SIZES, min_size=1, max_size=3
    )
)
def test_trtexec_flags_come_back_as_they_were_printed(ranges):
    inputs = [
        Tensor(name=name).within(
            [a[0] for a in axes], [a[2] for a in axes], opt=[a[1] for a in axes]
        )
        for name, axes in ranges.items()
    ]
    assert shape_flags.read(shape_flags.write(inputs, "trtexec"), "flags").inputs == inputs


@pytest.mark.skipif(sys.platform == "win32", reason="coremltools has no wheel for it")
def test_a_package_reads_as_coremltools_wrote_it(build, cli, monkeypatch):
    import coremltools as ct

    (built,) = build(models.mlp(), ["coreml:ane"], ["fp16"])
    path = Path("artifacts", built.file)
    spec = ct.utils.load_spec(str(path))
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    found, source = read(path), read("mlp.onnx")
    assert found.ops == Counter(op.type for op in block.operations)
    assert (found.inputs, found.gmacs) == (source.inputs, source.gmacs)
    assert found.weight_precisions == {"float16": source.parameters}
    for size in 1, 8, 64:
        sizes = spec.description.input[0].type.multiArrayType.shapeRange.sizeRanges.add()
        sizes.lowerBound, sizes.upperBound = size, -1 if size == 8 else size
    (x,) = read("flexible.mlmodel", spec.SerializeToString()).inputs
    assert (x.shape, x.opt, x.max) == ([1, None, 64], [1, 8, 64], [1, None, 64])
    for name in "coremltools", "openvino", "onnxruntime":
        Path(f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    ir()
    assert cli("inspect", path).code == cli("inspect", "mlp.xml").code == 0


def test_a_compiled_model_is_read_from_its_text_or_its_metadata():
    Path("m.mlmodelc").mkdir()
    feature = {"name": "x", "type": "MultiArray", "dataType": "Float32", "shape": "[1, 2]"}
    facts = {
        "inputSchema": [feature | {"enumeratedShapes": "[[1, 2], [1, 6]]"}],
        "outputSchema": [],
    }
    Path("m.mlmodelc/metadata.json").write_text(json.dumps([facts]))
    found = read("m.mlmodelc")
    assert (found.complete, found.inputs[0].max, found.inputs[0].dtype) == (
        False,
        [1, 6],
        "float32",
    )
    Path("m.mlmodelc/model.mil").write_text(MIL)
    assert read("m.mlmodelc").ops == read("m.mil", MIL).ops


def test_a_scenario_takes_its_profile_from_a_file_and_prints_it(cli, plan):
    models.mlp(rows="n")
    Path("ranges.pbtxt").write_text(RANGES), Path("build.sh").write_text(COMMAND)
    with pytest.raises(BackbenchError, match=r"no tensor is 'x'.*feed.*range_of"):
        plan('model = "mlp.onnx"\nshape_ranges = "ranges.pbtxt"')
    for keys in '"build.sh"', '"ranges.pbtxt"\ninputs.x.range_of = "feed"':
        planned = plan(f'model = "mlp.onnx"\nshape_ranges = {keys}')
        assert [contest.point.label for contest in planned.contests] == ["n=2", "n=4", "n=16"]
        assert planned.profile.opt == {"n": 4}
    flags = [
        shlex.split(cli("inspect", "case.toml", "--flags", tool).stdout)
        for tool in ("trtexec", "benchmark_app")
    ]
    assert flags[0] == ["--minShapes=x:1x2x64", "--optShapes=x:1x4x64", "--maxShapes=x:1x16x64"]
    assert flags[1] == ["-shape", "x[1,2..16,64]", "-data_shape", "x[1,4,64]"]


@pytest.mark.parametrize(
    "arguments",
    [["mlp.xml"], ["build.sh"], ["ranges.pbtxt", "--input", "feed", "--model", "mlp.onnx"]],
)
def test_init_writes_a_scenario_that_runs(cli, measure, arguments):
    ir(rows="n")
    Path("ranges.pbtxt").write_text(RANGES), Path("build.sh").write_text(COMMAND)
    assert cli("init", *arguments, "-o", "sub/new.toml", "--json").json["complete"]
    (row,) = measure("sub/new.toml", ["openvino:cpu"])
    assert (row.status, row.shape.endswith("=2")) == ("ok", True)
    assert "the file exists" in cli("init", *arguments, "-o", "sub/new.toml").stderr


def test_init_marks_what_only_the_user_knows(cli, measure):
    model = onnx.load(models.embedding())
    model.graph.input[1].name = model.graph.node[1].input[0] = 'a "mask"\n[x]'
    onnx.save(model, "é m.onnx")
    text = cli("init", "é m.onnx").stdout
    assert tomllib.loads(text)["dims"] == {"seq": {"measure": "FILL IN"}}
    Path("new.toml").write_text(text, encoding="utf-8")
    with pytest.raises(BackbenchError, match=r'replace "FILL IN" in line \d+$'):
        measure("new.toml")
    Path("new.toml").write_text(text.replace('= "FILL IN"', "= 5"), encoding="utf-8")
    assert [row.status for row in measure("new.toml")] == ["ok"]


def test_a_quant_config(cli, measure):
    rules = {"/a": {"qtype": "int16"}, "/d": {"input0": "int16"}, "/c": {"qtype": "int16"}}
    found = read("q.json", json.dumps({"node_config": rules}))
    assert found.details["node_types"] == {"int16": 2, "InputType0 int16": 1}
    assert tomllib.loads(cli("init", "q.json").stdout)["model"] == "FILL IN"
    cli("init", "q.json", "--model", models.mlp(), "-o", "new.toml")
    (row,) = measure("new.toml", [], [])
    assert (row.target, row.precision, np.isfinite(row.cosine)) == ("npu:emulated", "config", True)
