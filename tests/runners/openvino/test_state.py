"""Every call of a model with variables starts from their initial values."""

from pathlib import Path

import numpy as np
import pytest

import stateful_models as models
from backbench_runners import cpu_flags
from backbench_runners.openvino.runner import OpenVinoRunner
from backbench_runners.protocol import StatefulCall, UnsupportedError
from backbench_runners.tensor_files import read_tensors
from backbench_runners.timing import time_calls, time_concurrently
from load_specs import loaded
from small_models import mlp, normal

pytestmark = pytest.mark.runtime
X = {"x": normal(4, models.WIDTH)}
# OpenVINO reads its cache back only in a step of one token.
TOKEN = {"input_ids": np.array([[7]]), "beam_idx": np.zeros(1, np.int32)}


def last_of_five(runner, inputs):
    time_calls(runner.bind(inputs), 10**12, 5)
    return runner.outputs(None)["y"]


@pytest.mark.parametrize("profile", [None, "."])
def test_a_state_of_fixed_size_starts_from_its_initial_value(profile):
    runner = loaded(OpenVinoRunner(), models.recurrent(), X, profile=profile)
    np.testing.assert_allclose(
        last_of_five(runner, X), models.first_of_recurrent(X["x"]), atol=1e-5
    )


@pytest.mark.parametrize("start", ["zeros", "the input", "nothing"])
def test_each_kind_of_initial_value_is_restored(start):
    runner = loaded(OpenVinoRunner(), models.recurrent(start=start), X)
    before = X["x"] if start == "the input" else 0
    expected = models.first_of_recurrent(X["x"], before)
    np.testing.assert_allclose(last_of_five(runner, X), expected, atol=1e-5)


def test_a_fixed_initial_value_is_in_place_before_the_timed_call():
    runner = loaded(OpenVinoRunner(), models.recurrent(), X)
    (call := runner.bind(X))()
    call.reset()
    assert (runner._request.query_state()[0].state.data == 1).all()


def test_a_decoders_cache_does_not_grow_and_is_exact():
    runner = loaded(OpenVinoRunner(), models.decoder(), TOKEN)
    expected = models.first_of_decoder(TOKEN["input_ids"])
    np.testing.assert_allclose(last_of_five(runner, TOKEN), expected, atol=1e-5)
    assert [list(v.state.shape) for v in runner._request.query_state()] == [[1, 2, 1, 32]] * 2


def test_an_option_can_ask_for_an_8_bit_cache():
    runner = loaded(OpenVinoRunner(), models.decoder(), TOKEN, options={"KV_CACHE_PRECISION": "u8"})
    error = last_of_five(runner, TOKEN) - models.first_of_decoder(TOKEN["input_ids"])
    assert 1e-4 < np.abs(error).max() < 0.1


def test_each_request_in_flight_resets_its_own_state(monkeypatch):
    runner, requests = loaded(OpenVinoRunner(), models.recurrent(), X, requests=2), []
    feed = runner._feed
    monkeypatch.setattr(runner, "_feed", lambda r, inputs: (requests.append(r), feed(r, inputs)))
    time_concurrently([runner.bind_concurrent(X) for _ in range(2)], 0, 10**12, 10)
    found = [request.get_output_tensor().data for request in requests]
    np.testing.assert_allclose(found, [models.first_of_recurrent(X["x"])] * 2, atol=1e-5)


def test_a_model_without_state_gets_a_plain_call():
    inputs = {"x": normal(1, 8, 64)}
    assert not isinstance(loaded(OpenVinoRunner(), mlp(), inputs).bind(inputs), StatefulCall)


def test_an_option_cannot_bring_in_emulated_bf16(monkeypatch):
    monkeypatch.setattr(cpu_flags, "of_this_cpu", lambda: cpu_flags.from_numpy({"AVX512F": False}))
    options = {"INFERENCE_PRECISION_HINT": "bf16"}
    with pytest.raises(UnsupportedError, match="bf16 would be emulated"):
        loaded(OpenVinoRunner(), models.recurrent(), X, precision="int8", options=options)


def test_a_decoder_runs_with_a_valid_beam_and_its_row_says_that_it_is_reset(measure):
    beam = "order"  # so that only the graph shows what it is
    shapes = f"inputs.input_ids.shape = [1, 1]\ninputs.{beam}.shape = [1]"
    Path("s.toml").write_text(f"model = '{models.decoder(beam=beam)}'\n{shapes}")
    (row,) = measure("s.toml", ["openvino:cpu"])
    assert (row.status, row.guessed_inputs, row.resets_state) == ("ok", None, True)
    assert row.gmacs * 1e9 == pytest.approx(4 * 64 * 64 + 2 * 64)  # four products, and attention
    saved = read_tensors(row.outputs_file)
    assert saved[beam].tolist() == [0]
    np.testing.assert_allclose(saved["y"], models.first_of_decoder(saved["input_ids"]), atol=1e-5)


def test_a_quantized_decoder_is_read_back_as_int8(measure):
    shapes = "inputs.input_ids.shape = [2, 8]\ninputs.beam_idx.shape = [2]\naccuracy.samples = 2"
    Path("s.toml").write_text(f"model = '{models.decoder()}'\n{shapes}")
    (row,) = measure("s.toml", ["openvino:cpu"], ["int8"])
    assert (row.ran_precision, row.resets_state) == ("int8", True)
    assert row.precision_share > 0.9 and row.sqnr_db > 20
