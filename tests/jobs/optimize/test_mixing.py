"""Mixing on a real runtime, with a model in which one layer can't bear int8."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import kept_servers
import small_models
from backbench.backends.candidates import Candidate
from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.errors import CaseError
from backbench.jobs.optimize import layer_costs, mixing, sensitivity
from backbench.jobs.optimize.clock import Clock
from backbench.jobs.optimize.journal import Journal
from backbench.jobs.optimize.subject import subject_of
from backbench.jobs.optimize.trials import Trials
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.records import store
from backbench.records.row import NO_RUN
from backbench.scenario import selection
from small_models import normal

pytestmark = pytest.mark.runtime
TARGET = "onnxruntime:cpu"
INT8 = Candidate(target=TARGET, precision="int8", can_mix=True)
COSTLY_Y = {"a": [2, 1, 0], "b": [2, 1, 0], "c": [2, 1, 0], "y": [9, 1, 0]}


def planted(path):
    """Save four products. The third reads values far from zero, whose offset is then taken off."""
    rotations = [np.linalg.qr(normal(64, 64, seed=seed))[0] for seed in range(4)]
    text = """planted (float[16, 64] x) => (float[16, 64] y) {
        a = MatMul(x, w0)
        b = MatMul(a, w1)
        raised = Add(b, offset)
        c = MatMul(raised, w2)
        lowered = Sub(c, turned_offset)
        y = MatMul(lowered, w3)
    }"""
    offset = np.full(64, 100, np.float32)
    named = {f"w{at}": rotation for at, rotation in enumerate(rotations)}
    return small_models.save(path, text, offset=offset, turned_offset=offset @ named["w2"], **named)


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixing")
    planted(folder / "planted.onnx")
    scenario = folder / "planted.toml"
    scenario.write_text('model = "planted.onnx"\naccuracy = {samples = 4, min_cosine = 0.995}\n')
    chosen = selection.parse(installed(), [str(scenario)], [TARGET], threads=1)
    with kept_servers.reused(), open_probe(chosen, Limits(), lambda text: None) as probe:
        subject, path = subject_of(chosen, probe), Path(folder, "trials.jsonl")
        with store.appending(path) as append:

            def resumed(append=lambda entry: None, budget_s=600):
                parts = Preparer(probe), Journal(path, append), Clock(budget_s), NO_RUN
                return Trials(subject.plain, subject.samples.searched, *parts)

            trials = resumed(append)
            trials.time([Candidate(target=TARGET, precision="fp32"), INT8], None)
            yield SimpleNamespace(first=mixes(trials), trials=trials, resumed=resumed, path=path)


def mixes(trials, goal="latency", to_beat=float("inf")):
    plain = trials.of(Candidate(target=TARGET, precision="fp32"))
    return mixing.mixes(trials.of(INT8), plain, trials, goal, to_beat, share=1)


@pytest.fixture(scope="module", autouse=True)
def made_up_times():
    """The real profiles must show every layer, but at this size their times are chance."""
    real = layer_costs.layer_times

    def layer_times(*arguments):
        return {name: [2.0, 1.0, 0.25] for name in real(*arguments)}

    with mock.patch.object(layer_costs, "layer_times", layer_times):
        yield


def test_only_the_sensitive_layer_stays_in_float_after_one_build(search):
    (mix,) = search.first
    assert search.trials.of(INT8).is_ruled_out and mix.passes
    assert mix.candidate.recipe.float_layers == ("c",)
    assert [trial.row.precision for trial in search.trials] == ["fp32", "int8", "mixed"]
    (layer,) = mix.float_layers
    assert (layer.node, layer.op_type, layer.saved_ms) == ("/c", "MatMul", 0.75)
    assert layer.error_share > 0.95


def test_a_resumed_search_measures_nothing_again(search):
    trials = search.resumed()
    with (
        mock.patch.object(sensitivity, "_Ranking", side_effect=AssertionError),
        mock.patch.object(layer_costs, "profile_together", side_effect=AssertionError),
        mock.patch.object(trials.preparer, "prepare", side_effect=AssertionError),
    ):
        assert [mix.float_layers for mix in mixes(trials)] == [search.first[0].float_layers]
    journal = Journal(search.path, lambda entry: None)
    assert journal.earlier_trials == 3 < len(journal.earlier)


def test_for_memory_the_cost_is_the_weights(search):
    (mix,) = mixes(search.resumed(), goal="memory")
    assert mix.float_layers[0].reason.endswith("its weights take 0.012 MiB more in float")


def test_nothing_is_built_that_could_not_win_or_that_has_no_time(search):
    trials = search.resumed()
    with mock.patch.object(trials, "judge", side_effect=AssertionError):
        assert mixes(trials, to_beat=trials.of(INT8).cost("latency")) == []
    assert mixes(late := search.resumed(budget_s=0)) == [] and late.clock.ran_out


def test_nothing_is_mixed_on_a_device_without_fp32(search):
    trials = search.resumed()
    plain = trials.of(Candidate(target=TARGET, precision="fp32"))
    skipped = plain.row.replace(status="skipped", latency_ms=None)
    plain.timed = plain.judged = plain.timed.replace(row=skipped)
    plain.relative_time = None
    assert mixes(trials) == []


def test_if_the_simulation_fails_real_builds_still_decide(search, caplog):
    trials = search.resumed()
    failure = CaseError("error", "no such operator")
    with (
        mock.patch.object(trials, "remembered", lambda key, measure: measure()),
        mock.patch.object(sensitivity, "_Ranking", side_effect=failure),
        mock.patch.object(mixing, "_error", return_value=3.5),
        mock.patch.object(layer_costs, "profiled_times", return_value=COSTLY_Y),
    ):
        mix, *_ = mixes(trials)
    assert "its layers' errors are unknown: no such operator" in caplog.text
    assert mix.passes and mix.candidate.recipe.float_layers == ("a", "b", "c")
    assert {layer.error_share for layer in mix.float_layers} == {None}
