"""Functions that no symbol names, found by where they begin, if sp is aligned at each call and not at entry.

It serves where no return can be reached, as in a function that ends by calling `exit`. A prologue is the
first thing to move sp in code that nothing runs into. Read from a later place, a function's calls are
misaligned.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, GO, lowers, writes
from pyunwind.walk.inference.callees import SURVEYED_BYTES
from pyunwind.walk.inference.from_entry import FunctionFrames

if TYPE_CHECKING:
    from pyunwind.arch.steps import Step
    from pyunwind.walk.inference.blocks import Block
    from pyunwind.walk.inference.code import Code
    from pyunwind.walk.inference.state import State

PAGE = 512
"""Code is swept in aligned pieces, so that an answer does not depend on what else was asked."""
LEAD_IN = 64
"""A sweep that starts within an instruction falls into step in fewer bytes."""
LONGEST_FUNCTION = 1 << 15
LATEST_PROLOGUE = 32
"""In instructions from the entry."""
MOST_TRIED = 4
"""Pushing a call's arguments looks like a prologue too, and a function may have several real ones."""
KEPT_FUNCTIONS, KEPT_PAGES = 64, 4096


class _AlignedFrames(FunctionFrames):
    def _goes_on(self, step: Step) -> bool:
        """After a call that never returns may come another function's cold code, with aligned calls."""
        return super()._goes_on(step) and (step.flow != CALL or self.code.callees.surely_returns(step))

    def _is_function(self, blocks: dict[int, Block]) -> bool:
        states = [state for state, _ in self.calls.values()]
        return bool(states) and all(map(self._is_built, states)) and super()._is_function(blocks)

    def _is_built(self, state: State) -> bool:
        if state.registers[state.sp][0] == state.sp:
            return self._is_aligned(state)
        return self._record(state) is not None


class Entries:
    """Has the interface of `Prologues`."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._read = lru_cache(KEPT_FUNCTIONS)(self._read_from)
        self._entries_in = lru_cache(KEPT_PAGES)(self._sweep)

    def readings(self, address: int) -> list[FunctionFrames]:
        """Read the function that `address` is in, if its entry leads there."""
        for frames in map(self._read, islice(self._entries_before(address), MOST_TRIED)):
            if frames.reaches(address) or address + 1 in frames.calls:
                return [frames]
        return []

    def _entries_before(self, address: int) -> Iterator[int]:
        # In a larger one few calls are sure to return, and a browser would pay 5% for nearly nothing.
        if (segment := self._code.segment_at(address)) and segment.size <= SURVEYED_BYTES:
            lowest = max(segment.address, address - LONGEST_FUNCTION)
            for page in range(address - address % PAGE, lowest - PAGE, -PAGE):
                yield from (at for at in reversed(self._entries_in(page, segment.address)) if at <= address)

    def _read_from(self, entry: int) -> FunctionFrames:
        return _AlignedFrames(self._code, entry, entry + LONGEST_FUNCTION)

    def _sweep(self, page: int, segment_start: int) -> list[int]:
        """List the places in a page that nothing runs into, and from which a frame is built."""
        decoder, entries = self._code.decoder, []
        at = max(page - LEAD_IN, segment_start)
        is_run_into = at > segment_start
        while at < page + PAGE:
            # Zeros between functions would swallow the first bytes of the next.
            if not is_run_into and not decoder.number(at, 1):
                at += 1
                continue
            if not is_run_into and at >= page and self._builds_frame(at):
                entries.append(at)
            steps, at = decoder.decode(at), at + decoder.size(at)
            is_run_into = any(step.flow == GO and step.next == at for step in steps)
        return entries

    def _builds_frame(self, address: int) -> bool:
        """Whether the first change of sp lowers it. Only jumps are taken, and a call ends the search."""
        sp = self._code.arch.sp
        for _ in range(LATEST_PROLOGUE):
            steps = self._code.decoder.decode(address)
            if not steps or steps[0].flow != GO:
                return False
            if writes(steps[0], sp):
                return lowers(steps[0], sp)
            address = steps[0].next
        return False
