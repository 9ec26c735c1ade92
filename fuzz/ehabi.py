"""Fuzz ARM's exception tables: python fuzz/ehabi.py -max_total_time=600 -max_len=256 -len_control=0"""

import steps
from steps import cfiwriter as w

from pyunwind.arch import named

ARM = named("arm")


def test_one_input(data):
    """The input is .ARM.extab, with an index entry that points at it; and then the index itself."""
    index_at = w.TABLES_AT + len(data)
    pointing = w.pack(ARM, "II", w.START - index_at & 0x7FFFFFFF, w.TABLES_AT - index_at - 4 & 0x7FFFFFFF)
    for index in (pointing, pointing[:4] + data):
        steps.check(ARM, {".ARM.extab": data, ".ARM.exidx": index}, {".ARM.exidx": w.PT_ARM_EXIDX})


if __name__ == "__main__":
    steps.run(test_one_input)
