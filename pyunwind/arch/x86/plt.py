"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.base import Stubs
from pyunwind.columnar.arrays import word_view

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints


def _x86_jumps(code: memoryview) -> tuple[Ints, Ints, Ints, Ints]:
    """An entry is [endbr] [mold's load of an index] [bnd] jmp *slot. Padding ends one of 8 bytes, not 16.

    Return where each starts and ends, where its jump is, and the jump's operand.
    """
    words = word_view(bytes(code) + bytes(32), "i4", "little")
    starts = np.arange(0, len(code), 8)
    at = starts + 4 * (words[starts] & 0xFFFFFF == 0x1E0FF3)
    at += 6 * (words[at] & 0xFFFF == 0xBB41) + 5 * (words[at] & 0xFF == 0xB9)
    at += words[at] & 0xFF == 0xF2
    opcode, padding = words[at] & 0xFFFF, words[starts + 6] & 0xFFFF
    is_jump = ((opcode == 0x25FF) | (opcode == 0xA3FF)) & (at + 6 <= len(code))
    is_short = (at == starts) & ((padding == 0x9066) | (padding == 0xCCCC))
    is_short |= (at == starts + 1) & (padding >> 8 == 0x90)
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
        yield start, end, (got if code[jump + 1] == 0xA3 else 0) + operand & 0xFFFFFFFF
