"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from itertools import pairwise

from pyunwind.arch.aarch64 import opcodes as op
from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import field, signed, words_of

PAGE = 4096
"""What adrp counts in, whatever the kernel's page is."""


def aarch64(code: memoryview, address: int, got: int) -> Stubs:
    """[bti c]; adrp x16, page; ldr x17, [x16, offset]; add; [autia1716]; br x17"""
    words = words_of(code)
    for at, (adrp, ldr) in enumerate(pairwise(words)):
        if op.ADRP_X16.matches(adrp) and op.LDR_X17_X16.matches(ldr):
            pages = signed((field(adrp, 23, 5) << 2) | field(adrp, 30, 29), 21)
            first = at - (words[at - 1] == op.BTI_C)
            end = at + 4 + (words[at + 3 : at + 4] == [op.AUTIA1716])
            yield 4 * first, 4 * end, ((address + 4 * at) & -PAGE) + pages * PAGE + 8 * field(ldr, 21, 10)
