"""A64 instructions. Arm Architecture Reference Manual for A-profile, chapter C4."""

from __future__ import annotations

from collections.abc import Sequence

from pyunwind.arch.aarch64.abi import LR, SP
from pyunwind.arch.bits import signed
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

MOV_X30 = 0xAA0003FE
BR_X16 = 0xD61F0200
ADD_X16_X16 = 0x91000210
PROLOGUE = Prologue(
    # stp x, x, [sp, #-n]!; str x, [sp, #-n]!; sub sp, sp, #n or x
    lowers_sp=(
        (0xFFE003E0, 0xA9A003E0),
        (0xFFF00FE0, 0xF8100FE0),
        (0xFF8003FF, 0xD10003FF),
        (0xFFE0FFFF, 0xCB2063FF),
    ),
    # stp with x30 second or first, and str x30, each at sp + n or with writeback
    saves_link=((0xFF407FE0, 0xA9007BE0), (0xFF4003FF, 0xA90003FE), (0xFEC003FF, 0xF80003FE)),
)


def _data(number: int) -> int:
    """Register 31 is sp as an address, and zero as data."""
    return SCRATCH if number & 31 == 31 else number & 31


class Aarch64Decoder(Decoder):
    preserved = range(19, 30)
    resolver_arguments = (move(SP, SP, 16),)

    def prologue(self, address: int) -> Prologue:
        return PROLOGUE

    def kept_by(self, call: Step) -> Sequence[int]:
        """setjmp has its return address in a scratch register while it calls a routine that keeps that."""
        after = self.number(call.next)
        return (*self.preserved, (after >> 16) & 31) if after & 0xFFE0FFFF == MOV_X30 else self.preserved

    def decode(self, address: int) -> Steps:
        word = self.number(address)
        group = word >> 25 & 15
        if group == 0 and word >> 31 == 0:  # udf
            return ()
        if group >> 1 == 0b101:
            return self._branch(address, word)
        if group & 0b0101 == 0b0100:
            return go(address + 4, *_transfer(word))
        if group >> 1 == 0b100 or group & 7 == 0b101:
            return go(address + 4, *_arithmetic(word))
        if word & 0xFFA0F01F == 0x0420501F:  # addvl or addpl to sp
            return go(address + 4, lose(SP))
        return go(address + 4)

    def _branch(self, address: int, word: int) -> Steps:
        following = address + 4
        if word >> 26 & 31 == 0b00101:
            target = address + 4 * signed(word, 26)
            return call(following, target) if word >> 31 else go(target)
        if word >> 25 & 63 == 0b011010 or word >> 24 == 0x54:  # cbz, b.cond
            return go(following) + go(address + 4 * signed(word >> 5, 19))
        if word >> 25 & 63 == 0b011011:  # tbz
            return go(following) + go(address + 4 * signed(word >> 5, 14))
        if word >> 25 == 0b1101011:
            kind, register = word >> 21 & 7, word >> 5 & 31
            if kind == 1:
                return call(following)
            if kind == 2:  # retaa has 31 in the place of the register.
                return return_to(LR if register == 31 else register)
            is_veneer = word == BR_X16 and self.number(address - 4) & 0xFFC003FF == ADD_X16_X16
            return self.returning() if is_veneer or register == LR else COMPUTED_JUMP
        if word >> 24 == 0xD4 and word >> 21 & 7:  # brk, hlt
            return ()
        # Signing x30 is among the hints. The walker drops the signature.
        return go(following, lose(_data(word))) if word >> 21 == 0x6A9 else go(following)


def _arithmetic(word: int) -> list[Effect]:
    written, source = word & 31, word >> 5 & 31
    if word & 0xBF800000 == 0x91000000:  # add, sub
        amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        return [move(written, source, -amount if word >> 30 & 1 else amount)]
    if word & 0xBFE0FC00 == 0x8B206000:  # add, sub with an unshifted extended register
        return [add(written, source, _data(word >> 16), subtract=bool(word >> 30 & 1))]
    if word & 0xFFE0FFE0 == 0xAA0003E0:  # mov
        return [move(_data(written), _data(word >> 16))]
    if word & 0x7F800000 == 0x52800000:  # movz
        return [move(_data(written), ZERO, (word >> 5 & 0xFFFF) << 16 * (word >> 21 & 3))]
    if word & 0x1FE00000 == 0x1A400000:  # ccmp has flags in the place of a register.
        return []
    is_logical = word & 0x1F800000 == 0x12000000 and word >> 29 & 3 != 3
    return [lose(written if is_logical or word & 0x3F200000 == 0x0B200000 else _data(written))]


def _transfer(word: int) -> list[Effect]:
    base, size, is_vector = word >> 5 & 31, word >> 30, word >> 26 & 1
    registers, loads, indexing = [_data(word)], word >> 22 & 3 != 0, 0
    if word >> 27 & 7 == 0b101:  # A pair.
        registers.append(_data(word >> 10))
        loads, indexing, whole = word >> 22 & 1 == 1, word >> 23 & 3, size == 2
        offset = signed(word >> 15, 7) << 2 + (size if is_vector else size >> 1)
    elif word >> 27 & 7 == 0b111 and word >> 24 & 1:
        offset, whole = (word >> 10 & 0xFFF) * 8, size == 3
    elif word >> 27 & 7 == 0b111 and not word >> 21 & 1:
        offset, indexing, whole = signed(word >> 12, 9), word >> 10 & 3, size == 3
    else:
        return [lose(registers[0])] if loads and not is_vector else []
    effects = []
    if whole and not is_vector and (len(registers) == 2 or not word >> 23 & 1):
        first = 0 if indexing == 1 else offset
        effects = [(load if loads else store)(r, base, first + 8 * n) for n, r in enumerate(registers)]
        effects.sort(key=lambda effect: effect[1] == base)
    elif loads and not is_vector:
        effects = [lose(register) for register in registers]
    return [*effects, move(base, base, offset)] if indexing & 1 else effects


DECODER = Aarch64Decoder
