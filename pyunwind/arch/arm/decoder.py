"""32-bit ARM code: its two instruction sets, and conditional execution."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.arm import arm_mode, thumb_mode
from pyunwind.arch.arm.abi import LR, SP
from pyunwind.arch.steps import GO, Decoder, Effect, Prologue, Steps, go, load, move

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Read

MAX_CONDITIONAL_RUN = 8
BX_PC = 0x4778
BX_LR = 0xE12FFF1E
VENEER_STARTS = (0x46C0 << 16 | BX_PC, 0xE7FD << 16 | BX_PC)
"""Thumb's `bx pc` and a filler, after which a linker's veneer goes on in A32."""
CLEAR_SCORE = 0.5
NEIGHBOURS = 16
LITERAL_REACH = 4096
CACHED_PAGES = 256
THUMB_PADDING = (0xBF00, 0x46C0, 0)
ARM_PADDING = (0xE320F000, 0xE1A00000, 0x8000F3AF)
"""The last is Thumb's wide nop."""
ARM_PROLOGUE = Prologue(
    # push {...}; str r, [sp, #-4]!; sub sp, sp, #n
    lowers_sp=((0xFFFF0000, 0xE92D0000), (0xFFFF0FFF, 0xE52D0004), (0xFFFFF000, 0xE24DD000)),
    # push {..., lr}; str lr, [sp, #-4]!
    saves_link=((0xFFFF4000, 0xE92D4000), (0xFFFFFFFF, 0xE52DE004)),
)
THUMB_PROLOGUE = Prologue(
    # The same, narrow and wide. The first halfword is the low one.
    lowers_sp=((0xFE00, 0xB400), (0xA000FFFF, 0xE92D), (0x0FFFFFFF, 0x0D04F84D), (0xFF80, 0xB080)),
    saves_link=((0xFF00, 0xB500), (0xE000FFFF, 0x4000E92D), (0xFFFFFFFF, 0xED04F84D)),
)


def _it_block(half: int) -> list[bool]:
    """For each instruction that an IT instruction covers, tell whether it has the first one's condition."""
    if half >> 8 != 0xBF:
        return []
    mask, low = half & 15, half >> 4 & 1
    return [True] * bool(mask) + [mask >> bit & 1 == low for bit in (3, 2, 1) if mask & (1 << bit) - 1]


def _is_plain_arm(word: int) -> bool:
    return 0xE0 <= word >> 24 <= 0xE5 or word >> 16 in (0xE92D, 0xE8BD)


def _arm_likeness(previous: int, word: int) -> float:
    top = word >> 24
    if _is_plain_arm(word):
        return 1
    if top in (0x00, 0xFF):  # Data.
        return 0
    if top >> 4 == arm_mode.ALWAYS or 0xF2 <= top <= 0xF5:  # Or the start of a wide Thumb instruction.
        return 0.25
    if top >> 5 == previous >> 29 and top >> 5 in (0, 1, 5, 6):  # Conditional instructions come in runs.
        return 0
    return -0.25 if top & 15 == 10 or top >> 5 == 0 else -1


