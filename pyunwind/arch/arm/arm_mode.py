"""A32 instructions, and what Thumb shares with them. ARMv7-A Architecture Reference Manual, chapter A5."""

from __future__ import annotations

from collections.abc import Callable

from pyunwind.arch.arm import arm_opcodes as op
from pyunwind.arch.arm.abi import LR, PC
from pyunwind.arch.bits import bit, field, signed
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


def expanded(word: int) -> int:
    """Return the immediate of a data-processing instruction: a byte, rotated to the right."""
    byte, rotation = word & 255, 2 * field(word, 11, 8)
    return ((byte >> rotation) | (byte << (32 - rotation))) & 0xFFFFFFFF


def transfer_multiple(word: int, base: int, following: int) -> Steps:
    """Decode ldm or stm, which Thumb encodes with the same bits."""
    before, loads = bool(word & op.BEFORE), word & op.LOADS
    registers = [r for r in range(16) if word & (1 << r)]
    size = 4 * len(registers)
    first, change = (4 * before, size) if word & op.UPWARDS else (4 * (1 - before) - size, -size)
    effects = [move(SCRATCH, base)] + [move(base, base, change)] * bool(word & op.WRITES_BACK)
    effects += [(load if loads else store)(r, SCRATCH, first + 4 * n) for n, r in enumerate(registers)]
    return return_to(PC, *effects) if loads and PC in registers else go(following, *effects)


def transfer(flags: int, base: int, registers: list[int], offset: int, whole: bool, following: int) -> Steps:
    """Decode a load or store with an immediate offset, given the P, U, W and L bits in their A32 places."""
    before, loads = flags & op.BEFORE, flags & op.LOADS
    offset = offset if flags & op.UPWARDS else -offset
    effects = [move(SCRATCH, base, offset if before else 0)]
    if whole and base != PC:
        effects += [(load if loads else store)(r, SCRATCH, 4 * n) for n, r in enumerate(registers)]
    elif loads:
        effects += map(lose, registers)
    if flags & op.WRITES_BACK or not before:
        effects.append(move(base, base, offset))
    if loads and whole and PC in registers:
        # Only a pop is a return.
        return COMPUTED_JUMP if before else return_to(PC, *effects)
    return go(following, *effects)


def coprocessor(word: int) -> list[Effect]:
    """Decode vpush, vpop and the moves to core registers, which Thumb encodes with the same bits."""
    base, register = field(word, 19, 16), field(word, 15, 12)
    if op.MRRC.matches(word):
        return [lose(base), lose(register)]
    if op.VLDM_OR_VSTM_WRITING_BACK.matches(word):
        return [move(base, base, (word & 255) * (4 if word & op.UPWARDS else -4))]
    return [lose(register)] if op.MRC.matches(word) else []


def neon_transfer(word: int) -> list[Effect]:
    """Decode vld or vst, which step their base unless their last field names the pc."""
    return [] if word & 15 == PC else [lose(field(word, 19, 16))]


def exchange(register: int) -> Steps:
    """Decode bx, or a move to the pc."""
    return return_to(LR) if register == LR else COMPUTED_JUMP


def decode(number: Callable[[int], int], address: int) -> Steps:
    """Decode an instruction as if its condition held."""
    word, following = number(address), address + 4
    group, base, register = field(word, 27, 25), field(word, 19, 16), field(word, 15, 12)
    if word == 0 or op.UDF.matches(word) or op.BKPT.matches(word):
        return ()
    if group == op.BRANCH:
        target = address + 8 + 4 * signed(word, 24)
        if word >> 28 == op.UNCONDITIONAL:  # blx, to Thumb
            return call(following, target + 2 * bit(word, 24) + 1)
        if not bit(word, 24):
            return go(target)
        # gcc takes a call of __aeabi_read_tp for one instruction, and may put it inside a prologue.
        reads_tp = number(target) == op.MVN_R0_F000 and number(target + 4) == op.SUB_PC_R0_31
        return go(following, lose(0), lose(LR)) if reads_tp else call(following, target)
    if word >> 28 == op.UNCONDITIONAL:
        return go(following, *(neon_transfer(word) if op.NEON_TRANSFER.matches(word) else ()))
    # Before ARMv5, the indirect call was a jump after `mov lr, pc`.
    if op.BLX.matches(word) or op.MOV_LR_PC.matches(number(address - 4)):
        return call(following)
    if op.BX.matches(word):
        return exchange(word & 15)
    if op.LDR_PC_FROM_NEXT_WORD.matches(word):  # A linker's veneer.
        return return_to(LR)
    if group == op.MULTIPLE:
        return transfer_multiple(word, base, following)
    if group == op.TRANSFER:
        return transfer(word, base, [register], word & 0xFFF, not word & op.BYTE, following)
    if group == op.INDEXED_TRANSFER:
        if op.MEDIA.matches(word):
            return go(following, lose(base if op.SIGNED_MULTIPLY.matches(word) else register))
        if not word & op.LOADS:
            return go(following)
        return COMPUTED_JUMP if register == PC else go(following, lose(register))
    if group > op.BRANCH:
        return go(following, *coprocessor(word))
    if op.MULTIPLY_OR_EXTRA_TRANSFER.matches(word):
        return _extra_transfer(word, base, register, following)
    return _data_processing(word, base, register, following)


def _extra_transfer(word: int, base: int, register: int, following: int) -> Steps:
    kind = field(word, 6, 5)
    if kind == 0:  # An exclusive access, or a multiplication.
        return go(following, lose(register if bit(word, 24) else base))
    # ldrd and strd have the encodings of the signed stores, which would be of no use.
    is_pair = kind > 1 and not word & op.LOADS
    registers = [register, register + 1] if is_pair else [register]
    if is_pair and kind == 2:
        word |= op.LOADS
    if bit(word, 22):  # The offset is an immediate.
        return transfer(word, base, registers, (field(word, 11, 8) << 4) | (word & 15), is_pair, following)
    return go(following, *map(lose, registers if word & op.LOADS else ()))


def _data_processing(word: int, source: int, register: int, following: int) -> Steps:
    operation, effect = field(word, 24, 21), lose(register)
    if op.MOVW.matches(word):
        effect = move(register, ZERO, (source << 12) | (word & 0xFFF))
    elif op.TST <= operation <= op.CMN:  # Comparisons and hints write nothing; movt, clz and mrs do.
        return go(following) if bit(word, 20) or register == PC else go(following, effect)
    elif field(word, 27, 25) == op.WITH_IMMEDIATE:
        if operation in (op.ADD, op.SUB, op.MOV):
            value = -expanded(word) if operation == op.SUB else expanded(word)
            effect = move(register, ZERO if operation == op.MOV else source, value)
    elif op.UNSHIFTED.matches(word) and operation == op.MOV:
        return exchange(word & 15) if register == PC else go(following, move(register, word & 15))
    elif op.UNSHIFTED.matches(word) and operation in (op.ADD, op.SUB):
        effect = add(register, source, word & 15, subtract=operation == op.SUB)
    return COMPUTED_JUMP if register == PC else go(following, effect)
