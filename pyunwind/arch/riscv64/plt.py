"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from itertools import pairwise

from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import encoding, signed, words_of

AUIPC_T3 = encoding(".................... 11100 0010111")
LD_T3_T3 = encoding("............ 11100 011 11100 0000011")


def riscv64(code: memoryview, address: int, got: int) -> Stubs:
    """auipc t3, high; ld t3, low(t3); jalr t1, t3; nop"""
    words = words_of(code)
    for at, (auipc, load) in enumerate(pairwise(words)):
        if AUIPC_T3.matches(auipc) and LD_T3_T3.matches(load):
            yield 4 * at, 4 * at + 16, address + 4 * at + signed(auipc & ~0xFFF, 32) + signed(load >> 20, 12)
