"""Messages encoded by column, against those that protobuf encodes one by one."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.outputs.pprof.columns import joined, number_fields, sized_field, varints
from pyunwind.outputs.pprof.schema import message_classes

NUMBERS = st.sampled_from([0, 1, 127, 128, 16383, 16384, (1 << 63) - 1, -1, -(1 << 63)])


@given(st.lists(st.lists(NUMBERS, min_size=1, max_size=40) | st.lists(st.integers(0, 2), min_size=1)))
def test_packed_numbers_of_every_width(rows):
    values = varints(np.array([value for row in rows for value in row], np.int64))
    fields = sized_field("Sample", "value", [values.grouped(np.array(list(map(len, rows)), int))])
    expected = message_classes()["Profile"](sample=[{"value": row} for row in rows])
    assert joined(sized_field("Profile", "sample", fields)).data.tobytes() == expected.SerializeToString()


def test_unsigned_numbers_keep_their_top_bit():
    fields = number_fields("Location", address=np.array([0, (1 << 64) - 1], np.uint64))
    found = message_classes()["Profile"].FromString(
        joined(sized_field("Profile", "location", fields)).data.tobytes()
    )
    assert [location.address for location in found.location] == [0, (1 << 64) - 1]
