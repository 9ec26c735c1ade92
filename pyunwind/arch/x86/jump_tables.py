"""The jump tables of x86-64.

In position-independent code gcc and clang write `lea T, [rip + table]; movsxd R, [T + 4 * index];
add R, T; jmp R`, and elsewhere `jmp [table + 8 * index]`.
"""

from __future__ import annotations

import re
import struct
from typing import TYPE_CHECKING

from pyunwind.arch.x86 import opcodes as op
from pyunwind.arch.x86.encoding import BP, DIRECT, LONGEST_INSTRUCTION, parse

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
    code = bytes(read(address, LONGEST_INSTRUCTION))
    jump = parse(code, 8)
    if jump is None:
        return None
    if jump.rm is not None:
        table = _table_added_to(read, address, jump.rm)
        cases = [] if table is None else [table + offset for offset in _entries(read, table, "i")]
    else:
        # [notrack] [REX.X] jmp, and a SIB byte with a scale of 8 and no base.
        is_indexed = re.match(rb"\x3e?\x42?\xff\x24[\xc5\xcd\xd5\xdd\xe5\xed\xf5\xfd]", code)
        cases = _entries(read, jump.displacement, "q") if is_indexed else []
    return min((case for case in cases if 0 < case - address < JUMP_TO_CASE), default=None)


def _entries(read: Read, table: int, kind: str) -> list[int]:
    layout = struct.Struct(f"<{FEWEST_CASES}{kind}")
    data = read(table, layout.size)
    return list(layout.unpack(data)) if len(data) == layout.size else []


def _table_added_to(read: Read, jump: int, register: int) -> int | None:
    # A read that starts before the code gives nothing, or the end of another segment.
    reaches = (LEA_TO_JUMP >> shift for shift in range(8))
    reach = next((size for size in reaches if len(read(jump - size, size)) == size), 0)
    start, before = jump - reach, bytes(read(jump - reach, reach))
    for base in range(16):
        if _encoded((op.ADD << 3) | op.TO_RM, DIRECT, base, register) in before[-ADD_TO_JUMP:]:
            lea = _encoded(op.LEA, 0, base, BP)  # With mod 0, that is relative to rip.
            if (found := before.rfind(lea, 0, -4)) >= 0:
                end = found + len(lea) + 4
                return start + end + int.from_bytes(before[end - 4 : end], "little", signed=True)
    return None


def _encoded(opcode: int, mod: int, reg: int, rm: int) -> bytes:
    rex = min(op.REX) | op.REX_W | (op.REX_R if reg > 7 else 0) | (op.REX_B if rm > 7 else 0)
    return bytes([rex, opcode, (mod << 6) | ((reg & 7) << 3) | (rm & 7)])
