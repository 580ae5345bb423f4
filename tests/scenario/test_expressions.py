import contextlib
import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.errors import BackbenchError
from backbench.scenario import expressions


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("a + b", 40),
        ("(a + b)", 40),
        ("2*a", 74),
        ("a // 8", 4),
        ("b**2 - 1", 8),
        ("floor(a/2)", 18),
        ("ceiling(a/2)", 19),
        ("floor(floor(a/2 - 1/2)/2) + 1", 10),
        ("(((a - 1)//2)) + 1", 19),
        ("Max(1, a - 64)", 1),
        ("Min(a, b, 8)", 3),
        ("Mod(a, b)", 1),
        ("CeilToInt(IntTrueDiv(a, 4))", 10),
        ("TruncToInt(0.1*ToFloat(10*b))", 3),
        ("FloorDiv(a, b)", 12),
        ("math.ceil(a / b)", 13),
    ],
)
def test_exporters_spellings_are_computed(text, size):
    assert expressions.parse(text).size({"a": 37, "b": 3}) == size


@pytest.mark.parametrize(
    "name",
    [
        *("batch-size", "batch size", "N/A", "(batch)", "3", "2n", "a.b", "a,b", "len(x)", "a +"),
        *("__import__('os')", "floor(a, b)", "a if b else c", "True + a", "1e999*a"),
        *("(" * 240 + "a + 1" + ")" * 240, "-" * 400 + "a", "a + " * 200 + "a"),
        "+".join("abcdefghi"),
    ],
)
def test_anything_else_stays_a_name(name):
    assert expressions.among([name, "a", "size"]) == {}


def test_joined_words_are_arithmetic_if_each_is_an_axis():
    assert list(expressions.among(["n", "n-1", "m-1", "n/2"])) == ["n-1", "n/2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a / 2", "is 9/2 at a=9; expected a whole size"),
        ("a - 10", "is -1 at a=9"),
        ("1 // (a - 9)", "divides by 0"),
        ("a**a**a**a", "can't be computed"),
    ],
)
def test_what_is_no_size_is_refused(text, message):
    with pytest.raises(BackbenchError, match=message):
        expressions.parse(text).size({"a": 9})


SIZES = {"a": 7, "b": 0, "c": 12}
JOINS = {
    "({} + {})": lambda x, y: x + y,
    "({} - {})": lambda x, y: x - y,
    "({}*{})": lambda x, y: x * y,
    "({} // (Abs({}) + 1))": lambda x, y: x // (abs(y) + 1),
    "ceiling({}/(Abs({}) + 1))": lambda x, y: math.ceil(Fraction(x, abs(y) + 1)),
    "Mod({}, Abs({}) + 1)": lambda x, y: x % (abs(y) + 1),
    "Max({}, {})": max,
}


def joined(form, left, right):
    return form.format(left[0], right[0]), JOINS[form](left[1], right[1])


terms = st.recursive(
    st.sampled_from(list(SIZES.items())) | st.integers(0, 9).map(lambda n: (str(n), n)),
    lambda inner: st.builds(joined, st.sampled_from(list(JOINS)), inner, inner),
    max_leaves=8,
)


@given(terms)
def test_any_expression_has_the_value_that_it_was_built_with(term):
    text, value = term
    assert expressions.parse(f"Abs({text}) + a").size(SIZES) == abs(value) + 7


@given(st.text("abc019 +-*/%().,", max_size=12))
def test_any_name_gives_a_size_a_message_or_no_expression(text):
    if expression := expressions.parse(text):
        with contextlib.suppress(BackbenchError):
            assert expression.size(dict.fromkeys(expression.parts, 3)) >= 0
