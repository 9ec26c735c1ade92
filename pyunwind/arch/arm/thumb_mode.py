"""T32 instructions. ARMv7-A Architecture Reference Manual, chapter A6. Addresses here are odd."""

from __future__ import annotations

from pyunwind.arch.arm.abi import LR, PC, SP
from pyunwind.arch.arm.arm_mode import coprocessor, exchange, transfer, transfer_multiple
from pyunwind.arch.bits import signed
from pyunwind.arch.steps import COMPUTED_JUMP, ZERO, Decoder, Effect, Steps, add, call, go, lose, move

PUSH, POP, AT_OFFSET, LOADS = 0x012D0000, 0x00BD0000, 0x01800000, 0x00100000
"""As A32 encodes them."""


def size(half: int) -> int:
    """Return the size of the instruction that starts with this halfword."""
    return 4 if half >= 0xE800 else 2


def decode(code: Decoder, address: int) -> Steps:
    """Decode an instruction as if it were in no IT block."""
    half = code.number(address - 1, 2)
    if size(half) == 2:
        return _narrow(address, half)
    word = half << 16 | code.number(address + 1, 2)
    if word & 0xFFFFFFE0 == 0xE8DFF000:
        return _switch(code, address, index=word & 15, entry_size=1 + (word >> 4 & 1))
    return _wide(address, word)


def _switch(code: Decoder, address: int, index: int, entry_size: int) -> Steps:
    """The table follows tbb or tbh. Its length is in the `cmp; bhi` before, or else taken as one."""
    last = 0
    for branch in (address - 3, address - 5):
        half = code.number(branch, 2)
        if half >> 8 == 0xD8 if branch == address - 3 else half & 0xFBC0 == 0xF200:
            first, second = code.number(branch - 4, 2), code.number(branch - 2, 2)
            if (index < 8 and second >> 8 == 0x28 | index) or (first, second >> 8) == (0xF1B0 | index, 0x0F):
                last = second & 255
    distances = {code.number(address + 3 + case * entry_size, entry_size) for case in range(last + 1)}
    return tuple(step for distance in sorted(distances) for step in go(address + 4 + 2 * distance))


def _narrow(address: int, half: int) -> Steps:
    following, top = address + 2, half >> 8
    if half == 0 or top in (0xDE, 0xBE):  # udf, bkpt
        return ()
    if top >> 4 == 0xD and top != 0xDF:
        return go(following) + go(address + 4 + 2 * signed(half, 8))
    if top >> 3 == 0x1C:
        return go(address + 4 + 2 * signed(half, 11))
    if top & 0xF5 == 0xB1:  # cbz, cbnz
        return go(following) + go(address + 4 + (half >> 2 & 0x3E | half >> 3 & 0x40))
    if top & 0xFE == 0xB4:
        return transfer_multiple(PUSH | half & 255 | (top & 1) << LR, following)
    if top & 0xFE == 0xBC:
        return transfer_multiple(POP | half & 255 | (top & 1) << PC, following)
    if top >> 4 == 9:
        word = AT_OFFSET | SP << 16 | LOADS * (top >> 3 & 1)
        return transfer(word, [top & 7], 4 * (half & 255), True, following)
    if top in (0x44, 0x46, 0x47):
        register, source = half & 7 | half >> 4 & 8, half >> 3 & 15
        if top == 0x47:
            # bx pc goes on in ARM mode.
            return call(following) if half & 0x80 else go(address + 3) if source == PC else exchange(source)
        if register == PC:
            return exchange(source) if top == 0x46 else COMPUTED_JUMP
        return go(following, move(register, source) if top == 0x46 else add(register, register, source))
    return go(following, *_narrow_effects(half))


