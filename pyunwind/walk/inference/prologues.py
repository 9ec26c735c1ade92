"""Functions that no symbol names, found by their prologues.

A function that calls saves its return address once, just after it has lowered sp. So the code between two
such saves is read from each place before the first at which sp is lowered, and the readings are compared.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.steps import CALL, TARGET, Step, lowers
from pyunwind.columnar.arrays import word_view
from pyunwind.walk.inference.from_entry import FunctionFrames

if TYPE_CHECKING:
    from pyunwind.arch.steps import Patterns
    from pyunwind.walk.inference.code import Code
    from pyunwind.walk.inference.state import State

PAGE = 4096
LONGEST_FUNCTION = 1 << 17
LONGEST_PROLOGUE = 256
"""In bytes, from where sp is first lowered to where the return address is saved."""
KEPT_FUNCTIONS = 64
FEW_INSTRUCTIONS = 8


class _GuessedFrames(FunctionFrames):
    """With no symbol to end it, reading must not run past a call that never returns into other code."""

    def __init__(self, code: Code, entry: int, end: int, returns: Callable[[int], bool]) -> None:
        self.has_returned = False
        """Whether a path took down the very frame that was built, which shows that this is the entry."""
        self._callee_returns = returns
        super().__init__(code, entry, end)

    @property
    def _is_whole(self) -> bool:
        return False

    def _goes_on(self, step: Step) -> bool:
        if step.flow != CALL:
            return super()._goes_on(step)
        after = islice(self.code.run_from(step.next), FEW_INSTRUCTIONS)
        return (
            super()._goes_on(step)
            and not any(lowers(way, self.arch.sp) for _, way in after)
            and (step.callee is None or self._callee_returns(step.callee))
        )

    def _can_return(self, state: State) -> bool:
        self.has_returned |= state.registers.get(TARGET) == self.target and bool(state.memory)
        return super()._can_return(state)


class Prologues:
    """Addresses carry their mode bits. `returns` tells whether a callee is seen to return."""

    def __init__(self, code: Code, returns: Callable[[int], bool]) -> None:
        self._code = code
        self._returns = returns
        self._readings = lru_cache(KEPT_FUNCTIONS)(self._read)

    def readings(self, address: int) -> list[FunctionFrames]:
        """Read the function that `address` may be in. An answer holds if no other reading contradicts it."""
        patterns = self._code.decoder.prologue(address)
        if patterns is None:
            return []
        before = range(address // PAGE * PAGE, address - LONGEST_FUNCTION, -PAGE)
        saves = (
            at for page in before for at in reversed([*self._matches(patterns.saves_link, page, address)])
        )
        save = next((at for at in saves if at <= address), None)
        return [] if save is None else self._readings(save)

    def _read(self, save: int) -> list[FunctionFrames]:
        patterns = self._code.decoder.prologue(save)
        assert patterns
        pages = range(save // PAGE * PAGE, save + LONGEST_FUNCTION, PAGE)
        saves = (at for page in pages for at in self._matches(patterns.saves_link, page, save))
        end = next((at for at in saves if at > save), save + LONGEST_FUNCTION)
        first = (save - LONGEST_PROLOGUE) & ~3
        others = [at for at in self._matches(patterns.saves_link, first, save) if at < save]
        entries = [
            at for at in self._matches(patterns.lowers_sp, first, save) if max(others, default=0) < at <= save
        ]
        readings: list[FunctionFrames] = []
        for entry in reversed(entries):
            frames = _GuessedFrames(self._code, entry, end, self._returns)
            if frames.at_pc(save) and frames.has_returned:
                return [frames]
            readings += [frames] if frames.reaches(save) else []
        return readings

    def _matches(self, patterns: Patterns, start: int, mode_of: int) -> Iterator[int]:
        """Yield the instructions of a page that match, in the mode of `mode_of`."""
        code, mode = self._code, mode_of & self._code.arch.mode_bits
        segment = code.segment_at(mode_of)
        if segment is None:
            return
        start, end = max(start, segment.address), min(start + PAGE, segment.address + segment.size)
        if start >= end:
            return
        data = bytes(code.elf.read(start, end - start + 3)).ljust(end - start + 3, b"\0")
        stride = code.decoder.alignment(mode_of)
        words = word_view(data, "u4", code.arch.byte_order)[::stride]
        found = np.logical_or.reduce([(words & mask) == value for mask, value in patterns])
        for position in found.nonzero()[0].tolist():
            if code.is_instruction(address := start + position * stride + mode):
                yield address
