"""PowerPC instructions. Power ISA, book I: https://openpowerfoundation.org/specifications/isa/"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.arch.bits import signed
from pyunwind.arch.powerpc.abi import LR, SP
from pyunwind.arch.steps import (
    COMPUTED_JUMP,
    ZERO,
    Decoder,
    Effect,
    Steps,
    add,
    call,
    go,
    load,
    lose,
    move,
    store,
)
from pyunwind.rule import CFA, Method, Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Read

TRAP = 0x7FE00008
WRITES_RT = {7, 8, 12, 13, 32, 33, 34, 35, 40, 41, 42, 43, 58}
WRITES_RA = {20, 21, 23, 24, 25, 26, 27, 28, 29, 30, 33, 35, 37, 39, 41, 43, 45}
EXTENDED_WRITES_RT = {8, 9, 10, 11, 19, 20, 21, 23, 73, 75, 84, 87, 104, 136, 138, 202, 233, 235, 279, 339}
EXTENDED_WRITES_RT |= {341, 343, 457, 459, 489, 491}
EXTENDED_WRITES_RA = {24, 26, 27, 28, 51, 58, 60, 115, 124, 284, 316, 444, 536, 539, 792, 794, 824, 922, 986}

STUB_ENDINGS = (
    # A slot of the PLT is loaded by way of the TOC pointer, r2.
    "e982.... 7d8903a6",
    "3d82.... e98c.... 7d8903a6",
    "3d82.... 398c.... 7d8903a6",
    # Power10 loads it relative to the pc.
    "041..... e580.... 7d8903a6",
    # ELFv1 also loads the callee's TOC pointer, as does its lazy-binding stub; ELFv2's loads the link map.
    "7d8903a6 e84.....",
    "7d8903a6 e96b....",
    "7d8903a6 e84..... 28220000",
    # 32-bit code goes by r30, or by an absolute address.
    "817e.... 7d6903a6",
    "3d7e.... 816b.... 7d6903a6",
    "3d60.... 816b.... 7d6903a6",
    "7c0b5a14 7d605a14",
)
"""What precedes the bctr of a linker's stub, which lies among the functions. A dot is any digit."""


class PowerPcDecoder(Decoder):
    preserved = range(14, 32)
    link_copies = (0,)

    def __init__(self, arch: Arch, read: Read) -> None:
        super().__init__(arch, read)
        # A function that calls keeps its caller's sp at 0(r1), and saves lr in its caller's frame.
        saved_link = Place(CFA, 16 if arch.word_size == 8 else 4, load=True)
        self.suspended = Rule(Place(SP, load=True), saved_link, (), Method.FRAME_RECORD, keeps_others=False)

    def decode(self, address: int) -> Steps:
        word = self.number(address)
        opcode = word >> 26
        if opcode == 0 or word == TRAP:
            return ()
        if opcode == 1:  # A prefix.
            return go(address + 8)
        if opcode in (16, 18) or (opcode == 19 and word >> 1 & 1023 in (16, 528)):
            return self._branch(address, word)
        return go(address + 4, *(_extended(word) if opcode == 31 else self._immediate(word)))

    def _branch(self, address: int, word: int) -> Steps:
        opcode, following = word >> 26, address + 4
        target = None if opcode == 19 else address + signed(word & ~3, 26 if opcode == 18 else 16)
        if word & 1:
            # A branch to the next instruction only reads the pc.
            taken = go(following, lose(LR)) if target == following else call(following, target)
        elif target is not None:
            taken = go(target)
        else:
            taken = self.returning() if word >> 1 & 1023 == 16 or self._ends_stub(address) else COMPUTED_JUMP
        return taken if opcode == 18 or word >> 21 & 0x14 == 0x14 else go(following) + taken

    def _ends_stub(self, address: int) -> bool:
        before = " ".join(f"{self.number(address - back):08x}" for back in (12, 8, 4))
        return any(
            all(wanted in (".", digit) for wanted, digit in zip(ending, before[-len(ending) :], strict=True))
            for ending in STUB_ENDINGS
        )

    def _immediate(self, word: int) -> list[Effect]:
        opcode, rt, ra, offset = word >> 26, word >> 21 & 31, word >> 16 & 31, signed(word, 16)
        base, size = ra or ZERO, self.arch.word_size
        if opcode in (14, 15):  # addi, addis
            return [move(rt, base, offset << 16 * (opcode - 14))]
        if opcode == 24 and word & 0xFFFF == 0:  # nop
            return [move(ra, rt)]
        if opcode in (46, 47):  # lmw, stmw
            return [(load if opcode == 46 else store)(r, base, offset + 4 * (r - rt)) for r in range(rt, 32)]
        if size == 8 and opcode in (58, 62) and not word & 2:
            loads, updates, offset = opcode == 58, word & 1, offset & ~3
        elif size == 4 and opcode in (32, 33, 36, 37):
            loads, updates = opcode < 36, opcode & 1
        else:
            return [lose(rt)] * (opcode in WRITES_RT) + [lose(ra)] * (opcode in WRITES_RA)
        return [(load if loads else store)(rt, base, offset)] + [move(ra, ra, offset)] * updates


def _extended(word: int) -> list[Effect]:
    operation, rt, ra, rb = word >> 1 & 1023, word >> 21 & 31, word >> 16 & 31, word >> 11 & 31
    if operation in (339, 467) and (ra, rb) == (8, 0):
        return [move(rt, LR) if operation == 339 else move(LR, rt)]
    if operation == 444 and rt == rb:  # mr
        return [move(ra, rt)]
    if operation in (181, 183):  # stdux and stwux make room, and store the back chain.
        return [add(ra, ra, rb)] + [store(rt, ra, 0)] * (rt != ra)
    if operation == 266:
        return [add(rt, ra, rb)]
    if operation == 40:  # subf
        return [add(rt, rb, ra, subtract=True)]
    if operation in EXTENDED_WRITES_RT or operation & 31 == 15:  # isel
        return [lose(rt)]
    return [lose(ra)] if operation in EXTENDED_WRITES_RA else []


DECODER = PowerPcDecoder
