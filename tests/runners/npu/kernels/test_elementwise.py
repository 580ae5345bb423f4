"""Sums and products of two tensors, against exact fractions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from backbench_runners.npu.kernels import elementwise
from npu_oracle import COMPILES_KERNELS, assert_same, output_for, requantized, tensors, whole

pytestmark = COMPILES_KERNELS

BROADCASTS = hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=5)


@given(st.data(), BROADCASTS, st.sampled_from([1, -1]))
def test_a_sum_is_exact(data, shapes, sign):
    a, b = (data.draw(tensors(shape, (8, 16, 32))) for shape in shapes.input_shapes)
    bits = 20 if 32 in (a.format.bits, b.format.bits) else 31
    unit = max(a.format.scale, b.format.scale) / 2**bits
    left, right = (whole(x.values) * round(x.format.scale / unit) for x in (a, b))
    sums = whole(left + sign * right)
    to = output_for(data.draw, np.abs(sums).max(initial=0) * unit if sums.ndim else 1)
    assert_same(elementwise.add(a, b, to, sign), requantized(sums, unit, to))


@given(st.data(), BROADCASTS)
def test_a_product_is_exact(data, shapes):
    a = data.draw(tensors(shapes.input_shapes[0]))
    b = data.draw(tensors(shapes.input_shapes[1], (8, 16, 32)))
    products, scale = whole(whole(a.values) * whole(b.values)), a.format.scale * b.format.scale
    to = output_for(data.draw, max(map(abs, products.flat)) * scale)
    assert_same(elementwise.multiply(a, b, to), requantized(products, scale, to))
