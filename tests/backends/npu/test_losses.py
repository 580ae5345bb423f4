"""The metrics that a quant_config can name."""

import numpy as np
import pytest

from backbench.backends.npu import config, losses
from npu_oracle import COMPILES_KERNELS
from npu_programs import sqnr_db
from small_models import normal

pytestmark = COMPILES_KERNELS


def test_each_metric_equals_its_formula():
    want, got = normal(300_000), normal(300_000) + normal(300_000, seed=1, scale=0.1)
    gap = np.abs(got.astype(np.float64) - want)
    difference = losses.compare(got, want)
    assert {metric: difference.loss(metric) for metric in config.METRICS} == pytest.approx(
        {
            "cosine-similarity": 1 - got @ want / np.linalg.norm(got) / np.linalg.norm(want),
            "mse": np.mean(gap**2),
            "mae": gap.mean(),
            "mre": np.mean(gap / np.abs(want)),
            "sqnr": -sqnr_db(got, want),
            "chebyshev": gap.max(),
        },
        rel=1e-3,
    )
