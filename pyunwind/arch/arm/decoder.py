"""32-bit ARM code: its two instruction sets, and conditional execution."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.arm import arm_mode, thumb_mode
from pyunwind.arch.arm import arm_opcodes as arm_op
from pyunwind.arch.arm import thumb_opcodes as thumb_op
from pyunwind.arch.arm.abi import LR, SP
from pyunwind.arch.arm.likeness import guess_mode
from pyunwind.arch.bits import Encoding, bit, field
from pyunwind.arch.steps import GO, Decoder, Effect, Prologue, Steps, go, load, move

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Read

MAX_CONDITIONAL_RUN = 8
VENEER_STARTS = tuple(
    (filler << 16) | thumb_op.BX_PC for filler in (thumb_op.MOV_R8_R8, thumb_op.B_TO_PREVIOUS)
)
"""Thumb's `bx pc` and a filler, after which a linker's veneer goes on in A32."""
LITERAL_REACH = 4096
LITERAL_LOADS = (arm_op.LDR_LITERAL, arm_op.VLDR_LITERAL)
CACHED_PAGES = 256


def _swapped(word: int) -> int:
    """Turn a wide Thumb instruction from how the manual draws it to how it reads as one word."""
    return (word >> 16) | ((word & 0xFFFF) << 16)


def _as_words(*encodings: Encoding) -> tuple[Encoding, ...]:
    return tuple(Encoding(*map(_swapped, wide)) for wide in encodings)


THUMB_PADDING = (thumb_op.NOP, thumb_op.MOV_R8_R8, 0)
WORDS_OF_PADDING = (arm_op.NOP, arm_op.MOV_R0_R0, _swapped(thumb_op.NOP_W))
ARM_PROLOGUE = Prologue(
    lowers_sp=(arm_op.PUSH, arm_op.PUSH_ONE, arm_op.SUB_SP), saves_link=(arm_op.PUSH_WITH_LR, arm_op.PUSH_LR)
)
THUMB_PROLOGUE = Prologue(
    lowers_sp=(thumb_op.PUSH, thumb_op.SUB_SP, *_as_words(thumb_op.PUSH_W, thumb_op.PUSH_ONE)),
    saves_link=(thumb_op.PUSH_WITH_LR, *_as_words(thumb_op.PUSH_W_WITH_LR, thumb_op.PUSH_LR)),
)


def _it_block(half: int) -> list[bool]:
    """For each instruction that an IT instruction covers, tell whether it has the first one's condition."""
    if half >> 8 != thumb_op.IT_OR_HINT or not half & 15:
        return []
    # The mask has a bit for each further instruction, and then a 1.
    return [True] + [bit(half, n) == bit(half, 4) for n in (3, 2, 1) if field(half, n - 1, 0)]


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
            half = self.number(address - 1, 2)
            if block := _it_block(half):
                return self._thumb_block(address + 2, block)
            return thumb_mode.decode(self, address, half)
        condition = self.number(address) >> 28
        if condition >= arm_op.ALWAYS:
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
            half = self.number(address - 1, 2)
            following = address + thumb_mode.size(half)
            runs[holds].append((thumb_mode.decode(self, address, half), following))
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
        word, thumb = (address + 1) & ~3, address & 1
        page = word & -LITERAL_REACH
        # A pool that starts with a double may follow a word of padding.
        words = {word, word + 4} if self.number(word) in WORDS_OF_PADDING else {word}
        pages = (self._literals(start, thumb) for start in (page, page - LITERAL_REACH))
        return [load for literals in pages for word in words for load in literals.get(word, ())]

    def _find_literals(self, page: int, thumb: int) -> dict[int, list[int]]:
        """Return the loads in a page that are relative to the pc, by the address that they load from."""
        data = self.read(page, LITERAL_REACH + 4)
        halves = np.frombuffer(data, "<u2", len(data) // 4 * 2).astype(np.int64)
        first, second, at = halves[:-1], halves[1:], page + 2 * np.arange(len(halves) - 1)
        high, low, pc = (first, second, (at + 4) & ~3) if thumb else (second, first, at + 8)
        words, is_whole = (high << 16) | low, np.True_ if thumb else at % 4 == 0
        is_arm_ldr, is_vldr = ((words & mask) == value for mask, value in LITERAL_LOADS)
        is_ldr = high == thumb_op.LDR_LITERAL_W if thumb else is_arm_ldr
        found = [(pc + (low & 0xFFF), is_whole & is_ldr), (pc + 4 * (low & 255), is_whole & is_vldr)]
        if thumb:
            is_narrow = ((first >> 11) == thumb_op.LDR_LITERAL) | ((first >> 11) == thumb_op.ADR)
            found.append((pc + 4 * (first & 255), is_narrow))
        loads: dict[int, list[int]] = {}
        for targets, is_load in found:
            for target, load_at in zip(targets[is_load].tolist(), at[is_load].tolist(), strict=True):
                loads.setdefault(target, []).append(load_at)
        return loads

    def with_mode(self, pc: int) -> int | None:
        if pc & 2 or self.number(pc, 2) == thumb_op.BX_PC:
            return pc | 1
        if self.number(pc) == arm_op.BX_LR or self.number(pc - 4) in VENEER_STARTS:
            return pc
        mode = guess_mode(self.number, pc)
        return None if mode is None else pc | mode


def _joined(run: Iterable[tuple[Steps, int]], end: int) -> Steps:
    """Make one step of instructions that run in a row, up to the first that branches."""
    effects: list[Effect] = []
    for steps, following in run:
        if len(steps) != 1 or (steps[0].flow, steps[0].next) != (GO, following):
            return tuple(step._replace(effects=(*effects, *step.effects)) for step in steps)
        effects += steps[0].effects
    return go(end, *effects)


DECODER = ArmDecoder
