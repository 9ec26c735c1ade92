"""Rules from skimmed code that follows the ABI.

All paths from a pc leave the same frame. So one is followed, to a return or to a call that is made with a
frame record. What it does to the frame on the way recurs in many functions, and is worked out once.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from pyunwind.arch.skimming import CALLS, RETURNS
from pyunwind.arch.steps import TARGET, load, move
from pyunwind.walk.inference.state import State, SymbolicCaller

if TYPE_CHECKING:
    from pyunwind.rule import Rule
    from pyunwind.walk.inference.skimming.paths import Paths


class SkimReader:
    """Its rules restore only the frame pointer: a quiet instruction may have changed any other register."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._rule_before = cache(self._work_back)
        self._framed = self._rule_before(b"", CALLS)

    def at_return_address(self, position: int) -> Rule | None:
        paths = self._paths
        return (
            self._framed
            if paths.skimmer.follows_call(position) and paths.records.is_inside(position)
            else None
        )

    def at_pc(self, position: int) -> Rule | None:
        for moves, ending, _, following in self._paths.legs(position):
            if ending == RETURNS or (ending == CALLS and self._paths.records.is_inside(following)):
                return self._rule_before(moves, ending)
        return None

    def _work_back(self, moves: bytes, ending: int) -> Rule | None:
        """Return the rule at the start of `moves`, which lead to a return or to a call with a record."""
        code, fp = self._paths.code, self._paths.skimmer.frame_pointer
        arch, word = code.arch, code.arch.word_size
        state = State.initial(arch.sp, (fp,))
        for step in self._paths.steps_of(moves):
            state.apply(step.effects, step.next)
        if ending == CALLS:
            state.apply([move(arch.sp, fp, word), load(fp, fp, 0)], 0)
        state.apply(code.decoder.returning()[0].effects, 0)
        sp, frame, target = (state.registers.get(register, ()) for register in (arch.sp, fp, TARGET))
        base, top, *loads = sp
        if base < 0 or loads or top < word or target != (base, top - word, 0):
            return None
        # Frameless code that raises sp may have moved its return address up, as V8 does for a tail call.
        is_frameless = frame == (fp, 0) and sp == (arch.sp, word)
        if is_frameless or frame == (base, top - 2 * word, 0):
            return SymbolicCaller({arch.sp: sp, fp: frame, TARGET: target}).rule(arch)
        return None
