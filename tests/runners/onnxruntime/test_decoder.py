"""Generates with ONNX Runtime in this process, and checks against answers from NumPy."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from scipy.special import log_softmax

import decoders
import generating
from backbench.backends.onnxruntime.convert.service import OnnxRuntimeService
from backbench.models.convert.service import ConvertService
from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner

PROMPT, OTHER = np.array([[7, 1, 40, 22, 9]]), np.array([[3, 3, 18, 0, 49]])
NEW = 6
TOKEN_BYTES = decoders.LAYERS * 2 * decoders.WIDTH * 4


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    return {form: decoders.write(root / form, form) for form in decoders.FORMS}


def load(folder, new_tokens=NEW, **fields):
    return generating.loaded(OnnxRuntimeRunner, folder, PROMPT.size, new_tokens, **fields)


def generate(runner, prompt):
    return runner.outputs(runner.bind({"input_ids": prompt})())["generated_ids"][0].tolist()


def score(runner, prompt, continuation):
    return runner.evaluate({"input_ids": prompt, "continuation_ids": continuation})


@pytest.mark.parametrize("new_tokens", [1, 2, NEW])
@pytest.mark.parametrize("form", decoders.FORMS)
def test_every_sequence_starts_afresh_and_leaves_its_own_cache(folders, form, new_tokens):
    runner = load(folders[form], new_tokens)
    for prompt in (PROMPT, OTHER, PROMPT):
        assert generate(runner, prompt) == decoders.greedy(form, prompt, new_tokens)
    held = PROMPT.size + new_tokens - (form in decoders.DECODER_ONLY)
    assert runner.kv_cache_bytes() == held * TOKEN_BYTES
    score(runner, np.tile(PROMPT, 3), OTHER)
    assert runner.kv_cache_bytes() == held * TOKEN_BYTES
    assert [set(lap) for lap in runner.laps] == [{"first_token", "runtime"}] * 4


@pytest.mark.parametrize("form", decoders.FORMS)
def test_a_text_longer_than_the_generation_is_scored_at_every_position(folders, form):
    prompt, continuation = np.arange(20)[None], np.arange(40, 31, -1)[None]
    found = score(load(folders[form]), prompt, continuation)
    has_encoder = form in decoders.WITH_ENCODER
    text = [*([decoders.START_TOKEN] if has_encoder else prompt[0]), *continuation[0]]
    logits = decoders.logits(text[:-1], prompt[0] if has_encoder else None)
    nll = -log_softmax(logits, axis=1)[np.arange(len(logits)), text[1:]]
    np.testing.assert_allclose(found["token_nll"][0], nll, atol=1e-4)
    assert found["top_ids"][0].tolist() == logits.argmax(axis=1).tolist()
    assert found["logits"].shape == (1, 4, decoders.VOCAB)
    np.testing.assert_allclose(found["logits"][0, -1], logits[-1] - logits[-1].mean(), atol=1e-4)


@pytest.mark.parametrize("form", decoders.FORMS)
def test_the_parts_calls_can_be_replayed_and_are_as_planned(folders, form):
    runner = load(folders[form])
    calls = list(runner.part_calls({"input_ids": PROMPT}))
    steps = [call for call in calls if call.part != "encoder"]
    replayed = [
        int(runner.parts[call.part]._session.run(["logits"], call.inputs)[0][0, -1].argmax())
        for call in steps
    ]
    assert replayed == decoders.greedy(form, PROMPT, NEW)
    shapes = {"input_ids": [1, PROMPT.size], "continuation_ids": [1, NEW]}
    uses = generating.assembly_of(folders[form]).uses(shapes)
    for name, part in runner.parts.items():
        assert [call.number for call in calls if call.part == name] == [*range(uses[name].calls)]
        part.placement = lambda inputs: {key: list(one.shape) for key, one in inputs.items()}
    read_back = runner.part_placements({"input_ids": PROMPT})
    assert read_back == {name: use.shapes for name, use in uses.items()}


def test_a_second_decoder_is_read_back_even_if_no_step_needs_it(folders):
    placements = load(folders["split"], 1).part_placements({"input_ids": PROMPT})
    assert list(placements) == ["decoder", "decoder_with_past"]
    assert all(placement.kernels for placement in placements.values())


def test_a_prompt_of_another_length_is_refused(folders):
    with pytest.raises(ValueError, match=r"input_ids has the shape \[1, 4\]; expected \[1, 5\]"):
        load(folders["plain"]).bind({"input_ids": PROMPT[:, 1:]})


def _converted(source, folder, convert):
    """Convert an export's decoders, each into a folder of its own for its weights."""
    shutil.copytree(source, folder)
    for path in list(folder.glob("*model*.onnx")):
        if not path.name.startswith("encoder"):
            (apart := folder / path.stem).mkdir()
            convert(path, apart / "model.onnx")
            onnx.save(onnx.load(apart / "model.onnx"), path)
            shutil.rmtree(apart)
    return folder


