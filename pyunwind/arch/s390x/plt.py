"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

import struct

from pyunwind.arch.base import Stubs

LARL_R1 = 0xC010


def s390x(code: memoryview, address: int, got: int) -> Stubs:
    """Entries of 32 bytes that start with larl %r1, slot."""
    for start in range(0, len(code) - 31, 32):
        opcode, halfwords = struct.unpack_from(">Hi", code, start)
        if opcode == LARL_R1:
            yield start, start + 32, address + start + 2 * halfwords
