"""Searches and ships tiny decoders on the real runtimes, and runs what is shipped."""

import runpy
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import decoders
import openvino_decoders
from backbench.backends.candidates import Candidate, Setting
from backbench.jobs.optimize import acceptance, holdout
from backbench.jobs.optimize.decoder_search import DecoderSearcher
from backbench.jobs.optimize.screening import Screening
from backbench.models import weights
from backbench.models.generation.head import head_layers
from backbench.scenario.cases import Sample
from shipped import called, fp32, ship

ORT, OV = "onnxruntime:cpu", "openvino:cpu"
LENGTHS = {"prompt_tokens": ["5"], "new_tokens": ["6"], "threads": 1}
PROMPTS = [np.array([ids]) for ids in ([7, 1, 30, 4, 9], [11], [*range(2, 42)], [7, 1, 30, 4, 9])]


@pytest.mark.parametrize(
    ("form", "targets"),
    [
        *((form, (ORT, OV)) for form in ("plain", "split", "encoder_merged", "encoder_split")),
        *((form, (OV,)) for form in ("stateful", "encoder_stateful")),
    ],
)
def test_the_script_gives_the_measured_tokens_and_takes_other_prompts(cli, form, targets):
    writer = openvino_decoders if form in openvino_decoders.FORMS else decoders
    writer.write(Path("export"), form)
    folders = [Path(target[:4]).absolute() for target in targets]
    shipped = ship("export", *zip(folders, map(fp32, targets), strict=True), **LENGTHS)
    inputs = [shipped[0].calls[0][0], *({"input_ids": one} for one in PROMPTS)]
    for one, (first, *others) in zip(shipped, called(dict.fromkeys(folders, inputs)), strict=True):
        assert first["generated_ids"].tolist() == one.calls[0][1]["generated_ids"].tolist()
        same = openvino_decoders.FORMS.get(form, form)
        expected = [np.ravel(decoders.greedy(same, prompt, 6)).tolist() for prompt in PROMPTS]
        assert [result["generated_ids"][0].tolist() for result in others] == expected


def test_the_script_stops_at_an_end_token_and_refuses_what_cannot_run(cli):
    ship(decoders.write(Path("export"), "merged"), ("out", fp32()), **LENGTHS)
    generate, prompt = runpy.run_path("out/load.py")["load"](), {"input_ids": PROMPTS[0]}
    tokens = np.ravel(decoders.greedy("merged", PROMPTS[0], 20)).tolist()
    assert generate(prompt, new_tokens=20)["generated_ids"].tolist() == [tokens]
    stopped = generate(prompt, 20, end_token=[tokens[3]])["generated_ids"]
    assert stopped.tolist() == [tokens[: tokens.index(tokens[3]) + 1]]
    for inputs, new_tokens, message in [
        (prompt, 60, "are 65, but the context is 64"),
        (prompt, 0, "expected 1 or more"),
        ({"input_ids": [[1, 2], [3, 4]]}, 1, "expected one prompt"),
        ({"input_ids": [[1.0]]}, 1, "expected one prompt"),
        ({"input_ids": [[50]]}, 1, "outside 0 to 49"),
        ({"input_ids": [[1, 2]], "attention_mask": [[0, 1]]}, 1, "padding"),
    ]:
        with pytest.raises(ValueError, match=message):
            generate(inputs, new_tokens)


@pytest.mark.parametrize("target", [ORT, OV])
def test_converted_parts_keep_their_own_weights_and_are_measured_again(cli, target):
    decoders.write(Path("export"), "encoder_split")
    Path("s.toml").write_text('model = "export"\naccuracy.min_cosine = 0.9\n')
    candidate = Candidate(target=target, precision="int8-weights").with_float(["logits"])
    if target == OV:
        option = Setting(name="unpinned", options={"ENABLE_CPU_PINNING": "NO"})
        candidate = candidate.with_setting(option)
    (one,) = ship("s.toml", ("out", candidate), **LENGTHS)
    ((result,),) = called({Path("out").absolute(): [one.calls[0][0]]})
    assert result["generated_ids"].tolist() == one.calls[0][1]["generated_ids"].tolist()
    assert ("ENABLE_CPU_PINNING" in Path("out/load.py").read_text()) == (target == OV)
    done = cli("run", "out/scenario.toml", "--quick", "--json")
    assert done.code == 0, done.stderr
    (row,) = done.json["cases"]
    assert (row["precision"], row["status"], row["new_tokens"]) == ("mixed", "ok", 6)
    assert row["sqnr_db"] == pytest.approx(one.winner.row.sqnr_db, abs=0.5)


