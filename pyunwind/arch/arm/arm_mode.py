"""A32 instructions, and what Thumb shares with them. ARMv7-A Architecture Reference Manual, chapter A5."""

from __future__ import annotations

from collections.abc import Callable

from pyunwind.arch.arm.abi import LR, PC
from pyunwind.arch.bits import signed
from pyunwind.arch.steps import (
    COMPUTED_JUMP,
    SCRATCH,
    ZERO,
    Effect,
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

ALWAYS = 14
MOV_LR_PC = 0x01A0E00F
SUB, ADD, MOV = 2, 4, 13
VENEER = 0x051FF004
"""ldr pc, [pc, #-4]"""


def transfer_multiple(word: int, following: int) -> Steps:
    """Decode ldm or stm, which Thumb encodes with the same bits."""
    before, upwards, writes_back, loads = word >> 24 & 1, word >> 23 & 1, word >> 21 & 1, word >> 20 & 1
    base, registers = word >> 16 & 15, [r for r in range(16) if word >> r & 1]
    size = 4 * len(registers)
    first = 4 * before if upwards else 4 * (1 - before) - size
    effects = [move(SCRATCH, base)] + [move(base, base, size if upwards else -size)] * writes_back
    effects += [(load if loads else store)(r, SCRATCH, first + 4 * n) for n, r in enumerate(registers)]
    return return_to(PC, *effects) if loads and PC in registers else go(following, *effects)


def transfer(word: int, registers: list[int], offset: int, whole: bool, following: int) -> Steps:
    """Decode a load or store with an immediate offset, given the P, U, W and L bits in their A32 places."""
    before, upwards, loads, base = word >> 24 & 1, word >> 23 & 1, word >> 20 & 1, word >> 16 & 15
    offset = offset if upwards else -offset
    effects = [move(SCRATCH, base, offset * before)]
    if whole and base != PC:
        effects += [(load if loads else store)(r, SCRATCH, 4 * n) for n, r in enumerate(registers)]
    elif loads:
        effects += map(lose, registers)
    if word >> 21 & 1 or not before:
        effects.append(move(base, base, offset))
    if loads and whole and PC in registers:
        # Only a pop is a return.
        return COMPUTED_JUMP if before else return_to(PC, *effects)
    return go(following, *effects)


def coprocessor(word: int) -> list[Effect]:
    """Decode vpush, vpop and the moves to core registers, which Thumb encodes with the same bits."""
    base, register = word >> 16 & 15, word >> 12 & 15
    if word & 0x0FF00000 == 0x0C500000:
        return [lose(base), lose(register)]
    if word & 0x0E200000 == 0x0C200000:
        return [move(base, base, (word & 255) * (4 if word >> 23 & 1 else -4))]
    return [lose(register)] if word & 0x0F100010 == 0x0E100010 else []


def exchange(register: int) -> Steps:
    """Decode bx, or a move to the pc."""
    return return_to(LR) if register == LR else COMPUTED_JUMP


def decode(number: Callable[[int], int], address: int) -> Steps:
    """Decode an instruction as if its condition held."""
    word, following = number(address), address + 4
    group, base, register = word >> 25 & 7, word >> 16 & 15, word >> 12 & 15
    if word == 0 or word & 0x0FF000F0 in (0x07F000F0, 0x01200070):  # udf, bkpt
        return ()
    if group == 5:
        target = address + 8 + 4 * signed(word, 24)
        if word >> 28 == 15:
            return call(following, target + (word >> 23 & 2) + 1)
        return call(following, target) if word >> 24 & 1 else go(target)
    if word >> 28 == 15:  # Of NEON's, a load or store may step its base.
        return go(following, *[lose(base)] * (word >> 24 == 0xF4 and word & 0x10000F < 15))
    if number(address - 4) & 0x0FFFFFFF == MOV_LR_PC:  # Before ARMv5, a jump after it was the indirect call.
        return call(following)
    if word & 0x0FFFFFD0 == 0x012FFF10:
        return call(following) if word & 0x20 else exchange(word & 15)
    if word & 0x0FFFFFFF == VENEER:
        return return_to(LR)
    if group == 4:
        return transfer_multiple(word, following)
    if group == 2:
        return transfer(word, [register], word & 0xFFF, not word >> 22 & 1, following)
    if group == 3:
        if word & 0x10:  # The media instructions. Those that multiply write to the other field.
            return go(following, lose(base if word >> 23 & 3 == 2 else register))
        loads = word >> 20 & 1
        return COMPUTED_JUMP if loads and register == PC else go(following, *[lose(register)] * loads)
    if group > 5:
        return go(following, *coprocessor(word))
    if group == 0 and word & 0x90 == 0x90:
        return _extra_transfer(word, following)
    return _data_processing(word, following)


def _extra_transfer(word: int, following: int) -> Steps:
    register, kind = word >> 12 & 15, word >> 5 & 3
    if kind == 0:  # A multiplication, or an exclusive access.
        return go(following, lose(register if word >> 24 & 1 else word >> 16 & 15))
    is_pair = kind > 1 and not word >> 20 & 1
    registers = [register, register + 1] if is_pair else [register]
    word |= (is_pair and kind == 2) << 20
    if word >> 22 & 1:
        return transfer(word, registers, word >> 4 & 0xF0 | word & 15, is_pair, following)
    return go(following, *map(lose, registers * (word >> 20 & 1)))


def _data_processing(word: int, following: int) -> Steps:
    operation, source, register = word >> 21 & 15, word >> 16 & 15, word >> 12 & 15
    effect = lose(register)
    if word & 0x0FF00000 == 0x03000000:  # movw
        effect = move(register, ZERO, word >> 4 & 0xF000 | word & 0xFFF)
    elif operation >> 2 == 2:  # Comparisons and hints write nothing; movt, clz and mrs do.
        return go(following, *[effect] * (not word >> 20 & 1 and register != PC))
    elif word >> 25 & 1:
        value = (word & 255) * 0x100000001 >> 2 * (word >> 8 & 15) & 0xFFFFFFFF
        if operation in (ADD, SUB, MOV):
            effect = move(
                register, ZERO if operation == MOV else source, -value if operation == SUB else value
            )
    elif word & 0xFF0 == 0 and operation == MOV:
        return exchange(word & 15) if register == PC else go(following, move(register, word & 15))
    elif word & 0xFF0 == 0 and operation in (ADD, SUB):
        effect = add(register, source, word & 15, subtract=operation == SUB)
    return COMPUTED_JUMP if register == PC else go(following, effect)
