"""The jump tables of x86-64.

In position-independent code gcc and clang write `lea T, [rip + table]; movsxd R, [T + 4 * index];
add R, T; jmp R`, and elsewhere `jmp [table + 8 * index]`.
"""

from __future__ import annotations

import re
import struct
from typing import TYPE_CHECKING

from pyunwind.arch.x86.encoding import parse

if TYPE_CHECKING:
    from pyunwind.arch.steps import Read

FEWEST_CASES = 4
"""Neither compiler makes a table for fewer."""
ADD_TO_JUMP = 24
"""In bytes, with what may be scheduled in between."""
LEA_TO_JUMP = 2048
"""A loop loads the table's address before it starts."""
JUMP_TO_CASE = 1 << 14


def case_of_switch(read: Read, address: int) -> int | None:
    """Return the nearest later one of the first cases. A case that cannot happen may lie anywhere else."""
    code = bytes(read(address, 15))
    jump = parse(code, 8)
    if jump is None:
        return None
    if jump.rm is not None:
        table = _table_added_to(read, address, jump.rm)
        cases = [] if table is None else [table + offset for offset in _entries(read, table, "i")]
    else:
        # ModRM and SIB for a scale of 8 and no base.
        is_indexed = re.match(rb"\x3e?\x42?\xff\x24[\xc5\xcd\xd5\xdd\xe5\xed\xf5\xfd]", code)
        cases = _entries(read, jump.displacement, "q") if is_indexed else []
    return min((case for case in cases if 0 < case - address < JUMP_TO_CASE), default=None)


def _entries(read: Read, table: int, kind: str) -> list[int]:
    layout = struct.Struct(f"<{FEWEST_CASES}{kind}")
    data = read(table, layout.size)
    return list(layout.unpack(data)) if len(data) == layout.size else []


def _table_added_to(read: Read, jump: int, register: int) -> int | None:
    start = jump - LEA_TO_JUMP
    before = bytes(read(start, LEA_TO_JUMP))
    if len(before) < LEA_TO_JUMP:  # The segment starts nearer.
        return None
    for base in range(16):
        add = bytes([0x48 | base >> 3 << 2 | register >> 3, 0x01, 0xC0 | (base & 7) << 3 | register & 7])
        if add in before[-ADD_TO_JUMP:]:
            lea = bytes([0x48 | base >> 3 << 2, 0x8D, (base & 7) << 3 | 5])
            if (found := before.rfind(lea, 0, -4)) >= 0:
                end = found + len(lea) + 4
                return start + end + int.from_bytes(before[end - 4 : end], "little", signed=True)
    return None
