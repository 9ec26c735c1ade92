"""The index of .eh_frame in .eh_frame_hdr, which also shows where the functions of a stripped file start.

https://refspecs.linuxfoundation.org/LSB_5.0.0/LSB-Core-generic/LSB-Core-generic/ehframechpt.html
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.elf.file import PT_GNU_EH_FRAME, Elf
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

# DW_EH_PE_*
ABSOLUTE, PC_RELATIVE, PC_RELATIVE_SDATA4, DATA_RELATIVE_SDATA4 = 0x00, 0x10, 0x1B, 0x3B
_POINTER_FORMATS = {2: "H", 3: "I", 4: "Q", 10: "h", 11: "i", 12: "q"}


class FrameIndex(NamedTuple):
    """The arrays are empty if the search table is absent or unusable."""

    address: int
    """Of .eh_frame."""
    starts: Ints
    """Of the functions, sorted."""
    positions: Ints
    """Of their entries in .eh_frame."""


def pointer_format(encoding: int, word_size: int) -> str:
    """Return the `struct` code of an encoded pointer."""
    plain = encoding & ~PC_RELATIVE
    if plain == ABSOLUTE:
        return "I" if word_size == 4 else "Q"
    if plain not in _POINTER_FORMATS:
        raise FormatError(f"an unwind table has the unknown pointer encoding {encoding:#x}")
    return _POINTER_FORMATS[plain]


def frame_index(elf: Elf) -> FrameIndex | None:
    """Return None if the file has no header that can be read."""
    segment, order = elf.segment(PT_GNU_EH_FRAME), STRUCT_ORDER[elf.byte_order]
    if not segment:
        return None
    data, found = elf.contents(segment), None
    try:
        version, address_encoding, count_encoding, table_encoding = struct.unpack_from("4B", data)
        head = order + "4x" + pointer_format(address_encoding, elf.word_size)
        base = segment.address + 4 if address_encoding & PC_RELATIVE else 0
        address = (base + struct.unpack_from(head, data)[0]) % (1 << (8 * elf.word_size))
        if version != 1:
            return None
        found = FrameIndex(address, *np.zeros((2, 0), np.int64))
        head += pointer_format(count_encoding, elf.word_size)
        count, first = struct.unpack_from(head, data)[1], struct.calcsize(head)
    except (struct.error, FormatError):
        return found
    # The sums below are signed, and a table at the top of memory would overflow them.
    is_high = max(address, segment.address) >> 62
    if table_encoding != DATA_RELATIVE_SDATA4 or not 0 < count <= (len(data) - first) // 8 or is_high:
        return found
    pairs = np.frombuffer(data, order + "i4", 2 * count, first)
    starts = pairs[::2].astype(np.int64) + segment.address
    if (starts[1:] < starts[:-1]).any():
        return found
    return FrameIndex(address, starts, pairs[1::2].astype(np.int64) + (segment.address - address))
