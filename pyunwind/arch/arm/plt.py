"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from pyunwind.arch.arm import arm_opcodes as op
from pyunwind.arch.arm.arm_mode import expanded
from pyunwind.arch.arm.thumb_opcodes import BX_PC
from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import field, words_of


def arm(code: memoryview, address: int, got: int) -> Stubs:
    """[bx pc, from Thumb]; add ip, pc, #a; add ip, ip, #b, once or twice; ldr pc, [ip, #c]!"""
    words = words_of(code)
    start = slot = 0
    for at, word in enumerate(words):
        if op.ADD_IP_PC.matches(word):
            start, slot = at - (field(words[at - 1], 15, 0) == BX_PC), address + 4 * at + 8 + expanded(word)
        elif op.ADD_IP_IP.matches(word):
            slot += expanded(word)
        elif op.LDR_PC_IP.matches(word):
            yield 4 * start, 4 * at + 4, (slot + field(word, 11, 0)) & 0xFFFFFFFF
