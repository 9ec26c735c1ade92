"""RV64GC instructions. https://riscv.org/specifications/ratified/"""

from __future__ import annotations

from pyunwind.arch.bits import signed
from pyunwind.arch.riscv64.abi import RA, SP
from pyunwind.arch.steps import (
    COMPUTED_JUMP,
    SCRATCH,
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

LOAD, IMMEDIATE, AUIPC, STORE, REGISTER, LUI = 0x03, 0x13, 0x17, 0x23, 0x33, 0x37
BRANCH, JALR, JAL = 0x63, 0x67, 0x6F
WRITES_RD = {LOAD, IMMEDIATE, AUIPC, 0x1B, 0x2F, REGISTER, 0x3B, 0x73}
TRAPS = {0x00100073, 0xC0001073, 0x9002, 0}


def _gather(word: int, top: int, *places: int) -> int:
    """Collect an immediate: the bits of `word` from `top` down belong at `places`."""
    return sum((word >> top - n & 1) << place for n, place in enumerate(places))


class Riscv64Decoder(Decoder):
    preserved = (8, 9, *range(18, 28))
    sizes = (4, 2)

    def size(self, address: int) -> int:
        return 4 if self.number(address, 1) & 3 == 3 else 2

    def decode(self, address: int) -> Steps:
        word = self.number(address)
        if word & 3 != 3:
            return () if word & 0xFFFF in TRAPS else self._compressed(address, word & 0xFFFF)
        opcode, rd, rs1, following = word & 127, word >> 7 & 31, word >> 15 & 31, address + 4
        if opcode == BRANCH:
            distance = _gather(word, 31, 12, 10, 9, 8, 7, 6, 5) | _gather(word, 11, 4, 3, 2, 1, 11)
            return go(following) + go(address + signed(distance, 13))
        if opcode == JAL:
            target = address + signed(_gather(word, 31, 20, *range(10, 0, -1), 11, *range(19, 11, -1)), 21)
        elif opcode != JALR:
            return () if word in TRAPS else go(following, *_effects(word))
        elif (before := self.number(address - 4)) & 0xFFF == rs1 << 7 | AUIPC:
            target = address - 4 + signed(before & ~0xFFF, 32) + signed(word >> 20, 12)
        else:
            return self._through_register(rs1, rd, following)
        # Millicode, called through t0, builds its caller's frame.
        return call(following, target) if rd == RA else () if rd else go(target)

    def _through_register(self, register: int, link: int, following: int) -> Steps:
        return call(following) if link == RA else self.returning() if register == RA else COMPUTED_JUMP

    def _compressed(self, address: int, half: int) -> Steps:
        kind, rd, rs2, following = (half & 3, half >> 13), half >> 7 & 31, half >> 2 & 31, address + 2
        if kind == (1, 5):  # c.j
            return go(address + signed(_gather(half, 12, 11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5), 12))
        if kind in ((1, 6), (1, 7)):  # c.beqz, c.bnez
            distance = _gather(half, 12, 8, 4, 3) | _gather(half, 6, 7, 6, 2, 1, 5)
            return go(following) + go(address + signed(distance, 9))
        if kind == (2, 4) and rs2 == 0:  # c.jr, c.jalr
            return self._through_register(rd, half >> 12 & 1, following)
        return go(following, *_compressed_effects(half))


def _effects(word: int) -> list[Effect]:
    opcode, function = word & 127, word >> 12 & 7
    rd, rs1, rs2 = word >> 7 & 31 or SCRATCH, word >> 15 & 31 or ZERO, word >> 20 & 31 or ZERO
    if (opcode, function) in ((IMMEDIATE, 0), (0x1B, 0)):  # addi, addiw
        return [move(rd, rs1, signed(word >> 20, 12))]
    if (opcode, function) == (LOAD, 3):
        return [load(rd, rs1, signed(word >> 20, 12))]
    if (opcode, function) == (STORE, 3):
        return [store(rs2, rs1, signed(word >> 25 << 5 | word >> 7 & 31, 12))]
    if (opcode, function) == (REGISTER, 0) and word >> 25 in (0, 32):
        return [add(rd, rs1, rs2, subtract=word >> 25 == 32)]
    if opcode == LUI:
        return [move(rd, ZERO, signed(word & ~0xFFF, 32))]
    return [lose(rd)] if opcode in WRITES_RD else []


def _compressed_effects(half: int) -> list[Effect]:
    rd, rs2, low, high = half >> 7 & 31 or SCRATCH, half >> 2 & 31, 8 + (half >> 2 & 7), 8 + (half >> 7 & 7)
    immediate = signed(half >> 7 & 32 | rs2, 6)
    match half & 3, half >> 13:
        case 0, 0:  # c.addi4spn
            return [move(low, SP, _gather(half, 12, 5, 4, 9, 8, 7, 6, 2, 3))]
        case 0, 2 | 3:
            return [lose(low)]
        case 1, 0 | 1:  # c.addi, c.addiw
            return [move(rd, rd, immediate)]
        case 1, 2:  # c.li
            return [move(rd, ZERO, immediate)]
        case 1, 3 if rd == SP:  # c.addi16sp
            return [move(SP, SP, signed(half >> 3 & 512 | _gather(half, 6, 4, 6, 8, 7, 5), 10))]
        case 1, 3:  # c.lui
            return [move(rd, ZERO, immediate << 12)]
        case 1, 4:
            return [lose(high)]
        case 2, 0 | 2:
            return [lose(rd)]
        case 2, 3:  # c.ldsp
            return [load(rd, SP, half >> 7 & 32 | _gather(half, 6, 4, 3, 8, 7, 6))]
        case 2, 4:  # c.add, c.mv
            return [add(rd, rd, rs2) if half >> 12 & 1 else move(rd, rs2)]
        case 2, 7:  # c.sdsp
            return [store(rs2 or ZERO, SP, _gather(half, 12, 5, 4, 3, 8, 7, 6))]
    return []


DECODER = Riscv64Decoder