class ArmDecoder(Decoder):
    """Neighbours with one condition are decoded together: `popeq {lr}; bxeq lr` does both or neither."""

    preserved = range(4, 12)
    sizes = (4, 2)
    resolver_arguments = (load(LR, SP, 0), move(SP, SP, 4))

    def __init__(self, arch: Arch, read: Read) -> None:
        super().__init__(arch, read)
        self._literals = lru_cache(CACHED_PAGES)(self._find_literals)

    def decode(self, address: int) -> Steps:
        if address & 1:
            block = _it_block(self.number(address - 1, 2))
            return self._thumb_block(address + 2, block) if block else thumb_mode.decode(self, address)
        condition = self.number(address) >> 28
        if condition >= arm_mode.ALWAYS:
            return arm_mode.decode(self.number, address)
        end = address + 4
        while end - address < 4 * MAX_CONDITIONAL_RUN and self.number(end) >> 28 == condition:
            end += 4
        run = ((arm_mode.decode(self.number, at), at + 4) for at in range(address, end, 4))
        return go(end) + _joined(run, end)

    def size(self, address: int) -> int:
        return thumb_mode.size(self.number(address - 1, 2)) if address & 1 else 4

    def alignment(self, address: int) -> int:
        return 2 if address & 1 else 4

    def prologue(self, address: int) -> Prologue:
        return THUMB_PROLOGUE if address & 1 else ARM_PROLOGUE

    def resume(self, address: int) -> Steps:
        """perf does not sample the CPSR, so an IT block is looked for in the code before."""
        for start in range(address - 2, address - 16, -2) if address & 1 else ():
            block, at = _it_block(self.number(start - 1, 2)), start + 2
            while block and at < address:
                block, at = block[1:], at + self.size(at)
            if block and at == address:
                return self._thumb_block(address, block)
        return self.decode(address)

    def _thumb_block(self, address: int, block: list[bool]) -> Steps:
        runs: tuple[list[tuple[Steps, int]], ...] = ([], [])
        for holds in block:
            following = address + self.size(address)
            runs[holds].append((thumb_mode.decode(self, address), following))
            address = following
        return _joined(runs[0], address) + _joined(runs[1], address)

    def is_data(self, address: int) -> bool:
        """A literal pool is known by the loads that refer to it."""
        return any(self._is_real(load | (address & 1)) for load in self._loads_of(address))

    def _is_real(self, load: int) -> bool:
        """Half of a wide instruction, or of another literal, may look like a load."""
        others = (other | (load & 1) for other in self._loads_of(load & ~2))
        return self.is_in_step(load) and not any(map(self.is_in_step, others))

    def _loads_of(self, address: int) -> list[int]:
        if address & 2 and self.number(address - 1, 2) not in THUMB_PADDING:
            return []
        word, thumb = address + 1 & ~3, address & 1
        page = word & -LITERAL_REACH
        # A pool that starts with a double may follow a word of padding.
        words = {word, word + 4} if self.number(word) in ARM_PADDING else {word}
        pages = (self._literals(start, thumb) for start in (page, page - LITERAL_REACH))
        return [load for literals in pages for word in words for load in literals.get(word, ())]

    def _find_literals(self, page: int, thumb: int) -> dict[int, list[int]]:
        """Return the loads in a page that are relative to the pc, by the address that they load from."""
        data = self.read(page, LITERAL_REACH + 4)
        halves = np.frombuffer(data, "<u2", len(data) // 4 * 2).astype(np.int64)
        first, second, at = halves[:-1], halves[1:], page + 2 * np.arange(len(halves) - 1)
        high, low, pc = (first, second, at + 4 & ~3) if thumb else (second, first, at + 8)
        is_whole = np.True_ if thumb else at % 4 == 0
        is_ldr = high == 0xF8DF if thumb else high & 0xFFF == 0x59F
        found = [
            (pc + (low & 0xFFF), is_whole & is_ldr),
            (pc + 4 * (low & 255), is_whole & (high & 0xFBF == 0xD9F)),
        ]
        if thumb:  # The narrow ldr and adr.
            is_narrow = (first >> 11 == 0x09) | (first >> 11 == 0x14)
            found.append((pc + 4 * (first & 255), is_narrow))
        loads: dict[int, list[int]] = {}
        for targets, is_load in found:
            for target, load_at in zip(targets[is_load].tolist(), at[is_load].tolist(), strict=True):
                loads.setdefault(target, []).append(load_at)
        return loads

    def with_mode(self, pc: int) -> int | None:
        """Most A32 instructions start with the condition "always", and few pairs of Thumb halfwords do."""
        if pc & 2 or self.number(pc, 2) == BX_PC:
            return pc | 1
        if self.number(pc) == BX_LR or self.number(pc - 4) in VENEER_STARTS:
            return pc
        # The nearest words count most: those further off may be another function's, in the other mode.
        words = pairwise(self.number(pc + 4 * n) for n in range(-9, 9))
        score = sum(_arm_likeness(*pair) / (2 + abs(n)) for n, pair in enumerate(words, -8))
        if score > CLEAR_SCORE:
            return pc
        # Hand-written A32 has runs of mixed conditions that look like Thumb, but plain A32 is close by.
        sides = (range(pc, pc + step * NEIGHBOURS, step) for step in (-4, 4))
        is_near_arm = any(
            3 * sum(_is_plain_arm(self.number(at)) for at in side) > NEIGHBOURS for side in sides
        )
        return pc | 1 if score < -CLEAR_SCORE and not is_near_arm else None


def _joined(run: Iterable[tuple[Steps, int]], end: int) -> Steps:
    """Make one step of instructions that run in a row, up to the first that branches."""
    effects: list[Effect] = []
    for steps, following in run:
        if len(steps) != 1 or (steps[0].flow, steps[0].next) != (GO, following):
            return tuple(step._replace(effects=(*effects, *step.effects)) for step in steps)
        effects += steps[0].effects
    return go(end, *effects)


DECODER = ArmDecoder