def test_a_search_gates_on_held_out_texts_and_checks_the_other_lengths(cli, monkeypatch):
    Path("texts").mkdir()
    np.savez("texts/a.npz", input_ids=np.random.default_rng(0).integers(8192, size=(12, 12)))
    monkeypatch.setattr(DecoderSearcher, "_with_settings", lambda *_: [])
    monkeypatch.setattr(DecoderSearcher, "_candidates", lambda *_: [int8])
    monkeypatch.setattr(acceptance, "_MOST_PROCESSES", 3)
    int8 = Candidate(target=ORT, precision="int8-weights")
    model = "builtin:decoder?width=256&depth=1&vocab=8192"
    flags = ("--data", "texts", "--samples", 8, "--max-drop", "5%", "--threads", 1, "--json")
    lengths = ("--prompt-tokens", "4,9", "--new-tokens", 32)
    found = cli("optimize", model, "-t", ORT, *lengths, *flags, "-o", "out").json
    winner = found["winner"]
    assert (found["search_samples"], found["held_out_samples"], winner["task_samples"]) == (4, 4, 4)
    assert winner["new_tokens"] == 32 and winner["ttft_ms"] and winner["tpot_ms"]
    assert [row["new_tokens"] for row in found["tried"]] == [16, 16]
    assert len(found["other_shapes"]) == 1
    assert "Its first token takes" in Path("out/report/report.md").read_text()
    lengths = tomllib.loads(Path("out/scenario.toml").read_text())["generate"]
    assert lengths == {"prompt_tokens": [4, 9], "new_tokens": [32]}
    rows = cli("run", "out/scenario.toml", "--quick", "--json").json["cases"]
    assert [(row["precision"], row["status"]) for row in rows] == [(winner["precision"], "ok")]


def test_both_halves_time_the_prompt_and_share_no_text():
    prompt = Sample("prompt", True, dict)
    texts = [replace(prompt, key=str(at), has_own_shape=True) for at in range(6)]
    halves = holdout.halved([prompt, *texts], 0)
    assert halves.searched[0] is halves.held_out[0] is prompt
    assert sorted(one.key for one in halves.searched[1:] + halves.held_out[1:]) == [*"012345"]
    assert holdout.count(halves.held_out) == 3
    assert not holdout.halved([prompt, texts[0]], 0).searched


def test_a_short_timing_is_weighted_as_the_real_generation(monkeypatch):
    def timed(first_ms, gap_ms):
        whole_ms = first_ms + 15 * gap_ms
        return SimpleNamespace(
            row=SimpleNamespace(ttft_ms=first_ms, tpot_ms=gap_ms, latency_ms=whole_ms)
        )

    slow_prompt, baseline = timed(200, 5), timed(50, 10)
    paired = SimpleNamespace(ratio=SimpleNamespace(value=200 / 275))
    monkeypatch.setattr("backbench.jobs.optimize.screening.speedup", lambda *_: paired)
    assert Screening(201).speedup(slow_prompt, baseline) == pytest.approx(2050 / 1200)
    assert Screening().speedup(slow_prompt, baseline) == 200 / 275


@pytest.mark.parametrize(("form", "heads"), [("plain", 1), ("merged", 2)])
def test_the_output_projection_is_found_in_each_branch(tmp_path, form, heads):
    outline = onnx.load(next(decoders.write(tmp_path, form).glob("*.onnx")))
    expected = [node.output[0] for node in weights.nodes(outline.graph) if "head" in node.input]
    assert len(expected) == heads
    assert head_layers(SimpleNamespace(outline=outline), "logits") == sorted(set(expected))
