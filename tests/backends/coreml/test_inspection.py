import json
import re
from collections import Counter
from pathlib import Path

import small_models
from backbench.records.inspection import Tensor
from inspected import FLEXIBLE, MIL, ir, read
from marks import needs_coremltools


def test_mil_text_gives_operators_weights_and_ranges():
    found = read("m.mil", MIL)
    assert [(tensor.name, tensor.shape) for tensor in found.outputs] == [
        ("z", [4, 4]),
        ("c", [2, 4]),
    ]
    assert (found.ops["const"], found.ops["write_state"], sum(found.ops.values())) == (2, 1, 8)
    assert (found.weight_precisions, found.gmacs) == ({"int8": 32}, (2 * 4 * 8 + 4 * 4 * 2) / 1e9)
    looping = read("m.mil", FLEXIBLE)
    assert looping.ops == {"less": 1, "add": 1, "while_loop": 1}
    assert [(x.min, x.opt, x.max) for x in looping.inputs] == [([1, 2], [1, 5], [1, None])]


def test_mil_that_a_web_page_has_stripped_still_gives_its_operators():
    found = read(
        "m.txt", re.sub(r"<[^>]*>", "", MIL.replace(", state<tensor<fp16, [2, 4]>> kept", ""))
    )
    assert (found.complete, found.ops) == (False, read("m.mil", MIL).ops)
    assert (found.inputs, found.parameters, found.gmacs) == ([Tensor(name="x")], None, None)


@needs_coremltools
def test_a_package_reads_as_coremltools_wrote_it(build, cli_process, monkeypatch):
    import coremltools as ct

    (built,) = build(small_models.mlp(), ["coreml:ane"], ["fp16"])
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
    assert cli_process("inspect", path).code == cli_process("inspect", "mlp.xml").code == 0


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
