import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.measure.shares import shares, with_node_macs
from backbench_runners.protocol import Kernel


def kernel(precision, macs, **others):
    return Kernel(device="cpu", precision=precision, macs=macs, **others)


def in_int8(*kernels, total=None):
    found, _ = shares(kernels, "cpu", "int8", total)
    return found.ran_precision, found.precision_share


def test_shares_weigh_kernels_by_their_work():
    kernels = [kernel("fp32", 10)] * 9
    found, _ = shares(
        [*kernels, Kernel(device="cuda", precision="int8", macs=910)], "cuda", "fp32", None
    )
    assert (found.ran_device, found.device_share) == ("cuda", 0.91)
    assert (found.ran_precision, found.precision_share) == ("int8", 0.09)


def test_a_hidden_precision_is_unknown():
    found, _ = shares([Kernel(device="npu", precision=None, macs=None)], "npu", "int8", 100)
    assert (found.device_share, found.ran_precision, found.precision_share) == (1, None, None)
    assert in_int8(kernel("int8", 70), kernel(None, 30)) == ("int8", None)


def test_unknown_work_leaves_the_share_unknown_unless_it_cannot_matter():
    looped = kernel("fp32", 10, runs=None)
    assert in_int8(kernel("int8", 90), looped) == (None, None)
    assert in_int8(kernel("int8", 90), looped, total=300) == ("fp32", 0.3)
    assert in_int8(kernel("int8", 10), kernel("fp32", 20), looped) == ("fp32", None)
    assert in_int8(kernel("int8", 10), kernel("int8", None)) == ("int8", 1)
    assert in_int8(looped) == ("fp32", 0)


def test_other_arithmetic_counts_where_it_outweighs_the_matrix_work():
    assert in_int8(kernel("int8", 100), kernel("fp32", 0, elements=30)) == ("int8", 1)
    assert in_int8(kernel("int8", 100), kernel("fp32", 0, elements=30, runs=10)) == ("fp32", 0.25)
    endless = kernel("fp32", 0, elements=30, runs=None)
    assert in_int8(kernel("int8", 100), endless, total=100) == (None, None)
    assert in_int8(kernel("int8", 100), endless, kernel("fp32", None), total=300) == ("fp32", None)


def test_a_cost_within_a_loop_does_not_tell_the_devices_share():
    outside = Kernel(device="ane", precision="fp16", macs=None, cost=0.9)
    inside = Kernel(device="cpu", precision="fp16", macs=None, cost=0.1, runs=None)
    found, by_device = shares([outside, inside], "ane", "fp16", None)
    assert (found.device_share, found.precision_share, by_device) == (None, 1, {})


def test_a_kernel_with_one_uncounted_node_is_uncounted():
    fused = [kernel("fp16", None, nodes=nodes) for nodes in (["a", "b"], ["a", "c"])]
    assert [k.macs for k in with_node_macs(fused, {"a": 10, "b": None})] == [None, 5]


@given(st.lists(st.tuples(st.sampled_from(["int8", "fp32"]), st.integers(1, 99), st.booleans())))
def test_hiding_work_never_changes_a_figure_that_is_still_given(parts):
    truth = in_int8(*(kernel(precision, macs) for precision, macs, _ in parts))
    hidden = [kernel(precision, None if hides else macs) for precision, macs, hides in parts]
    for total in None, sum(macs for _, macs, _ in parts):
        most, share = in_int8(*hidden, total=total)
        assert share is None or share == pytest.approx(truth[1])
        assert most in (None, truth[0]) or truth[1] == 0.5


def test_hidden_work_is_reported_by_itself_and_never_counts_against_the_request():
    def split(**macs):
        kernels = [kernel(None if name == "hidden" else name, n) for name, n in macs.items()]
        found, _ = shares(kernels, "cpu", "int8", None)
        return found.ran_precision, found.precision_share, found.unknown_precision_share

    assert split(int8=995, hidden=5) == ("int8", 1, 0.005)
    assert split(int8=496, fp32=496, hidden=8) == (None, 0.5, 0.008)
    assert split(int8=20, fp32=30, hidden=50) == (None, None, 0.5)
    assert split(int8=20, fp32=50, hidden=30) == (None, None, 0.3)
    assert split(int8=10, fp32=60, hidden=30) == ("fp32", None, 0.3)
    assert split(int8=1) == ("int8", 1, 0)
