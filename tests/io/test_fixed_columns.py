"""Converting many steps at once gives what `float` gives, or declines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ase_excited.io.fixed_columns import FixedColumns


def text(step, *values):
    row = " ".join(f"{value: .13E}" for value in values)
    row = row.replace("E+", "E+0").replace("E-", "E-0")
    return f"\n{step:12}\n! 1 Title\n{row}\n".encode()


SAMPLE = text(0, 1.0, -0.5)
COLUMNS = FixedColumns(SAMPLE, np.array([0, 5, 4]), [1])
VALUES = st.just(0.0) | st.floats(1e-99, 1e99) | st.floats(-1e3, -1e-9)


@given(st.lists(st.tuples(st.integers(0, 10**9), VALUES, VALUES), min_size=1, max_size=5))
def test_the_numbers_are_those_of_float(rows):
    texts = [text(*row) for row in rows]
    expected = [[float(one.split()[index]) for index in (0, 5, 4)] for one in texts]
    np.testing.assert_allclose(COLUMNS.read(texts), expected, rtol=3e-16)


@pytest.mark.parametrize("byte", b" \n-+,.*7ED!")
def test_no_changed_byte_is_misread(byte):
    for place in range(len(SAMPLE)):
        changed = SAMPLE[:place] + bytes([byte]) + SAMPLE[place + 1 :]
        if (table := COLUMNS.read([SAMPLE, changed])) is not None:
            clock, _, rest = changed.partition(b"!")
            first, second = map(float, rest.split()[-2:])
            assert table[1].tolist() == [float(clock), second, first]
