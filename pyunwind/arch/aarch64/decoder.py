"""A64 instructions. Arm Architecture Reference Manual for A-profile, chapter C4."""

from __future__ import annotations

from collections.abc import Sequence

from pyunwind.arch.aarch64 import opcodes as op
from pyunwind.arch.aarch64.abi import LR, SP
from pyunwind.arch.bits import bit, field, signed
from pyunwind.arch.steps import (
    COMPUTED_JUMP,
    SCRATCH,
    ZERO,
    Decoder,
    Effect,
    Prologue,
    Step,
    Steps,
    add,
    call,
    go,
    load,
    lose,
    move,
    return_to,
    store,
)

PROLOGUE = Prologue(
    lowers_sp=(op.STP_LOWERING_SP, op.STR_LOWERING_SP, op.SUB_SP_IMMEDIATE, op.SUB_SP_REGISTER),
    saves_link=(op.STP_X30_SECOND, op.STP_X30_FIRST, op.STR_X30),
)


def _data(number: int) -> int:
    """Register 31 is sp as an address, and zero as data."""
    return SCRATCH if (number & 31) == 31 else number & 31


class Aarch64Decoder(Decoder):
    preserved = range(19, 30)
    resolver_arguments = (move(SP, SP, 16),)

    def prologue(self, address: int) -> Prologue:
        return PROLOGUE

    def kept_by(self, call: Step) -> Sequence[int]:
        """setjmp has its return address in a scratch register while it calls a routine that keeps that."""
        after = self.number(call.next)
        return (*self.preserved, field(after, 20, 16)) if op.MOV_TO_X30.matches(after) else self.preserved

    def decode(self, address: int) -> Steps:
        word = self.number(address)
        if op.LOAD_OR_STORE.matches(word):
            return go(address + 4, *_transfer(word))
        if op.WITH_IMMEDIATE.matches(word) or op.WITH_REGISTERS.matches(word):
            return go(address + 4, *_arithmetic(word))
        if op.BRANCH_OR_SYSTEM.matches(word):
            return self._branch(address, word)
        if op.ADDVL_OR_ADDPL_TO_SP.matches(word):
            return go(address + 4, lose(SP))
        return () if op.RESERVED.matches(word) else go(address + 4)

    def _branch(self, address: int, word: int) -> Steps:
        following = address + 4
        if op.B_OR_BL.matches(word):
            target = address + 4 * signed(word, 26)
            return call(following, target) if bit(word, 31) else go(target)
        if op.B_COND.matches(word) or op.CBZ_OR_CBNZ.matches(word):
            return go(following) + go(address + 4 * signed(word >> 5, 19))
        if op.TBZ_OR_TBNZ.matches(word):
            return go(following) + go(address + 4 * signed(word >> 5, 14))
        if op.TO_REGISTER.matches(word):
            kind, register = field(word, 23, 21), field(word, 9, 5)
            if kind == op.BLR:
                return call(following)
            if kind == op.RET:  # retaa has 31 in the place of the register.
                return return_to(LR if register == 31 else register)
            is_veneer = word == op.BR_X16 and op.ADD_X16_X16.matches(self.number(address - 4))
            return self.returning() if is_veneer or register == LR else COMPUTED_JUMP
        if op.EXCEPTION.matches(word) and not op.SVC.matches(word):
            return ()
        # Signing x30 is among the hints. The walker drops the signature.
        return go(following, lose(_data(word))) if op.MRS.matches(word) else go(following)


def _arithmetic(word: int) -> list[Effect]:
    written, source = word & 31, field(word, 9, 5)
    if op.ADD_OR_SUB.matches(word):
        amount = field(word, 21, 10) << (12 * bit(word, 22))
        return [move(written, source, -amount if bit(word, 30) else amount)]
    if op.MOV.matches(word):
        return [move(_data(written), _data(word >> 16))]
    if op.MOVZ.matches(word):
        return [move(_data(written), ZERO, field(word, 20, 5) << (16 * field(word, 22, 21)))]
    if op.ADD_OR_SUB_UXTX.matches(word):
        return [add(written, source, _data(word >> 16), subtract=bool(bit(word, 30)))]
    if op.CCMP_OR_CCMN.matches(word):  # They have flags in the place of a register.
        return []
    is_logical = op.LOGICAL.matches(word) and not op.ANDS.matches(word)
    return [lose(written if is_logical or op.ADD_OR_SUB_EXTENDED.matches(word) else _data(written))]


def _transfer(word: int) -> list[Effect]:
    base, size, is_vector = field(word, 9, 5), word >> 30, bit(word, 26)
    registers, loads, indexing = [_data(word)], field(word, 23, 22) != 0, 0
    if op.PAIR.matches(word):
        registers.append(_data(word >> 10))
        loads, indexing, whole = bit(word, 22) == 1, field(word, 24, 23), size == 2
        offset = signed(word >> 15, 7) << (2 + (size if is_vector else size >> 1))
    elif op.SCALED_OFFSET.matches(word):
        offset, whole = 8 * field(word, 21, 10), size == 3 and not bit(word, 23)
    elif op.UNSCALED_OFFSET.matches(word):
        offset, indexing, whole = signed(word >> 12, 9), field(word, 11, 10), size == 3 and not bit(word, 23)
    else:
        return [lose(registers[0])] if loads and not is_vector else []
    effects = []
    if whole and not is_vector:
        first = 0 if indexing == op.POST_INDEX else offset
        effects = [(load if loads else store)(r, base, first + 8 * n) for n, r in enumerate(registers)]
        effects.sort(key=lambda effect: effect[1] == base)
    elif loads and not is_vector:
        effects = [lose(register) for register in registers]
    return [*effects, move(base, base, offset)] if indexing in (op.POST_INDEX, op.PRE_INDEX) else effects


DECODER = Aarch64Decoder
