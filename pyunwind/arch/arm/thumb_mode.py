"""T32 instructions. ARMv7-A Architecture Reference Manual, chapter A6. Addresses here are odd."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from pyunwind.arch.arm import thumb_opcodes as op
from pyunwind.arch.arm.abi import LR, PC, SP
from pyunwind.arch.arm.arm_mode import coprocessor, exchange, neon_transfer, transfer, transfer_multiple
from pyunwind.arch.arm.arm_opcodes import BEFORE, LOADS, UPWARDS, WRITES_BACK
from pyunwind.arch.bits import bit, field, signed
from pyunwind.arch.steps import COMPUTED_JUMP, GO, ZERO, Decoder, Effect, Steps, add, call, go, lose, move

AS_PUSH, AS_POP, AT_OFFSET = BEFORE | WRITES_BACK, UPWARDS | WRITES_BACK | LOADS, BEFORE | UPWARDS


def size(half: int) -> int:
    """Return the size of the instruction that starts with this halfword."""
    return 4 if half >= op.FIRST_WIDE else 2


def decode(code: Decoder, address: int, half: int) -> Steps:
    """Decode the instruction that starts with `half`, as if it were in no IT block."""
    if half < op.FIRST_WIDE:
        effects = _straight(half)
        return _narrow(address, half) if effects is None else go(address + 2, *effects)
    word = (half << 16) | code.number(address + 1, 2)
    if op.TBB_OR_TBH.matches(word):
        return _switch(code, address, index=word & 15, entry_size=1 + bit(word, 4))
    effects = None if op.BRANCH_OR_CONTROL.matches(word) else _straight(word)
    return _wide(address, word) if effects is None else go(address + 4, *effects)


@lru_cache(1 << 16)
def _straight(bits: int) -> Sequence[Effect] | None:
    """Return what an instruction does, if it leads on to the next. That is the same wherever it lies."""
    steps, following = (_wide(1, bits), 5) if bits >> 16 else (_narrow(1, bits), 3)
    return steps[0].effects if len(steps) == 1 and steps[0][1:3] == (GO, following) else None


def _switch(code: Decoder, address: int, index: int, entry_size: int) -> Steps:
    """The table follows tbb or tbh. Its length is in the `cmp; bhi` before, or else taken as one."""
    last = 0
    for branch in (address - 3, address - 5):
        half = code.number(branch, 2)
        if half >> 8 == op.BHI if branch == address - 3 else op.BHI_W.matches(half):
            first, second = code.number(branch - 4, 2), code.number(branch - 2, 2)
            is_narrow = (second >> 11, field(second, 10, 8)) == (op.CMP, index)
            if is_narrow or (first, second >> 8) == (op.CMP_W | index, PC):
                last = second & 255
    distances = {code.number(address + 3 + case * entry_size, entry_size) for case in range(last + 1)}
    return tuple(step for distance in sorted(distances) for step in go(address + 4 + 2 * distance))


def _narrow(address: int, half: int) -> Steps:
    following, kind, top = address + 2, half >> 11, half >> 8
    if half == 0 or top in (op.UDF, op.BKPT):
        return ()
    if kind in (op.STR_SP, op.LDR_SP):
        flags = AT_OFFSET | (LOADS if kind == op.LDR_SP else 0)
        return transfer(flags, SP, [top & 7], 4 * (half & 255), True, following)
    if top in (op.ADD_HIGH, op.MOV_HIGH):
        register, source = (bit(half, 7) << 3) | (half & 7), field(half, 6, 3)
        if register == PC:
            return exchange(source) if top == op.MOV_HIGH else COMPUTED_JUMP
        return go(
            following, move(register, source) if top == op.MOV_HIGH else add(register, register, source)
        )
    if top == op.BX_OR_BLX:
        if bit(half, 7):
            return call(following)
        source = field(half, 6, 3)
        return go(address + 3) if source == PC else exchange(source)  # bx pc goes on in A32.
    if kind == op.B:
        return go(address + 4 + 2 * signed(half, 11))
    if op.B_COND.matches(half) and top != op.SVC:
        return go(following) + go(address + 4 + 2 * signed(half, 8))
    if op.CBZ_OR_CBNZ.matches(half):
        return go(following) + go(address + 4 + 64 * bit(half, 9) + 2 * field(half, 7, 3))
    if op.PUSH.matches(half):
        return transfer_multiple(AS_PUSH | (bit(half, 8) << LR) | (half & 255), SP, following)
    if op.POP.matches(half):
        return transfer_multiple(AS_POP | (bit(half, 8) << PC) | (half & 255), SP, following)
    return go(following, *_narrow_effects(half))


def _narrow_effects(half: int) -> list[Effect]:
    kind, low, high, byte = half >> 11, half & 7, field(half, 10, 8), half & 255
    if kind in (op.LDR, op.LDRB, op.LDRH) or half >> 9 in op.INDEXED_LOADS:
        return [lose(low)]
    if half >> 8 == op.ADJUST_SP:
        return [move(SP, SP, (half & 127) * (-4 if bit(half, 7) else 4))]
    if kind == op.ADD_FROM_SP:
        return [move(high, SP, 4 * byte)]
    if kind in (op.MOVS, op.ADDS, op.SUBS):
        return [move(high, ZERO if kind == op.MOVS else high, -byte if kind == op.SUBS else byte)]
    if op.ADD_OR_SUB_IMMEDIATE.matches(half):
        return [move(low, field(half, 5, 3), field(half, 8, 6) * (-1 if bit(half, 9) else 1))]
    if kind in (op.LDR_LITERAL, op.ADR):
        return [lose(high)]
    if kind in (op.STM, op.LDM):
        return [lose(r) for r in range(8) if r == high or (kind == op.LDM and bit(half, r))]
    computes = op.DATA_PROCESSING.matches(half) and field(half, 9, 6) not in op.COMPARISONS
    return [lose(low)] if kind <= op.ADD_OR_SUB or computes or half >> 8 in (op.EXTEND, op.REVERSE) else []


def _wide(address: int, word: int) -> Steps:
    following = address + 4
    if op.BRANCH_OR_CONTROL.matches(word):
        return _branch(address, word)
    base, register, written = field(word, 19, 16), field(word, 15, 12), field(word, 11, 8)
    if op.SINGLE_TRANSFER.matches(word):
        return _single_transfer(word, base, register, following)
    if op.LDM_OR_STM.matches(word):
        return transfer_multiple(word, base, following)
    if op.DUAL_OR_EXCLUSIVE.matches(word):
        if word & (BEFORE | WRITES_BACK):  # ldrd, strd
            return transfer(word, base, [register, written], 4 * (word & 255), True, following)
        return go(following, lose(register)) if word & LOADS else go(following)
    if op.COPROCESSOR.matches(word):
        return go(following) if op.NEON_ARITHMETIC.matches(word) else go(following, *coprocessor(word))
    if op.LONG_MULTIPLY.matches(word):
        return go(following, lose(register), lose(written))
    return go(following, _data_processing(word, base, written))


def _single_transfer(word: int, base: int, register: int, following: int) -> Steps:
    if op.NEON_TRANSFER.matches(word):
        return go(following, *neon_transfer(word))
    loads, whole = word & LOADS, field(word, 22, 21) == 2
    if bit(word, 23) or base == PC:  # An offset of twelve bits.
        return transfer(AT_OFFSET | loads, base, [register], word & 0xFFF, whole, following)
    if bit(word, 11):  # P, U and W, and an offset of eight bits.
        flags = (BEFORE * bit(word, 10)) | (UPWARDS * bit(word, 9)) | (WRITES_BACK * bit(word, 8))
        return transfer(flags | loads, base, [register], word & 255, whole, following)
    if not loads:
        return go(following)
    return COMPUTED_JUMP if whole and register == PC else go(following, lose(register))


def _branch(address: int, word: int) -> Steps:
    following, sign, j1, j2, low = address + 4, bit(word, 26), bit(word, 13), bit(word, 11), word & 0x7FF
    if not op.B_COND_OR_CONTROL.matches(word):
        high = (sign << 2) | ((j1 == sign) << 1) | (j2 == sign)
        target = following + 2 * signed((high << 21) | (field(word, 25, 16) << 11) | low, 24)
        links, stays_in_thumb = bit(word, 14), bit(word, 12)
        return call(following, target if stays_in_thumb else target & ~3) if links else go(target)
    if op.CONTROL.matches(word):
        return () if op.UDF_W.matches(word) else go(following)
    distance = (sign << 19) | (j2 << 18) | (j1 << 17) | (field(word, 21, 16) << 11) | low
    return go(following) + go(following + 2 * signed(distance, 20))


def _data_processing(word: int, source: int, written: int) -> Effect:
    if op.WITH_IMMEDIATE.matches(word):
        operation = field(word, 25, 21)
        value = (bit(word, 26) << 11) | (field(word, 14, 12) << 8) | (word & 255)
        if operation == op.MOVW:
            return move(written, ZERO, (source << 12) | value)
        if operation in (op.ADDW, op.SUBW):
            return move(written, source, value if operation == op.ADDW else -value)
        # The value is a byte as it is, or repeated, which no frame's size is; or from 0x400 on, rotated.
        if operation in (op.ADD, op.SUB) and not 0x100 <= value < 0x400:
            value = value if value < 0x100 else (0x80 | (value & 127)) << (32 - (value >> 7))
            return move(written, source, value if operation == op.ADD else -value)
    elif op.WITH_UNSHIFTED_REGISTER.matches(word):
        operation = field(word, 24, 21)
        if operation in (op.ADD, op.SUB):
            return add(written, source, word & 15, subtract=operation == op.SUB)
        if operation == op.ORR and source == PC:  # mov
            return move(written, word & 15)
    return lose(written)
