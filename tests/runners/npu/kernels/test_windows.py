"""Sums over a sliding window."""

from hypothesis import given
from hypothesis import strategies as st

from backbench_runners.npu.kernels.windows import window_sums
from npu_oracle import patches, tensors, windows


@given(st.data(), windows())
def test_a_window_sum_is_exact(data, window):
    axes, space = map(list, zip(*window, strict=True))
    x = data.draw(tensors((2, *space), (8, 16, 32)))
    expected = patches(x.values, axes).sum(tuple(range(-len(axes), 0)))
    assert window_sums(x.values, axes).tolist() == expected.tolist()
