"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from itertools import pairwise

from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import signed, words_of


def aarch64(code: memoryview, address: int, got: int) -> Stubs:
    """[bti c]; adrp x16, page; ldr x17, [x16, offset]; add; [autia1716]; br x17"""
    words = words_of(code)
    for at, (adrp, ldr) in enumerate(pairwise(words)):
        if adrp & 0x9F00001F == 0x90000010 and ldr & 0xFFC003FF == 0xF9400211:
            pages = signed((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3, 21)
            first = at - (words[at - 1] == 0xD503245F)
            end = at + 4 + (words[at + 3 : at + 4] == [0xD503219F])
            yield 4 * first, 4 * end, (address + 4 * at & -4096) + pages * 4096 + (ldr >> 10 & 0xFFF) * 8
