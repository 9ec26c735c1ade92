"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import words_of


def arm(code: memoryview, address: int, got: int) -> Stubs:
    """[bx pc, from Thumb]; add ip, pc, #a; add ip, ip, #b, once or twice; ldr pc, [ip, #c]!"""
    words = words_of(code)
    start = slot = 0
    for at, word in enumerate(words):
        value, rotation = word & 0xFF, 2 * (word >> 8 & 15)
        immediate = (value >> rotation | value << 32 - rotation) & 0xFFFFFFFF
        if word >> 12 == 0xE28FC:
            start, slot = at - (words[at - 1] & 0xFFFF == 0x4778), address + 4 * at + 8 + immediate
        elif word >> 12 == 0xE28CC:
            slot += immediate
        elif word >> 12 == 0xE5BCF:
            yield 4 * start, 4 * at + 4, slot + (word & 0xFFF) & 0xFFFFFFFF
