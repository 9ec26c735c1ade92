"""Finding where records start. Each gives only its own size, so this cannot be done on arrays."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from pyunwind.perfdata.constants import RECORD_HEADER_SIZE, Record

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer

STEP_BYTES = 1 << 20
"""How far to hop between looks at anything else."""
PAYLOAD_SIZES = {Record.AUXTRACE: 8, Record.TRACING_DATA: 4}
"""These records are followed by bytes that their header's size leaves out. Their first field, of this
width, tells how many."""


class Damage(Exception):
    """Nothing can be read from here on. The message completes "the recording is ..."."""


def hop(data: Buffer, at: int, until: int, end: int, order: str, found: list[int]) -> tuple[int, int]:
    """Add to `found` the whole records that start from `at` and before `until`; the data ends at `end`.

    Return where the next record starts, and its size if that is known and reaches past `end`.
    """
    unpack, add = struct.Struct(order + "I2xH").unpack_from, found.append
    until = min(until, end - RECORD_HEADER_SIZE + 1)
    while at < until:
        kind, size = unpack(data, at)
        if kind > 63 or size < 8:  # Literals: this line runs for every record.
            width = PAYLOAD_SIZES.get(kind, 0)
            if size < RECORD_HEADER_SIZE + width:
                raise Damage("damaged")
            if width and at + size <= end:
                size += struct.unpack_from(order + ("Q" if width == 8 else "I"), data, at + 8)[0]
        if at + size > end:
            return at, size
        add(at)
        at += size
    return at, 0
