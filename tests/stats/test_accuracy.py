import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from backbench.stats import accuracy


def test_a_known_error_is_measured():
    error = accuracy.compare(np.array([3.0, 4.5]), np.array([3.0, 4.0]))
    assert error.cosine == pytest.approx(27 / 5 / math.hypot(3, 4.5))
    assert (error.sqnr_db, error.max_abs_err) == pytest.approx((20, 0.5))


def test_zeros_match_only_zeros():
    zeros, ones = np.zeros(3), np.ones(3)
    assert accuracy.compare(zeros, zeros) == accuracy.Error(1, 200, 0)
    assert accuracy.compare(zeros, ones).cosine == accuracy.compare(ones, zeros).cosine == 0


@given(*[arrays(np.float64, 5, elements=st.floats(allow_nan=False, allow_infinity=False))] * 2)
def test_accuracy_is_finite_for_any_finite_values(output, reference):
    error = accuracy.compare(output, reference)
    assert -1 <= error.cosine <= 1
    assert -200 <= error.sqnr_db <= 200
    assert math.isfinite(error.max_abs_err)
