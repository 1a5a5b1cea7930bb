import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from portfolio.analysis.rules.expression import parse_expression

SAMPLES = {"a": np.array([0.0, 1.0, 2.0, 5.0]), "b": np.array([3.0, 1.0, 0.0, 4.0])}
numbers = st.recursive(
    st.sampled_from(["a", "b", "1", "2.5"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner)
        | st.builds("abs(-{})".format, inner)
    ),
    max_leaves=4,
)
comparisons = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
conditions = st.recursive(
    st.builds("a {} {}".format, comparisons, numbers)
    | st.builds("{} < b {} {}".format, numbers, comparisons, numbers),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
        | st.builds("(not {})".format, inner)
    ),
    max_leaves=4,
)


@given(conditions)
def test_arrays_give_what_python_gives_for_each_sample(text):
    expected = [eval(text, {name: values[index] for name, values in SAMPLES.items()}) for index in range(4)]
    assert parse_expression(text).evaluate(SAMPLES).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd() > a", "is not allowed"),
        ("a.real > 1", "is not allowed"),
        ("a[0] > 1", "is not allowed"),
        ("a ** 9 ** 9 > 1", "is not allowed"),
        ("a > 'text'", "is not allowed"),
        ("max(a) > 1", "is not allowed"),
        ("[x for x in a]", "is not allowed"),
        ("a = 1", "not a valid expression"),
        ("a + 1", "a number, not a condition"),
        ("1 > 0", "names no point"),
        ("-" * 60 + "a > 1", "nested more than 40 levels"),
        ("(" * 400 + "a" + ")" * 400, "not a valid expression"),
        ("a > 1 or " * 200 + "b", "the limit is 1,000"),
    ],
)
def test_anything_but_arithmetic_and_logic_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_expression(text)
