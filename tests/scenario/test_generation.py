"""The cases and samples of a scenario's `[generate]` table."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import decoders
from backbench import BackbenchError
from backbench.scenario.generation import default_precisions

SCENARIO = 'model = "tiny"\nprecisions = "fp32"\n'
GENERATE = SCENARIO + "[generate]\nprompt_tokens = [4, 20]\nnew_tokens = 3\n"


@pytest.fixture(autouse=True)
def tiny():
    return decoders.write(Path("tiny"), "plain")


def shapes(planned):
    return [case.shape for case in planned.cases]


def test_generations_replace_the_single_calls_and_flags_replace_the_keys(plan):
    planned = plan(GENERATE)
    assert shapes(planned) == [f"prompt_tokens={size},new_tokens=3" for size in (4, 20)]
    assert {case.workload.name for case in planned.cases} == {"generation"}
    assert shapes(plan(GENERATE, prompt_tokens=["9"])) == ["prompt_tokens=9,new_tokens=3"]
    assert shapes(plan(SCENARIO, prompt_tokens=["9"])) == ["prompt_tokens=9,new_tokens=32"]
    assert shapes(plan(SCENARIO, new_tokens=["2, 1", "2"])) == [
        f"prompt_tokens=32,new_tokens={size}" for size in (1, 2)
    ]


@pytest.mark.parametrize("text", ["8,192", "16,384", "32,768"])
def test_a_power_of_two_with_a_thousands_separator_is_not_read_as_two_lengths(plan, text):
    with pytest.raises(BackbenchError, match=f"write {text.replace(',', '')} for one length"):
        plan(SCENARIO, prompt_tokens=[text])


@pytest.mark.parametrize("text", ["0", "-3", "1,024", "2.5", "many", "", "2000000"])
def test_a_flag_takes_only_lengths(plan, text):
    with pytest.raises(BackbenchError, match=r"--new-tokens: found .* from 1 to 1048576"):
        plan(SCENARIO, new_tokens=[text])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[throughput]", "can't have `throughput`"),
        ("[dims]\nprompt_tokens = 4", "can't have `dims`"),
        ('[task]\nkind = "embedding"', "the task embedding doesn't apply"),
    ],
)
def test_keys_without_a_meaning_are_refused(plan, table, message):
    with pytest.raises(BackbenchError, match=re.escape(message)):
        plan(GENERATE + table)


def test_the_table_of_positions_limits_a_model_without_a_config(plan, tiny):
    (tiny / "config.json").unlink()
    assert plan(GENERATE, prompt_tokens=["61"]).cases
    with pytest.raises(BackbenchError, match=r"are 65, .* is 64 tokens \(the rows of its table"):
        plan(GENERATE, prompt_tokens=["62"])


def test_a_checkpoint_is_refused_by_its_config_before_it_is_exported(plan, tiny):
    (tiny / "model.onnx").rename(tiny / "model.safetensors")
    (tiny / "config.json").write_text(json.dumps({"model_type": "gpt2", "n_positions": 22}))
    with pytest.raises(BackbenchError, match=r"are 23, .* 22 tokens \(`n_positions`"):
        plan(GENERATE)


def test_a_plain_run_of_a_decoder_names_the_flag(plan, caplog):
    with pytest.raises(BackbenchError, match="nothing sets the size"):
        plan(SCENARIO)
    assert "--new-tokens" in caplog.text


def test_the_work_is_that_of_the_prompt_and_of_every_step(plan):
    case = plan(GENERATE, new_tokens=["6"]).cases[0]
    width, calls = decoders.WIDTH, [(4, 4), *((1, seen) for seen in range(5, 10))]
    expected = sum(
        tokens * (decoders.LAYERS * (4 * width + 2 * seen) * width + width * decoders.VOCAB)
        for tokens, seen in calls
    )
    assert case.model.analyse(case.point.shapes).macs == expected


def test_without_data_the_prompt_is_seeded_tokens_of_the_vocabulary(plan):
    (sample,) = plan(GENERATE).cases[1].samples
    ids = sample.tensors()["input_ids"]
    assert (ids.shape, sample.real) == ((1, 20), False)
    assert 0 <= ids.min() < ids.max() < decoders.VOCAB
    assert plan(GENERATE).cases[1].samples[0].key == sample.key
    assert plan("seed = 1\n" + GENERATE).cases[1].samples[0].key != sample.key


def test_texts_are_packed_without_padding_and_judged_at_their_own_lengths(plan):
    Path("data").mkdir()
    ids = np.array([[1, 2, 3, 0], [4, 5, 6, 7], [8, 9, 0, 0]])
    np.savez("data/texts.npz", input_ids=ids, attention_mask=ids > 0)
    short, long = plan('data = "data"\n' + GENERATE, precisions=["int8"]).cases
    assert long.samples[0].tensors()["input_ids"].tolist() == [([*range(1, 8)] * 3)[:20]]
    texts = [np.hstack(list(sample.tensors().values()))[0].tolist() for sample in long.samples[1:]]
    assert texts == [[1, 2, 3], [4, 5, 6, 7]]
    assert [one.key for one in short.samples[1:]] == [one.key for one in long.samples[1:]]
    assert [one.tensors()["input_ids"].tolist() for one in short.calibration] == [[[8, 9, 8, 9]]]

    np.savez("data/texts.npz", input_ids=[1, decoders.VOCAB])
    with pytest.raises(BackbenchError, match="has the index 50, but its table has 50 rows"):
        plan('data = "data"\n' + GENERATE)


def test_the_default_precisions_compress_weights_and_leave_out_static_int8():
    available = ["fp32", "fp16", "bf16", "int4-weights", "int8-dynamic", "int8"]
    assert default_precisions("x:cpu", available) == ("fp32", "int4-weights", "int8-dynamic")
    assert default_precisions("x:cuda", available[:3]) == ("fp32", "fp16")
