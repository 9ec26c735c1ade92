"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.base import Stubs
from pyunwind.columnar.arrays import word_view

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

# How instructions begin, read as little-endian numbers.
ENDBR, MOV_R11D, MOV_ECX, BND = 0x1E0FF3, 0xBB41, 0xB9, 0xF2
JMP_SLOT, JMP_EBX_SLOT = 0x25FF, 0xA3FF
NOP, NOP2, INT3_TWICE = 0x90, 0x9066, 0xCCCC


def _x86_jumps(code: memoryview) -> tuple[Ints, Ints, Ints, Ints]:
    """An entry is [endbr] [mold's load of an index] [bnd] jmp *slot. Padding ends one of 8 bytes, not 16.

    Return where each starts and ends, where its jump is, and the jump's operand.
    """
    words = word_view(bytes(code) + bytes(32), "i4", "little")
    starts = np.arange(0, len(code), 8)
    at = starts + 4 * ((words[starts] & 0xFFFFFF) == ENDBR)
    at += 6 * ((words[at] & 0xFFFF) == MOV_R11D) + 5 * ((words[at] & 0xFF) == MOV_ECX)
    at += (words[at] & 0xFF) == BND
    opcode, padding = words[at] & 0xFFFF, words[starts + 6] & 0xFFFF
    is_jump = ((opcode == JMP_SLOT) | (opcode == JMP_EBX_SLOT)) & (at + 6 <= len(code))
    is_short = (at == starts) & ((padding == NOP2) | (padding == INT3_TWICE))
    is_short |= (at == starts + 1) & ((padding >> 8) == NOP)
    is_jump[1::2] &= (is_jump & is_short)[:-1:2]
    starts, at = starts[is_jump], at[is_jump]
    return starts, starts + np.where(is_short[is_jump], 8, 16), at, words[at + 2]


def x86_64(code: memoryview, address: int, got: int) -> Stubs:
    starts, ends, jumps, operands = _x86_jumps(code)
    slots = (jumps + 6 + operands).view(np.uint64) + np.uint64(address)
    return zip(starts.tolist(), ends.tolist(), slots.tolist(), strict=True)


def x86(code: memoryview, address: int, got: int) -> Stubs:
    """Position-independent code has the GOT's address in ebx."""
    for start, end, jump, operand in zip(*(column.tolist() for column in _x86_jumps(code)), strict=True):
        yield start, end, ((got if code[jump + 1] == (JMP_EBX_SLOT >> 8) else 0) + operand) & 0xFFFFFFFF
