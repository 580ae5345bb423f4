import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.stats.output_errors import Cause, OutputErrors
from backbench_runners.output_parts import flatten

ONES, ZEROS = np.ones(4), np.zeros(4)


def compared(*pairs, labels=None):
    """Give the error of one output, or the cause of its having none, from a pair per sample."""
    found = OutputErrors(["y"], (), labels or {})
    for got, want in pairs:
        found.add(flatten({"y": got}), flatten({"y": want}))
    (result,) = *found.errors().values(), *(one.cause for one in found.unjudged().values())
    return result


def test_a_loud_element_does_not_hide_a_quiet_one():
    assert compared(([1e6 * ONES, [ZEROS]], [1e6 * ONES, [ONES]])).cosine == 0


@pytest.mark.parametrize("kind", [np.int64, np.int32, str])
def test_the_cosine_of_labels_is_the_share_that_are_equal(kind):
    got, want = (np.array(row).astype(kind) for row in ([900, 901, 902, 903], [900, 901, 902, 904]))
    assert compared((got, want)).cosine == 0.75
    assert compared(*zip(got, want, strict=True)).cosine == 0.75


def test_the_graph_decides_between_labels_and_amounts():
    got, want = np.array([200, 201]), np.array([200, 200])
    small = got.astype(np.uint8), want.astype(np.uint8)
    assert compared(small).cosine == compared((got, want), labels={"y": False}).cosine > 0.9999
    assert compared(small, labels={"y": True}).cosine == 0.5


def test_a_sparse_mask_must_keep_its_ones():
    assert compared((np.zeros(10_000, bool), np.arange(10_000) == 0)).cosine == 0


def test_a_single_number_is_judged_by_its_size_and_not_its_sign():
    assert compared((150.0, 100.0)).cosine == pytest.approx(1 / math.hypot(1, 0.5))
    assert compared((0.0, 100.0)).cosine == 0
    assert compared((10.01, 10.0), (-0.001, 0.001)).cosine > 0.9999


def test_a_map_is_judged_by_its_keys_and_its_values():
    want = [{"a": 3.0, "b": 4.0}]
    assert compared(([{"b": 3.0, "a": 4.0}], want)).cosine == pytest.approx(24 / 25)
    assert compared(([{"a": 3.0, "c": 4.0}], want)).cosine == 0.5


@pytest.mark.parametrize(
    ("got", "want", "cause"),
    [
        (ZEROS, ZEROS, Cause.BLANK),
        (ONES[:0], ONES[:0], Cause.BLANK),
        (-np.inf * ONES, -np.inf * ONES, Cause.BLANK),
        ([], [], Cause.BLANK),
        (None, None, Cause.BLANK),
        ([], [ONES], Cause.DIFFERS),
        (None, ONES, Cause.DIFFERS),
        (ONES, [ONES], Cause.DIFFERS),
        (ONES[:3], ONES, Cause.DIFFERS),
        (ONES.astype(str), ONES, Cause.DIFFERS),
        (object(), ONES, Cause.UNREAD),
        (ONES, object(), Cause.UNREAD),
    ],
)
def test_an_output_without_an_error_has_a_cause(got, want, cause):
    assert compared((got, want)) is cause
    later = compared((ONES, ONES), (got, want))
    assert later.cosine == 1 if cause is Cause.BLANK else later is cause


_LEAVES = st.none() | st.floats() | st.integers(-9, 9) | st.booleans() | st.text(max_size=2)
_OUTPUTS = st.recursive(
    _LEAVES | st.dictionaries(st.integers(0, 2), st.floats(), max_size=2), st.lists, max_leaves=4
)


@given(_OUTPUTS, _OUTPUTS)
def test_every_output_has_either_an_error_or_a_cause(one, other):
    for result in compared((one, other)), compared((one, one)):
        assert isinstance(result, Cause) or -1 <= result.cosine <= 1
