"""OpenVINO generates what NumPy does with every form of decoder, and says what it holds."""

import functools
from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import decoders
import openvino_decoders
from backbench.backends.catalog import installed
from backbench.backends.openvino.conversions import Compression, Quantization
from backbench.backends.openvino.service import NncfService
from backbench.models.cache import Cache
from backbench.models.decoder_files import open_decoder
from backbench.models.generation.assembly import GenerationAssembly
from backbench.models.generation.config import DecoderConfig
from backbench_runners.assemblies import AssemblySpec, PartSpec
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.openvino import decoder_graph
from backbench_runners.openvino.runner import OpenVinoRunner
from backbench_runners.protocol import LoadSpec, UnsupportedError
from backbench_runners.tensor_files import write_tensors
from decoders import HEAD_SIZE, HEADS, LAYERS, VOCAB, WIDTH
from doubles import vnni
from stateful_models import _input

pytestmark = pytest.mark.runtime
ANSWERS = {form: form for form in decoders.FORMS} | openvino_decoders.FORMS
PROMPT, OTHER_PROMPT, CONTINUATION = np.random.default_rng(2).integers(0, VOCAB, (3, 1, 7))
NEW = CONTINUATION.size
CONFIG = DecoderConfig({"decoder_start_token_id": decoders.START_TOKEN, "vocab_size": VOCAB})
ROWS = 2 * LAYERS * HEADS
"""How many keys and values one token has."""


def spec_of(path, shapes, outputs, kind=LoadSpec, **fields):
    bounds = dict.fromkeys(("shapes", "min_shapes", "opt_shapes", "max_shapes"), shapes)
    fields = {"device": "cpu", "precision": "fp32", "threads": 1, "fixed_dims": {}} | fields
    return kind(model=str(path), output_names=list(outputs), **bounds, **fields)


def load(folder, form, convert=None, runner_class=OpenVinoRunner, **fields):
    (openvino_decoders if form in openvino_decoders.FORMS else decoders).write(folder, form)
    models = open_decoder(str(folder), folder, Cache(), installed().formats)
    assembly = GenerationAssembly(models, CONFIG)
    shapes = {"input_ids": list(PROMPT.shape), "continuation_ids": [1, NEW]}
    uses, wiring = assembly.uses(shapes), assembly.wiring(shapes)
    parts = [
        PartSpec(name=n, runner="", spec=spec_of(m.path, uses[n].shapes, m.outputs, **fields))
        for n, m in models.items()
    ]
    for index, part in enumerate(parts):
        bounds = {"min_shapes": uses[part.name].least, "max_shapes": uses[part.name].most}
        parts[index] = replace(part, spec=replace(part.spec, **bounds))
    if convert:
        convert(folder / parts[-1].spec.model, converted := folder / "converted.xml")
        parts[-1] = replace(parts[-1], spec=replace(parts[-1].spec, model=str(converted)))
    spec = spec_of(folder, shapes, [], AssemblySpec, parts=parts, wiring=wiring)
    (runner := wiring.runner({name: runner_class() for name in models})).load(spec)
    return runner, runner.settings(spec)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return functools.cache(lambda form: load(tmp_path_factory.mktemp(form), form))


def has_encoder(form):
    return ANSWERS[form] in decoders.WITH_ENCODER


@pytest.mark.parametrize("form", ANSWERS)
def test_each_sequence_starts_anew_and_has_the_greedy_tokens(loaded, form):
    runner, _ = loaded(form)
    for prompt in (PROMPT, OTHER_PROMPT):
        call = runner.bind({"input_ids": prompt})
        assert [call(), call()] == [decoders.greedy(ANSWERS[form], prompt, NEW)] * 2


@pytest.mark.parametrize("form", ANSWERS)
def test_judging_gets_every_position_and_leaves_the_timed_call_as_it_was(loaded, form):
    runner, _ = loaded(form)
    found = runner.evaluate({"input_ids": PROMPT, "continuation_ids": CONTINUATION})
    text = [*([decoders.START_TOKEN] if has_encoder(form) else PROMPT[0]), *CONTINUATION[0]]
    logits = decoders.logits(text[:-1], PROMPT[0] if has_encoder(form) else None)
    nll = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), text[1:]]
    np.testing.assert_allclose(found["token_nll"][0], nll, atol=1e-4)
    assert runner.bind({"input_ids": PROMPT})() == decoders.greedy(ANSWERS[form], PROMPT, NEW)


@pytest.mark.parametrize("form", ANSWERS)
def test_an_fp32_cache_takes_four_bytes_for_each_value(loaded, form):
    runner, _ = loaded(form)
    runner.bind({"input_ids": PROMPT})()
    tokens = PROMPT.size + NEW - 1 + has_encoder(form)
    assert runner.kv_cache_bytes() == tokens * ROWS * HEAD_SIZE * 4


@pytest.mark.parametrize("form", ["stateful", "explicit", "encoder_stateful"])
def test_a_cache_of_bytes_is_counted_as_stored_with_its_scales(tmp_path, form):
    runner, _ = load(tmp_path, form, options={"KV_CACHE_PRECISION": "u8"})
    runner.bind({"input_ids": PROMPT})()
    in_floats = PROMPT.size * has_encoder(form)  # only the growing caches are quantized
    in_bytes = NEW if has_encoder(form) else PROMPT.size + NEW - 1
    expected = ROWS * (in_bytes * (HEAD_SIZE + 8) + in_floats * HEAD_SIZE * 4)
    assert runner.kv_cache_bytes() == expected
    # It reads back as floats, and each token's row lies on 256 levels of its own.
    for variable in runner.parts["decoder"]._request.query_state():
        if variable.name.startswith("past"):
            rows = variable.state.data.copy()
            levels = (rows - rows.min(-1, keepdims=True)) / np.ptp(rows, -1, keepdims=True) * 255
            np.testing.assert_allclose(levels, levels.round(), atol=0.01)


