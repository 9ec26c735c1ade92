"""The ways on from an instruction, a leg at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyunwind.arch import decoder_for
from pyunwind.arch.skimming import CALLS, DISPATCHES, GOES_ON, IS_LOST, JUMPS, RETURNS, Leg
from pyunwind.arch.steps import RETURN, Step
from pyunwind.walk.inference.skimming.records import FrameRecords

if TYPE_CHECKING:
    from pyunwind.arch.skimming import Skimmer
    from pyunwind.binary.elf.file import Segment
    from pyunwind.walk.inference.code import Code

MAX_LEGS, MAX_BYTES = 200, 16384
"""How much is followed from one place."""


class Paths:
    """Those within one segment. Positions count from its start."""

    def __init__(self, code: Code, segment: Segment, skimmer: Skimmer) -> None:
        self.code, self.skimmer = code, skimmer
        self.origin, self.end = segment.address, segment.address + segment.size
        self.records = FrameRecords(skimmer)
        self._moves = memoryview(b"")
        self._decoder = decoder_for(code.arch, lambda at, size: self._moves[at : at + size])

    def quiet_end(self, position: int) -> int:
        """Return where the frame may next change. Many positions share one, and so what follows it."""
        moves, _, last, _ = self.skimmer.leg(position)
        return last - len(moves)

    def legs(self, position: int, *, past_calls: bool = False) -> Iterator[Leg]:
        """Yield each leg with all the moves that lead up to its end. The straightest way comes first."""
        skimmer, seen, length = self.skimmer, set[int](), 0
        waiting = [(position, b"")]
        passed: list[tuple[int, int, bytes]] = []
        """Quiet runs, whose branches are looked for only when no other way is left."""
        while (waiting or passed) and len(seen) < MAX_LEGS and length < MAX_BYTES:
            if not waiting:
                start, end, before = passed.pop()
                waiting = [(target, before) for _, target in skimmer.jumps(start, end)]
                continue
            start, before = waiting.pop()
            if start in seen or start < 0:
                continue
            seen.add(start)
            own, ending, last, following = skimmer.leg(start)
            length += last - start
            if ending == DISPATCHES:
                ending, following = self._computed_jump(position, last)
            yield before + own, ending, last, following
            if ending in (JUMPS, GOES_ON) or (ending == CALLS and past_calls):
                waiting.append((following, before + own))
            passed.append((start, last - len(own), before))

    def _computed_jump(self, start: int, position: int) -> tuple[int, int]:
        """Tell what it comes to: a jump to a case of a switch, or a return if it is a tail call."""
        code, address = self.code, self.origin + position
        if code.in_plt(self.origin + start):  # It may have pushed arguments for the loader.
            return IS_LOST, position
        if (case := code.decoder.case_of_switch(address)) is not None:
            return JUMPS, case - self.origin
        leaves = any(step.flow == RETURN for step in code.steps(address)) or self.records.is_exit(position)
        return RETURNS if leaves else IS_LOST, position

    def steps_of(self, moves: bytes) -> list[Step]:
        """Decode the moves of a path."""
        self._moves, steps, at = memoryview(moves), list[Step](), 0
        while self._decoder and at < len(moves):
            steps += self._decoder.decode(at)
            at = steps[-1].next
        return steps