@pytest.mark.parametrize("form", ["plain", "merged", "encoder_merged", "encoder_split"])
def test_an_fp16_decoder_keeps_its_cache_in_fp16(folders, form, tmp_path):
    def convert(source, destination):
        graph = onnx.load(source).graph
        ports = (port.name for port in (*graph.input, *graph.output))
        caches = [name for name in ports if name.startswith(("past", "present"))]
        ConvertService().to_fp16(source, destination, narrow_ports=caches)

    narrow, wide = load(_converted(folders[form], tmp_path / "fp16", convert)), load(folders[form])
    expected = score(wide, PROMPT, OTHER)["token_nll"]
    np.testing.assert_allclose(score(narrow, PROMPT, OTHER)["token_nll"], expected, atol=0.03)
    for runner in narrow, wide:
        generate(runner, PROMPT)
    assert 2 * narrow.kv_cache_bytes() == wide.kv_cache_bytes()


def test_compressed_weights_reach_both_branches_and_are_stored_once(folders, tmp_path):
    def convert(source, destination):
        settings = {"bits": 8, "block_size": 32, "level": 4, "tables": False, "float_layers": []}
        OnnxRuntimeService().to_blocks(source, destination, **settings)

    folder = _converted(folders["merged"], tmp_path / "int8", convert)
    graph = onnx.load(folder / "decoder_model_merged.onnx").graph
    (branches,) = (node.attribute for node in graph.node if node.op_type == "If")
    read = [{n.input[1] for n in one.g.node if n.op_type == "MatMulNBits"} for one in branches]
    assert read[0] == read[1] and len(read[0]) == 4 * decoders.LAYERS + 1
    expected = score(load(folders["merged"]), PROMPT, OTHER)["token_nll"]
    np.testing.assert_allclose(score(load(folder), PROMPT, OTHER)["token_nll"], expected, atol=0.1)


def _write_grouped_attention(folder):
    """Save one layer as onnxruntime-genai's builder would. Return its table and its head."""
    random = np.random.default_rng(1)
    table, head = random.normal(size=(50, 32)), random.normal(size=(32, 50))
    past, present = "float[b, 2, past_length, 16]", "float[b, 2, total, 16]"
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (int64[b, s] input_ids, int64[b, total] attention_mask,
           {past} "past_key_values.0.key", {past} "past_key_values.0.value")
          => (float[b, s, 50] logits, {present} "present.0.key", {present} "present.0.value")
          <int64[1] ones = {{1}}, int64 one = {{1}}> {{
            x = Gather(table, input_ids)
            count = ReduceSum<keepdims = 0>(attention_mask, ones)   less = Sub(count, one)
            lengths = Cast<to = 6>(less)   shape = Shape(attention_mask)
            wide = Gather(shape, one)   all = Cast<to = 6>(wide)
            y, "present.0.key", "present.0.value" =
                com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2, scale = 0.05>(
                    x, x, x, "past_key_values.0.key", "past_key_values.0.value", lengths, all)
            logits = MatMul(y, head)
        }}""")
    for name, values in ("table", table), ("head", head):
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps({"vocab_size": 50}))
    return table, head


def test_grouped_attention_appends_in_place(tmp_path):
    table, head = _write_grouped_attention(tmp_path)

    def greedy(text):
        for _ in range(NEW):
            x = table[text].reshape(-1, 2, 16).transpose(1, 0, 2)
            shares = np.exp(log_softmax(0.05 * x[:, -1:] @ x.transpose(0, 2, 1), axis=-1))
            text = [*text, int(((shares @ x).ravel() @ head).argmax())]
        return text[-NEW:]

    in_place, growing = load(tmp_path), load(tmp_path, model_facts={})
    for runner, kind in (in_place, "InPlaceDecoder"), (growing, "GrowingDecoder"):
        assert type(runner._first.decoder).__name__ == kind
        for prompt in PROMPT, OTHER:
            assert generate(runner, prompt) == greedy(prompt[0].tolist())
    longer = [score(runner, np.arange(20)[None], OTHER) for runner in (in_place, growing)]
    np.testing.assert_allclose(longer[0]["token_nll"], longer[1]["token_nll"], atol=1e-4)
    assert in_place.kv_cache_bytes() == growing.kv_cache_bytes() == 10 * 2 * 32 * 4
    last = [list(runner.part_calls({"input_ids": PROMPT}))[-1] for runner in (in_place, growing)]
    np.testing.assert_equal(last[0].inputs, last[1].inputs)


def test_a_backend_without_a_decoder_is_skipped_before_any_conversion(folders, measure):
    flags = {"new_tokens": ["2"], "prompt_tokens": ["3"]}
    (row,) = measure(folders["plain"], ["npu:emulated"], ["int8"], **flags)
    assert row.status == "skipped"
    assert "npu:emulated can't generate tokens" in row.reason
