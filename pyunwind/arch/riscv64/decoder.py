"""RV64GC instructions. https://riscv.org/specifications/ratified/"""

from __future__ import annotations

from pyunwind.arch.bits import bit, field, signed
from pyunwind.arch.riscv64 import opcodes as op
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


def _gather(word: int, top: int, *places: int) -> int:
    """Collect an immediate: the bits of `word` from `top` down belong at `places`."""
    return sum(((word >> (top - n)) & 1) << place for n, place in enumerate(places))


def _is_compressed(word: int) -> bool:
    return word & 3 != 3


class Riscv64Decoder(Decoder):
    preserved = (8, 9, *range(18, 28))  # s0 to s11
    sizes = (4, 2)

    def size(self, address: int) -> int:
        return 2 if _is_compressed(self.number(address, 1)) else 4

    def decode(self, address: int) -> Steps:
        word = self.number(address)
        if _is_compressed(word):
            return self._compressed(address, word & 0xFFFF)
        opcode, rd, rs1, following = word & 127, field(word, 11, 7), field(word, 19, 15), address + 4
        if opcode == op.BRANCH:
            distance = _gather(word, 31, 12, 10, 9, 8, 7, 6, 5) | _gather(word, 11, 4, 3, 2, 1, 11)
            return go(following) + go(address + signed(distance, 13))
        if opcode == op.JAL:
            target = address + signed(_gather(word, 31, 20, *range(10, 0, -1), 11, *range(19, 11, -1)), 21)
        elif opcode != op.JALR:
            return () if word in (op.EBREAK, op.UNIMP) else go(following, *_effects(word, rd, rs1))
        elif (before := self.number(address - 4)) & 127 == op.AUIPC and field(before, 11, 7) == rs1:
            target = address - 4 + signed(before & ~0xFFF, 32) + signed(word >> 20, 12)
        else:
            return self._through_register(rs1, rd, following)
        # Millicode, called through t0, builds its caller's frame.
        return call(following, target) if rd == RA else () if rd else go(target)

    def _through_register(self, register: int, link: int, following: int) -> Steps:
        return call(following) if link == RA else self.returning() if register == RA else COMPUTED_JUMP

    def _compressed(self, address: int, half: int) -> Steps:
        kind, following = (half & 3, half >> 13), address + 2
        if half in (op.C_EBREAK, op.C_UNIMP):
            return ()
        if kind == op.C_J:
            return go(address + signed(_gather(half, 12, 11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5), 12))
        if kind in (op.C_BEQZ, op.C_BNEZ):
            distance = _gather(half, 12, 8, 4, 3) | _gather(half, 6, 7, 6, 2, 1, 5)
            return go(following) + go(address + signed(distance, 9))
        if kind == op.C_JUMP_OR_MOVE and field(half, 6, 2) == 0:  # c.jr, c.jalr
            return self._through_register(field(half, 11, 7), RA * bit(half, 12), following)
        return go(following, *_compressed_effects(kind, half))


def _effects(word: int, rd: int, rs1: int) -> list[Effect]:
    opcode, funct3, funct7 = word & 127, field(word, 14, 12), word >> 25
    written, rs1, rs2 = rd or SCRATCH, rs1 or ZERO, field(word, 24, 20) or ZERO
    if opcode in (op.OP_IMM, op.OP_IMM_32) and funct3 == op.ADD_OR_SUB:
        return [move(written, rs1, signed(word >> 20, 12))]
    if (opcode, funct3) == (op.LOAD, op.DOUBLEWORD):
        return [load(written, rs1, signed(word >> 20, 12))]
    if (opcode, funct3) == (op.STORE, op.DOUBLEWORD):
        return [store(rs2, rs1, signed((funct7 << 5) | rd, 12))]
    if (opcode, funct3) == (op.OP, op.ADD_OR_SUB) and funct7 in (op.ADD, op.SUB):
        return [add(written, rs1, rs2, subtract=funct7 == op.SUB)]
    if opcode == op.LUI:
        return [move(written, ZERO, signed(word & ~0xFFF, 32))]
    return [lose(written)] if opcode in op.WRITES_RD else []


def _compressed_effects(kind: tuple[int, int], half: int) -> list[Effect]:
    rd, rs2, sign = field(half, 11, 7) or SCRATCH, field(half, 6, 2), bit(half, 12)
    # Fields of three bits name x8 to x15.
    low, high, immediate = 8 + (rs2 & 7), 8 + field(half, 9, 7), rs2 - 32 * sign
    match kind:
        case op.C_ADDI4SPN:
            return [move(low, SP, _gather(half, 12, 5, 4, 9, 8, 7, 6, 2, 3))]
        case op.C_LW | op.C_LD:
            return [lose(low)]
        case op.C_ADDI | op.C_ADDIW:
            return [move(rd, rd, immediate)]
        case op.C_LI:
            return [move(rd, ZERO, immediate)]
        case op.C_LUI_OR_ADDI16SP if rd == SP:
            return [move(SP, SP, _gather(half, 6, 4, 6, 8, 7, 5) - 512 * sign)]
        case op.C_LUI_OR_ADDI16SP:
            return [move(rd, ZERO, immediate << 12)]
        case op.C_ARITHMETIC:
            return [lose(high)]
        case op.C_SLLI | op.C_LWSP:
            return [lose(rd)]
        case op.C_LDSP:
            return [load(rd, SP, _gather(half, 12, 5) | _gather(half, 6, 4, 3, 8, 7, 6))]
        case op.C_JUMP_OR_MOVE:  # c.add, c.mv
            return [add(rd, rd, rs2) if bit(half, 12) else move(rd, rs2)]
        case op.C_SDSP:
            return [store(rs2 or ZERO, SP, _gather(half, 12, 5, 4, 3, 8, 7, 6))]
    return []


DECODER = Riscv64Decoder
