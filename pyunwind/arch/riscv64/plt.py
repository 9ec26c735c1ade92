"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from itertools import pairwise

from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import signed, words_of


def riscv64(code: memoryview, address: int, got: int) -> Stubs:
    """auipc t3, high; ld t3, low(t3); jalr t1, t3; nop"""
    words = words_of(code)
    for at, (auipc, load) in enumerate(pairwise(words)):
        if auipc & 0xFFF == 0xE17 and load & 0xFFFFF == 0xE3E03:
            yield 4 * at, 4 * at + 16, address + 4 * at + signed(auipc & -4096, 32) + signed(load >> 20, 12)
