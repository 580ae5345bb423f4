from hypothesis import given
from hypothesis import strategies as st

from backbench.records.inspection import Tensor
from backbench.scenario import shape_flags

SIZES = st.lists(st.lists(st.integers(1, 999), min_size=3, max_size=3).map(sorted), max_size=4)


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][\w.:/$ ]{0,6}\w", fullmatch=True), SIZES, min_size=1, max_size=3
    )
)
def test_trtexec_flags_come_back_as_they_were_printed(ranges):
    inputs = [
        Tensor(name=name).within(
            [a[0] for a in axes], [a[2] for a in axes], opt=[a[1] for a in axes]
        )
        for name, axes in ranges.items()
    ]
    assert shape_flags.read(shape_flags.write(inputs, "trtexec"), "flags").inputs == inputs