def test_keys_and_values_of_two_types_have_no_size(tmp_path):
    runner, _ = load(tmp_path, "stateful", options={"VALUE_CACHE_PRECISION": "u8"})
    assert runner.parts["decoder"]._decoder.cache_bytes() is None


@pytest.mark.parametrize(
    ("form", "caches", "logits"),
    [
        ("stateful", "the model's own state", "last position"),
        ("plain", "made the model's state at load", "last position"),
        ("logits_to_keep", "made the model's state at load", "last position"),
        ("merged", "handed from request to request", "as exported"),
    ],
)
def test_the_settings_say_what_the_prompt_computes(loaded, form, caches, logits):
    runner, settings = loaded(form)
    assert (settings["decoder"]["caches"], settings["decoder"]["prompt_logits"]) == (caches, logits)
    runner.bind({"input_ids": PROMPT}).reset()
    first = runner._first
    rows = first.decoder.step(first.inputs.of(PROMPT[0].tolist(), 0)).shape[1]
    assert rows == (1 if logits == "last position" else PROMPT.size)


@pytest.mark.parametrize(
    ("after", "is_safe"),
    [
        (lambda x: ops.tanh(ops.add(x, np.ones(VOCAB, np.float32))), True),
        (lambda x: ops.add(x, np.ones((7, VOCAB), np.float32)), False),
        (lambda x: ops.cum_sum(x, 1), False),
        (lambda x: ops.subtract(x, ops.reduce_mean(x, 1, True)), False),
    ],
)
def test_rows_are_dropped_only_if_nothing_after_the_head_tells_them_apart(after, is_safe):
    x = _input("x", [1, -1, WIDTH])
    logits = after(ops.matmul(x, np.ones((WIDTH, VOCAB), np.float32), False, False))
    logits.output(0).set_names({"logits"})
    layout = DecoderLayout(tokens="x", logits="logits", dtypes={})
    settings = decoder_graph.adapt(ov.Model([logits], [x]), layout)
    assert (settings["prompt_logits"] == "last position") == is_safe


@pytest.mark.parametrize("form", ANSWERS)
def test_the_read_back_counts_the_work_of_a_cached_step(tmp_path, form):
    runner, _ = load(tmp_path, form)
    placement = list(runner.part_placements({"input_ids": PROMPT}).values())[-1]
    assert {kernel.precision for kernel in placement.kernels} == {"fp32"}
    # A layer has four projections, and two more and a second attention if there is an encoder.
    attended = PROMPT.size + (2 if has_encoder(form) else 1)
    layer = (6 if has_encoder(form) else 4) * WIDTH**2 + 2 * attended * WIDTH
    assert sum(k.macs * k.runs for k in placement.kernels) == LAYERS * layer + WIDTH * VOCAB


def share_in_int8(runner):
    kernels = runner.part_placements({"input_ids": PROMPT})["decoder"].kernels
    assert all(kernel.precision for kernel in kernels if kernel.macs)
    return sum(k.macs for k in kernels if k.precision == "int8") / sum(k.macs for k in kernels)


@pytest.mark.parametrize("form", ["plain", "encoder_merged", "encoder_stateful"])
def test_all_weights_are_compressed_and_their_int8_products_are_read_back(tmp_path, form):
    how = Compression(
        bits=8,
        is_symmetric=False,
        group_size=None,
        smoothing=0,
        has_float_tables=False,
        float_layers=[],
    )
    convert = functools.partial(NncfService().compress, samples=[], how=how)
    runner, _ = load(tmp_path, form, convert, vnni.Runner, precision="int8-dynamic")
    weights = (6 if has_encoder(form) else 4) * LAYERS * WIDTH**2 + WIDTH * VOCAB
    attention = LAYERS * 2 * (PROMPT.size + 1 + has_encoder(form)) * WIDTH
    assert share_in_int8(runner) == weights / (weights + attention)


def test_a_stateful_decoder_is_calibrated_on_its_steps_and_keeps_its_head_in_int8(tmp_path, loaded):
    samples = []
    for call in loaded("stateful")[0].part_calls({"input_ids": PROMPT}):
        samples.append(tmp_path / f"{call.number}.npz")
        write_tensors(samples[-1], call.inputs)
    how = Quantization(bits=7, preset="mixed", float_layers=[])
    convert = functools.partial(NncfService().quantize, samples=samples, how=how)
    runner, settings = load(tmp_path, "stateful", convert, precision="int8")
    assert settings["decoder"]["prompt_logits"] == "last position"
    weights = 4 * LAYERS * WIDTH**2 + WIDTH * VOCAB
    assert share_in_int8(runner) >= weights / (weights + LAYERS * 2 * (PROMPT.size + 1) * WIDTH)


def test_a_device_that_may_replace_its_tensors_gets_them_in_every_step(tmp_path):
    runner, _ = load(tmp_path, "encoder_merged")
    runner.parts["decoder"]._decoder._on_cpu = False
    assert runner.bind({"input_ids": PROMPT})() == decoders.greedy("encoder_merged", PROMPT, NEW)


def test_the_npu_is_skipped_for_its_static_shapes(tmp_path):
    with pytest.raises(UnsupportedError, match="only static shapes"):
        load(tmp_path, "stateful", device="npu")