def _narrow_effects(half: int) -> list[Effect]:
    kind, low, high, byte = half >> 11, half & 7, half >> 8 & 7, half & 255
    if half >> 8 == 0xB0:
        return [move(SP, SP, (half & 127) * (-4 if half & 128 else 4))]
    if kind == 0x15:
        return [move(high, SP, 4 * byte)]
    if kind in (4, 6, 7):  # movs, adds, subs
        return [move(high, ZERO if kind == 4 else high, -byte if kind == 7 else byte)]
    if half >> 10 == 7:
        return [move(low, half >> 3 & 7, (half >> 6 & 7) * (-1 if half & 0x200 else 1))]
    if kind in (9, 0x14):  # From the literal pool.
        return [lose(high)]
    if kind in (0x18, 0x19):  # stm, ldm
        return [lose(r) for r in range(8) if r == high or (kind & 1 and half >> r & 1)]
    is_arithmetic = kind < 4 or (half >> 10 == 0x10 and half >> 6 & 15 not in (8, 10, 11))
    is_load = 0x2B <= half >> 9 < 0x30 or kind in (0x0D, 0x0F, 0x11)
    return [lose(low)] if is_arithmetic or is_load or half >> 8 in (0xB2, 0xBA) else []


def _wide(address: int, word: int) -> Steps:
    following, top = address + 4, word >> 25
    base, register, written = word >> 16 & 15, word >> 12 & 15, word >> 8 & 15
    if top == 0x74:
        if not word >> 22 & 1:
            return transfer_multiple(word, following)
        if word & 0x01200000:  # ldrd, strd
            return transfer(word, [register, written], 4 * (word & 255), True, following)
        return go(following, *[lose(register)] * (word >> 20 & 1))
    if word >> 26 & 3 == 3:
        return go(following, *coprocessor(word) * (word >> 24 & 3 != 3))
    if top >> 2 == 0x1E and word & 0x8000:
        return _branch(address, word)
    if top == 0x7C:
        loads, whole = word & LOADS, word >> 21 & 3 == 2
        if word >> 24 & 1 and not loads:  # NEON
            return go(following, *[lose(base)] * (word & 15 != 15))
        if word >> 23 & 1 or base == PC:
            return transfer(AT_OFFSET | loads | base << 16, [register], word & 0xFFF, whole, following)
        if word & 0x800:
            indexing = (word & 0x600) << 14 | (word & 0x100) << 13
            return transfer(indexing | loads | base << 16, [register], word & 255, whole, following)
        if loads and whole and register == PC:
            return COMPUTED_JUMP
        return go(following, *[lose(register)] * bool(loads))
    if word >> 23 == 0x1F7:  # A long multiplication.
        return go(following, lose(register), lose(written))
    return go(following, _data_processing(word))


def _branch(address: int, word: int) -> Steps:
    following, sign, j1, j2 = address + 4, word >> 26 & 1, word >> 13 & 1, word >> 11 & 1
    if word & 0x5000:
        high = sign << 2 | (j1 == sign) << 1 | (j2 == sign)
        target = following + 2 * signed(high << 21 | (word >> 16 & 0x3FF) << 11 | word & 0x7FF, 24)
        if word & 0x4000:
            return call(following, target if word & 0x1000 else target & ~3)
        return go(target)
    if word >> 23 & 7 == 7:  # Hints, barriers and udf.
        return () if word >> 20 == 0xF7F else go(following)
    distance = sign << 19 | j2 << 18 | j1 << 17 | (word >> 16 & 63) << 11 | word & 0x7FF
    return go(following) + go(following + 2 * signed(distance, 20))


def _data_processing(word: int) -> Effect:
    source, written, operation = word >> 16 & 15, word >> 8 & 15, word >> 21 & 31
    value = word >> 15 & 0x800 | word >> 4 & 0x700 | word & 255
    if word >> 27 == 0x1E:
        if operation == 0x12:  # movw
            return move(written, ZERO, source << 12 | value)
        if operation in (0x10, 0x15):  # addw, subw
            return move(written, source, value if operation == 0x10 else -value)
        if operation in (8, 13) and (value < 0x100 or value >= 0x400):
            value = value if value < 0x100 else (0x80 | value & 127) << 32 - (value >> 7)
            return move(written, source, value if operation == 8 else -value)
    elif word >> 25 == 0x75 and word & 0x70F0 == 0:
        if operation in (0x18, 0x1D):
            return add(written, source, word & 15, subtract=operation == 0x1D)
        if operation == 0x12 and source == PC:
            return move(written, word & 15)
    return lose(written)
