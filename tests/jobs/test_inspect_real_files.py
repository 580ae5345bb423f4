"""Files from real deployments are read as they are, and the built-in models agree with them."""

import itertools
import math
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from backbench.jobs import inspect
from backbench.jobs.init import draft_scenario
from backbench.models import builtin
from backbench.models.onnx_inference import infer, static_shape
from backbench.records.schema import Selection

SHARED = Path(__file__).parents[3] / "shared"
ARTIFACTS = SHARED / "artifacts"
FILES = [
    *ARTIFACTS.glob("*"),
    *(p for p in SHARED.glob("samples/*/*") if p.parent.name != "results"),
]
pytestmark = pytest.mark.skipif(not FILES, reason="the real files are not here")


def read(path, *inputs):
    return inspect.read(str(path), list(inputs), Selection())


def outline(name):
    return builtin.build(f"builtin:{name}").outline()


@pytest.mark.runtime
@pytest.mark.parametrize("path", sorted(FILES), ids=lambda path: path.name)
def test_every_file_is_read_and_gets_a_scenario(path):
    found, text = read(path), path.read_text(encoding="utf-8")
    assert found.complete == ("untyped" not in path.name and "truncated" not in path.name)
    if path.suffix == ".mil":
        assert found.ops == Counter(re.findall(r"[{;]\s*\w[^=;{(]*= (\w+)\(", text))
    if path.suffix == ".xml":
        whole = text[: text.rindex("</layer>")]
        assert found.ops == Counter(re.findall(r'<layer [^>]* type="(\w+)"', whole))
    assert tomllib.loads(draft_scenario(str(path), [], None, None))["model"] == "FILL IN"


def test_the_figures_are_the_published_ones():
    samples = SHARED / "samples"
    assert {read(path).parameters for path in samples.glob("mil/minilm*")} == {22_713_216}
    assert read(samples / "ir/mobilenet.xml").gmacs == pytest.approx(0.3, abs=0.001)
    (x,) = read(samples / "shape_range/ppocr_rec.pbtxt", "x").inputs
    assert (x.min, x.max) == ([4, 3, 48, 320], [6, 3, 48, 2093])


@pytest.mark.runtime
@pytest.mark.parametrize(
    ("model", "name", "counterparts"),
    [
        (
            "vae-decoder",
            "vae_decoder.untyped.mil",
            {
                "Conv": ["conv"],
                "InstanceNormalization": ["sqrt"],
                "Sigmoid": ["silu"],
                "MatMul": ["linear", "matmul"],
                "Softmax": ["softmax"],
                "Resize": ["upsample_nearest_neighbor"],
            },
        ),
        (
            "text-encoder?layout=ane",
            "text_encoder_seq256.untyped.mil",
            {
                "Conv": ["conv"],
                "MatMul": ["matmul"],
                "Softmax": ["softmax"],
                "Erf": ["gelu"],
                "LayerNormalization": ["layer_norm"],
            },
        ),
    ],
)
def test_a_built_in_model_has_the_operators_and_weights_of_the_real_one(model, name, counterparts):
    ours, theirs = read(f"builtin:{model}").ops, read(ARTIFACTS / name).ops
    for op, kinds in counterparts.items():
        assert ours[op] == sum(theirs[kind] for kind in kinds), op
    # Each fp16 blob has a header of 64 bytes, so the next one's offset gives its size.
    offsets = re.findall(r"offset = tensor\((\d+)\)", (ARTIFACTS / name).read_text())
    blobs = Counter((b - a - 64) // 2 for a, b in itertools.pairwise(sorted(map(int, offsets))))
    sizes = Counter(math.prod(tensor.dims) for tensor in outline(model).graph.initializer)
    large = {size: count for size, count in sizes.items() if size > 10_000}
    assert large and large == {size: blobs[size] for size in large}


def test_the_vaes_activations_are_those_of_its_shape_ranges_and_its_ir():
    path = ARTIFACTS / "vae_decoder.shape_range.pbtxt"
    names = re.findall(r'name: "([^"]+)"', path.read_text())
    theirs = {tuple(tensor.max) for tensor in read(path, *names).inputs}
    (latents,) = read(ARTIFACTS / "vae_decoder.truncated.xml").inputs
    model = outline("vae-decoder")
    types, _ = infer(model, {latents.name: latents.shape})
    shapes = {name: static_shape(kind) for name, kind in types.items()}
    ours = {shapes[n.output[0]] for n in model.graph.node if n.op_type in ("Conv", "Resize")}
    assert len(ours) == 8 and ours <= theirs
    assert max(map(math.prod, theirs)) == max(map(math.prod, shapes.values()))


def test_the_dits_products_are_those_of_its_config():
    config = read(ARTIFACTS / "action_dit_1b.quant_config.json").details["node_types"]
    assert (
        read("builtin:action-dit-1b").ops["MatMul"] == config["InputType0 int16, InputType1 int16"]
    )
