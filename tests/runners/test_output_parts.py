import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench_runners.output_parts import flatten, from_bfloat16, owner
from backbench_runners.tensor_files import read_tensors, write_tensors


def stored(**outputs):
    write_tensors("parts.npz", flatten(outputs))
    return {name: values.tolist() for name, values in read_tensors("parts.npz").items()}


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        (np.array(1.5), {"y": 1.5}),
        ([], {"y[length]": 0}),
        (
            [[np.ones(1)], []],
            {"y[length]": 2, "y[0][length]": 1, "y[0][0]": [1], "y[1][length]": 0},
        ),
        ({"b": 2.0, "a": 1.0}, {"y[keys]": ["a", "b"], "y[values]": [1, 2]}),
        ([{7: 0.5, 3: 1}, {3: 2, 7: 4}], {"y[keys]": [3, 7], "y[values]": [[1, 0.5], [2, 4]]}),
        (np.array([["größe", b"\xff"]], object), {"y": [["größe", "\\xff"]]}),
        (None, {"y[none]": []}),
        (np.array([1.5, -3e38], ml_dtypes.bfloat16)[:1], {"y": [1.5]}),
        (np.array([-2], ml_dtypes.float8_e5m2), {"y": [-2]}),
        (np.array([1 + 2j]), {"y": [[1, 2]]}),
        (object(), {"y[unread]": "of the type object"}),
        (np.array([object()]), {"y[unread]": "a tensor of neither numbers nor text"}),
    ],
)
def test_any_output_is_stored_without_pickle(value, parts):
    assert stored(y=value) == parts


def test_a_part_never_takes_the_place_of_another_output():
    parts = stored(**{"y": [np.zeros(1)], "y[0]": np.ones(1)})
    assert parts.keys() == {"y[unread]", "y[0]"}
    assert parts["y[0]"] == [1]


@given(st.text(min_size=1), st.recursive(st.floats() | st.none(), st.lists, max_leaves=8))
def test_every_part_leads_back_to_its_output(name, value):
    assert {owner(part, [name]) for part in flatten({name: value})} == {name}


def test_every_bfloat16_is_read_from_its_bits():
    bits = np.arange(2**16, dtype=np.uint16)
    truth = bits.view(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(from_bfloat16(bits.view(np.float16)), truth)
