"""z/Architecture instructions. Principles of Operation (SA22-7832), chapter 7 and appendix B."""

from __future__ import annotations

from pyunwind.arch.bits import field, signed
from pyunwind.arch.s390x import opcodes as op
from pyunwind.arch.s390x.abi import FLOATS, LINK, SP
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

ALWAYS = 15
SAVED_SP = 120
"""The place of r15 in the register save area, from the caller's sp."""


def _opcode(word: int) -> int:
    first = word >> 40
    if first in op.WITH_NIBBLE:
        return (first << 4) | field(word, 35, 32)
    if first in op.WITH_LAST_BYTE:
        return (first << 8) | (word & 255)
    return word >> 32 if first in op.WITH_SECOND_BYTE else first


class S390xDecoder(Decoder):
    preserved = range(6, 14)
    sizes = (6, 2, 4)

    def size(self, address: int) -> int:
        return (2, 4, 4, 6)[self.number(address, 1) >> 6]

    def decode(self, address: int) -> Steps:
        size = self.size(address)
        # Left-aligned in six bytes, the fields of all formats line up.
        word, following = self.number(address, size) << (8 * (6 - size)), address + size
        opcode, r1, r2 = _opcode(word), field(word, 39, 36), field(word, 35, 32)
        target = address + 2 * (signed(word, 32) if opcode in (op.BRCL, op.BRASL) else signed(word >> 16, 16))
        if opcode == op.ILLEGAL:
            return ()
        if opcode == op.BCR and r2:
            return _conditional(r1, self.returning() if r2 == LINK else COMPUTED_JUMP, following)
        if opcode in (op.BRC, op.BRCL):  # A jump into itself is the usual trap.
            return _conditional(r1, () if target == address + 2 else go(target), following)
        if opcode in (op.BRAS, op.BRASL):  # They also jump over a literal pool.
            return call(following, target) if r1 == LINK else go(target, lose(r1))
        if opcode == op.BASR:
            return call(following) if r2 else go(following, lose(r1))
        if opcode in (op.BRCT, op.BRCTG, op.BRXH, op.BRXLE):  # A loop's counter.
            return go(following, lose(r1)) + go(target, lose(r1))
        if opcode in op.COMPARE_AND_BRANCH:
            return go(following) + go(target)
        return go(following, *_effects(opcode, r1, r2, word))


def _conditional(mask: int, taken: Steps, following: int) -> Steps:
    return go(following) * (mask != ALWAYS) + taken * (mask != 0)


def _effects(opcode: int, r1: int, r2: int, word: int) -> list[Effect]:
    base, offset = field(word, 31, 28) or ZERO, field(word, 27, 16) + (signed(word >> 8, 8) << 12)
    if opcode in (op.LMG, op.STMG):
        transfer = load if opcode == op.LMG else store
        effects = [transfer(r, base, offset + 8 * (r - r1)) for r in range(r1, r2 + 1)]
        if opcode == op.LMG and r1 < r2 == SP:  # Where sp was saved tells its value, without a load.
            effects[-1] = move(SP, base, effects[-1][3] - SAVED_SP)
        return sorted(effects, key=lambda effect: effect[1] == base)
    if opcode in (op.LA, op.LAY, op.LG):  # r2 is an index.
        return [lose(r1) if r2 else (load if opcode == op.LG else move)(r1, base, offset)]
    if opcode == op.STG and not r2:
        return [store(r1, base, offset)]
    if opcode in (op.AGHI, op.LGHI, op.AGHIK):
        source = r1 if opcode == op.AGHI else r2 if opcode == op.AGHIK else ZERO
        return [move(r1, source, signed(word >> 16, 16))]
    if opcode == op.AGFI:
        return [move(r1, r1, signed(word, 32))]
    if opcode >> 8 in op.WITH_SECOND_BYTE:
        return _between_registers(opcode, field(word, 23, 20), field(word, 19, 16))
    return [lose(r1)] if opcode in op.WRITES_R1 else []


def _between_registers(opcode: int, r1: int, r2: int) -> list[Effect]:
    if opcode in (op.LTGR, op.LGR):
        return [move(r1, r2)]
    if opcode in (op.AGR, op.SGR):
        return [add(r1, r1, r2, subtract=opcode == op.SGR)]
    if opcode == op.LDGR:
        return [move(FLOATS[r1], r2)]
    if opcode == op.LGDR:
        return [move(r1, FLOATS[r2])]
    return [lose(r1)] if opcode in op.WRITES_RRE_R1 else []


DECODER = S390xDecoder
