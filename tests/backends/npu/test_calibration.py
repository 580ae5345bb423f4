"""The effect of each way to calibrate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.backends.npu import calibration
from npu_oracle import COMPILES_KERNELS
from npu_programs import X, compiled, everything, in_float, layer, sqnr_db, with_an_outlier
from small_models import MLP_WEIGHTS, normal

pytestmark = COMPILES_KERNELS


def test_percentile_and_kl_clip_an_outlier_and_max_does_not():
    samples = with_an_outlier()

    def threshold(**activation):
        made = compiled(layer(), everything("int8", activation=activation), samples)[1]
        return made.spec.ranges["x"].high

    assert threshold() == 60
    wanted = np.quantile(np.abs(samples[0]["x"]), 0.999)
    assert threshold(max_percentile=0.999) == pytest.approx(wanted, rel=2e-3)
    assert 3 < threshold(calibration_type="kl", num_bin=4096) < 8
    assert threshold(calibration_type="kl", num_bin=256) >= 30  # no fewer than 128 of the bins

    samples.insert(0, {"x": normal(1, 10, 64)})  # which sets a bin width that the outlier outgrows
    assert threshold(calibration_type="kl", num_bin=256) < 8
    assert threshold(calibration_type="kl", num_bin=256, max_num_bin=256) >= 30


def gain_db(path, samples, **settings):
    want = in_float(path, samples[0])["y"]
    plain, own = (
        sqnr_db(compiled(path, document, samples)[0].run(samples[0])["y"], want)
        for document in (everything("int8"), everything("int8", **settings))
    )
    return own - plain


def test_per_channel_scales_fold_into_the_weights():
    spread = np.logspace(-2, 2, 64, dtype=np.float32)
    path, samples = layer(MLP_WEIGHTS["w1"] / spread[:, None]), [{"x": X["x"] * spread}]
    assert gain_db(path, samples, activation={"per_channel": True}) > 25


def test_asymmetry_gains_a_bit_on_positive_values():
    path, samples = layer(np.eye(64, 128, dtype=np.float32)), [{"x": np.abs(X["x"])}]
    assert gain_db(path, samples, activation={"asymmetric": True}) == pytest.approx(6, abs=1)


@given(st.integers(0, 99), st.integers(128, 300))
def test_kl_picks_the_least_divergence(seed, bins):
    values = np.float32(np.abs(np.random.default_rng(seed).standard_t(3, 3000)))
    leading = values.view(np.uint32) >> calibration.DROPPED_BITS
    histogram = np.stack(np.unique(leading, return_counts=True))
    grid = np.linspace(0, peak := float(values.max()), bins + 1)
    counts = np.diff([*np.interp(grid[:-1], *calibration.cumulative(histogram)), values.size])
    counts[0] = counts[1]

    def divergence(end):
        p, q = counts[:end].copy(), np.zeros(end)
        p[-1] += counts[end:].sum()
        for level in range(128):
            part = slice(end * level // 128, end * (level + 1) // 128)
            q[part] = (p[part] > 0) * counts[part].sum() / max((p[part] > 0).sum(), 1)
        p, q = p / p.sum(), (q / counts[:end].sum()).clip(1e-12)
        return (p[p > 0] * np.log(p[p > 0] / q[p > 0])).sum()

    chosen = round(calibration.least_divergent(histogram, peak, bins) / peak * bins)
    assert divergence(chosen) <= min(map(divergence, range(128, bins + 1, 7))) + 1e-9
