"""Padded positions, from a sample's mask to the rows and the verdicts."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from backbench.analysis import trend
from backbench.analysis.verdicts import Evidence, Pair, compare
from backbench.backends.catalog import installed
from backbench.measure import outputs
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.records import history
from backbench.records.metrics import ERROR, Thresholds
from backbench.stats.intervals import Estimate
from backbench_runners.tensor_files import write_tensors
from made_up_runs import MISSES, case, past_run
from masked_models import encoder, sample
from npu_programs import in_float
from profiled import profile

WITH_PADDING = MISSES | {"sqnr_db": 7, "model_hash": "same"}
WITHOUT = {"padding_left_out": True, "model_hash": "same"}


def variant_row(measure, rows, **variant):
    encoder()
    encoder("other.onnx", **variant)
    Path("data").mkdir()
    np.savez("data/0.npz", **sample(*rows))
    Path("s.toml").write_text("model='encoder.onnx'\ndata='data'\nvariant.other.model='other.onnx'")
    return next(row for row in measure("s.toml") if row.variant)


@pytest.mark.parametrize("padded", [-50, np.nan])
def test_an_error_at_padded_positions_alone_does_not_count(measure, padded):
    row = variant_row(measure, ["11100", "00011"], padded=padded)
    assert (row.status, row.padding_left_out) == ("ok", True)
    assert row.max_abs_err < 1e-5
    assert (row.reason_code == "nan_in_padding") == np.isnan(padded)


def test_a_mask_without_a_real_position_hides_nothing(measure):
    row = variant_row(measure, ["00000"], padded=-50)
    assert (row.status, row.padding_left_out) == ("inaccurate", False)
    assert row.max_abs_err == pytest.approx(51)


def test_two_sides_that_differ_only_in_padding_have_equal_outputs():
    def side(name, padded):
        path, given = encoder(f"{name}.onnx", padded=padded), sample("11100")
        write_tensors(f"{name}.npz", in_float(path, given))
        source = sources.open_model(str(path), Path(), Cache(), installed().formats)
        own = SimpleNamespace(source=source, samples=[SimpleNamespace(tensors=lambda: given)])
        return SimpleNamespace(case=own, first_outputs=f"{name}.npz")

    assert outputs.change(side("base", 1), side("head", -50)).max_abs_err == 0


@pytest.mark.parametrize(("model_hash", "verdict"), [("same", "inconclusive"), ("new", "improved")])
def test_compare_does_not_take_the_new_figures_for_a_change_of_the_model(model_hash, verdict):
    before = case("int8", [1.0], **WITH_PADDING)
    after = case("int8", [1.0], **WITHOUT | {"model_hash": model_hash})
    evidence = lambda _: Evidence(Estimate(1))  # noqa: E731
    found = {one.metric: one for one in compare(Pair(before, after), evidence, Thresholds())}
    assert (found["status"].verdict, found[ERROR.name].verdict) == (verdict, "inconclusive")
    assert "padding" in found[ERROR.name].reason


def test_trend_starts_the_error_anew_and_still_finds_a_later_step():
    for number in range(30):
        row = WITH_PADDING if number < 10 else WITHOUT | {"sqnr_db": 37 if number < 20 else 20}
        past_run(number, 10, row=row)
    (series,) = trend.analyse(history.read([Path("results")]), "", Thresholds())
    assert [(one.metric, one.run_id) for one in series.changes] == [(ERROR.name, "r020")]


@pytest.mark.runtime
def test_a_layers_error_is_of_its_real_positions():
    (found,) = profile(encoder(axes="1, 8", padded=3000.3), precisions=["fp16"], accuracy=True)
    (other,) = profile(encoder(axes="1, 8", padded=1), precisions=["fp16"], accuracy=True)
    large, small = ({one.node: one for one in c.errors.layers}["/states"] for c in (found, other))
    assert large.sqnr_db == small.sqnr_db < 100
    assert large.max_abs > 2990
