"""Matrix products and convolutions, against sums in Python's unbounded integers."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from backbench_runners.npu.kernels import matrix, numbers, simd
from backbench_runners.npu.kernels.numbers import FLOAT, Tensor
from npu_oracle import (
    COMPILES_KERNELS,
    SCALES,
    assert_same,
    each,
    output_for,
    patches,
    requantized,
    tensors,
    whole,
    windows,
)

pytestmark = COMPILES_KERNELS


def with_epilogue(data, sums, channels_shape):
    """Draw an epilogue for some sums. Return it, its result, and the bits that the sums need."""
    count = math.prod(channels_shape)
    scales = 2.0 ** np.array(
        data.draw(st.lists(st.integers(-2, 2), min_size=count, max_size=count))
    )
    scales *= data.draw(SCALES)
    bias = np.arange(count) * 1001 - 3000
    sums = sums + whole(bias).reshape(channels_shape)
    needed = max(max(total, -total - 1) for total in sums.flat).bit_length() + 1
    width = data.draw(st.sampled_from([None, None, 20, 32]))
    if width:
        sums = each(lambda n: min(max(n, -(2 ** (width - 1))), 2 ** (width - 1) - 1), sums)
    to = output_for(data.draw, np.abs(sums).max() * scales.max())
    expected = requantized(sums, scales.reshape(channels_shape), to)
    return matrix.Epilogue(scales, bias * scales, to, width), expected, needed


@given(
    st.data(),
    hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=2),
    st.sampled_from([(1, 1, 1), (9, 7, 33), (3, 256, 5), (2, 513, 3), (1, 4099, 2), (259, 2, 2)]),
    st.booleans(),
)
def test_a_matrix_product_is_exact(data, batches, sizes, by_rows):
    height, depth, width = sizes
    a = data.draw(tensors((*batches.input_shapes[0], height, depth)))
    b = data.draw(tensors((*batches.input_shapes[1], depth, width)))
    sums = whole(a.values) @ whole(b.values)
    epilogue, expected, bits = with_epilogue(data, sums, (height, 1) if by_rows else (width,))
    product, needed = matrix.matmul(a, matrix.pack_columns(b), epilogue, by_rows)
    assert_same(product, expected)
    assert needed == bits


@pytest.mark.parametrize("right", [-32768, 32767, 255, -1])
def test_a_product_of_extremes_reaches_float_straight_from_the_sum(right):
    own = numbers.on_scale(16, 1.0)
    a = Tensor(np.full((1, 70_000), -32768, np.int16), own)
    b = matrix.pack_columns(Tensor(np.full((70_000, 1), right, np.int16), own))
    total = -32768 * right * 70_000
    product, _ = matrix.matmul(a, b, matrix.Epilogue(np.ones(1), np.array([7.0 - total]), FLOAT))
    assert product.values.tolist() == [[7.0]]


@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"], ids=["portable", "avx2"])
def test_products_are_exact_on_other_instruction_sets(features):
    if not all(feature in simd.FEATURES for feature in filter(None, features.split(","))):
        pytest.skip("this CPU lacks them")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    # The suite's conftest.py would take longer to import than these tests take to run.
    options = ["-k", "of_extremes or a_convolution", "--confcutdir", Path(__file__).parent]
    command = [sys.executable, "-m", "pytest", "-q", __file__, *options]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.data(), windows(), st.integers(1, 3), st.sampled_from([1, 2, 35]), st.sampled_from([1, 9])
)
def test_a_convolution_is_exact(data, window, groups, inputs, outputs):
    axes, space = map(list, zip(*window, strict=True))
    x = data.draw(tensors((2, groups * inputs, *space)))
    filters = data.draw(tensors((groups * outputs, inputs, *(a.size for a in axes))))
    seen, taps = patches(x.values, axes), list(range(-len(axes), 0))
    sums = np.stack(
        [
            np.tensordot(
                seen[:, n // outputs * inputs :][:, :inputs], weights, ([1, *taps], [0, *taps])
            )
            for n, weights in enumerate(whole(filters.values))
        ],
        axis=1,
    )
    epilogue, expected, bits = with_epilogue(data, sums, (groups * outputs, *[1] * len(axes)))
    product, needed = matrix.convolve(x, matrix.pack_filters(filters), axes, epilogue)
    assert_same(product, expected)
    assert needed == bits
