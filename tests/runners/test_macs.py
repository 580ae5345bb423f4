import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench_runners.macs import count_macs

sizes = st.integers(1, 4)


@given(st.lists(sizes, max_size=2), sizes, sizes, sizes, st.booleans())
def test_an_einsum_has_a_product_for_each_one_that_it_adds_up(batch, rows, inner, columns, shared):
    left, right = [*batch, rows, inner], [*([1] * len(batch) if shared else batch), inner, columns]
    result = np.einsum("...ij,...jk->...ik", np.ones(left), np.ones(right))
    assert count_macs("Einsum", [left, right], result.shape, "...ij,...jk->...ik") == result.sum()


@pytest.mark.parametrize(
    ("op_type", "operands"),
    [
        ("LSTM", [[5, 2, 16], [1, 32, 16], [1, 32, 8], [1, 64]]),
        ("DynamicQuantizeLSTM", [[5, 2, 16], [1, 16, 32], [1, 8, 32], [1, 64]]),
        ("LSTMSequence", [[2, 5, 16], [2, 1, 8], [2, 1, 8], [2], [1, 32, 16], [1, 32, 8], [1, 32]]),
    ],
)
def test_an_lstm_has_the_same_work_in_every_spelling(op_type, operands):
    assert count_macs(op_type, operands, None) == 5 * 2 * 4 * 8 * (16 + 8)


def test_a_fused_attention_has_the_work_of_its_products():
    def products(queries, keys):
        return 2 * 4 * queries * keys * 8  # scores and mixing, in four heads of eight

    x, heads, past = [1, 6, 32], [1, 4, 6, 8], [1, 4, 10, 8]
    assert count_macs("Attention", [heads] * 3, heads) == products(6, 6)
    assert count_macs("MultiHeadAttention", [x, x, x, past, past], x) == products(6, 16)
    assert count_macs("Attention", [x, [32, 96], [96]], x) == 6 * 32 * 96 + products(6, 6)
