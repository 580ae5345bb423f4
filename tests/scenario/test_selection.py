import contextlib

from hypothesis import given
from hypothesis import strategies as st

from backbench.errors import BackbenchError
from backbench.scenario import selection

names = st.text(min_size=1).filter(lambda name: name == name.strip())


sizes = st.lists(st.integers(0, 2**31 - 1), min_size=1, max_size=6)


@given(names, sizes, st.sampled_from("xX,"))
def test_any_shape_flag_reads_back(name, shape, separator):
    assert selection.parse_shapes([f"{name}={separator.join(map(str, shape))}"]) == {name: [shape]}


@given(st.text("ab=x,0123 -²["))
def test_any_dim_flag_gives_sizes_or_a_message(text):
    with contextlib.suppress(BackbenchError):
        assert all(size >= 0 for found in selection.parse_dims([text]).values() for size in found)
