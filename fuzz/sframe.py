"""Fuzz SFrame: python fuzz/sframe.py -max_total_time=600 -max_len=256 -len_control=0"""

import steps
from steps import cfiwriter as w

from pyunwind.arch import named

ABIS = [(named("aarch64"), 2, 0), (named("x86_64"), 3, -8), (named("s390x"), 4, 0)]


def test_one_input(data):
    """The input follows a valid preamble; and then the valid header and start of one function."""
    if len(data) < 2:
        return
    (arch, abi, fixed_return), version, data = ABIS[data[0] % 3], 1 + data[1] % 3, data[2:]
    preamble = w.pack(arch, "HB", 0xDEE2, version)
    header = w.pack(
        arch, "BBbbB5I", 0, abi, 0, fixed_return, 0, 1, 0, len(data), 0, (17, 20, 16)[version - 1]
    )
    function = w.pack(arch, "qII" if version == 3 else "iII", w.START - w.TABLES_AT, w.SIZE, 0)
    if version < 3:
        function += w.pack(arch, "I", 3)  # Its number of rows.
    for section in (preamble + data, preamble + header + function + data):
        steps.check(arch, {".sframe": section}, {".sframe": w.PT_GNU_SFRAME})


if __name__ == "__main__":
    steps.run(test_one_input)
