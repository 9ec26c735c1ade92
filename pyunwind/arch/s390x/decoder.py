"""z/Architecture instructions. Principles of Operation (SA22-7832), chapter 7 and appendix B."""

from __future__ import annotations

from pyunwind.arch.bits import signed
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
COMPARE_AND_BRANCH = {0x44, 0x45, 0x64, 0x65, 0x76, 0x77, 0x7C, 0x7D, 0x7E, 0x7F}
"""The last bytes of those that start with EC."""
LOADS_AND_ARITHMETIC = {0x02, 0x08, 0x09, 0x12, 0x14, 0x15, 0x16, 0x58, 0x77, 0x80, 0x81, 0x90, 0x91, 0x94}
"""The last bytes of the common ones that start with E3."""
COMPARISONS = {0x15, 0x19, 0xB920, 0xB921, 0xB930, 0xB931}


class S390xDecoder(Decoder):
    preserved = range(6, 14)
    sizes = (6, 2, 4)

    def size(self, address: int) -> int:
        return (2, 4, 4, 6)[self.number(address, 1) >> 6]

    def decode(self, address: int) -> Steps:
        first, size = self.number(address, 1), self.size(address)
        # Left-aligned in six bytes, the fields of all formats line up.
        word, following = self.number(address, size) << 8 * (6 - size), address + size
        r1, r2 = word >> 36 & 15, word >> 32 & 15
        near, far = address + 2 * signed(word >> 16, 16), address + 2 * signed(word, 32)
        if first == 0:
            return ()
        if first == 0x07 and r2:  # bcr
            return _conditional(r1, self.returning() if r2 == LINK else COMPUTED_JUMP, following)
        if first in (0xA7, 0xC0) and r2 == 4:  # brc, brcl
            target = near if first == 0xA7 else far
            # A jump into itself is the usual trap.
            return _conditional(r1, () if target == address + 2 else go(target), following)
        if first in (0xA7, 0xC0) and r2 == 5:  # bras, which also jumps over a literal pool
            target = near if first == 0xA7 else far
            return call(following, target) if r1 == LINK else go(target, lose(r1))
        if first == 0x0D:  # basr
            return call(following) if r2 else go(following, lose(r1))
        if (first == 0xA7 and r2 in (6, 7)) or first in (0x84, 0x85):  # A loop's counter.
            return go(following, lose(r1)) + go(near, lose(r1))
        if first == 0xEC and word & 255 in COMPARE_AND_BRANCH:
            return go(following) + go(near)
        return go(following, *_effects(word))


def _conditional(mask: int, taken: Steps, following: int) -> Steps:
    return go(following) * (mask != ALWAYS) + taken * (mask != 0)


def _effects(word: int) -> list[Effect]:
    first, last, r1, r2 = word >> 40, word & 255, word >> 36 & 15, word >> 32 & 15
    base, offset = word >> 28 & 15 or ZERO, word >> 16 & 0xFFF
    if first in (0xE3, 0xEB):
        offset += signed(word >> 8, 8) << 12
    if first == 0xEB and last in (0x04, 0x24):  # lmg, stmg
        effects = [(load if last == 4 else store)(r, base, offset + 8 * (r - r1)) for r in range(r1, r2 + 1)]
        if last == 4 and r1 < r2 == SP:  # Where sp was saved tells its value, without a load.
            effects[-1] = move(SP, base, effects[-1][3] - SAVED_SP)
        return sorted(effects, key=lambda effect: effect[1] == base)
    if first == 0x41 or (first == 0xE3 and last in (0x71, 0x04)):  # la, lay, lg
        return [lose(r1) if r2 else (load if last == 4 else move)(r1, base, offset)]
    if first == 0xE3 and last == 0x24 and not r2:  # stg
        return [store(r1, base, offset)]
    if (first, r2) in ((0xA7, 0xB), (0xA7, 9)):  # aghi, lghi
        return [move(r1, r1 if r2 == 0xB else ZERO, signed(word >> 16, 16))]
    if (first, r2) == (0xC2, 8):  # agfi
        return [move(r1, r1, signed(word, 32))]
    if (first, last) == (0xEC, 0xD9):  # aghik
        return [move(r1, r2, signed(word >> 16, 16))]
    if first in (0xB3, 0xB9):
        return _between_registers(word >> 32, word >> 20 & 15, word >> 16 & 15)
    overwrites = (
        (0x10 <= first < 0x20 and first not in COMPARISONS)
        or first in (0x58, 0xA5, 0xC0)
        or (first, r2) == (0xA7, 8)
        or (first == 0xE3 and last in LOADS_AND_ARITHMETIC)
    )
    return [lose(r1)] if overwrites else []


def _between_registers(opcode: int, r1: int, r2: int) -> list[Effect]:
    if opcode in (0xB902, 0xB904):  # ltgr, lgr
        return [move(r1, r2)]
    if opcode in (0xB908, 0xB909):  # agr, sgr
        return [add(r1, r1, r2, subtract=opcode == 0xB909)]
    if opcode == 0xB3C1:  # ldgr
        return [move(FLOATS[r1], r2)]
    if opcode == 0xB3CD:  # lgdr
        return [move(r1, FLOATS[r2])]
    return [lose(r1)] if opcode >> 8 == 0xB9 and opcode not in COMPARISONS else []


DECODER = S390xDecoder
