"""Columns of numbers read as Python's own formatting has them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.columnar.digits import digits, texts

NUMBERS = st.integers(0, 64).flatmap(lambda bits: st.integers(0, 2**bits - 1))


@given(st.lists(NUMBERS), st.integers(1, 22))
def test_numbers_of_any_length_share_a_column(numbers, width):
    values = np.array(numbers, np.uint64)
    blocks = digits(values, width), b"|", digits(values, width, fill=ord("0")), b"|", digits(values, base=16)
    expected = [f"{number:{width}}|{number:0{width}}|{number:x}".encode() for number in numbers]
    assert texts(len(numbers), *blocks).tolist() == expected
